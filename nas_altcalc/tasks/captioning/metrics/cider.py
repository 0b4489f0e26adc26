"""CIDEr-D (Vedantam et al. 2015) as pycocoevalcap computes it, for scoring the same images many times."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.metrics.ngrams import ORDERS, Counts, NgramIndex, Tokens, pair, unpair

_LENGTH_SIGMA = 6.0
_SCALE = 10.0


class CiderD:
    """Built once from the tokens of each reference of each image; then scores candidates."""

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        self._references_per_image = np.fromiter(map(len, references), dtype=np.int64)
        if len(references) == 0:
            raise InputError("There are no images to score.")
        if not self._references_per_image.all():
            position = self._references_per_image.argmin()
            raise InputError(f"The image at position {position} has no reference caption. Give it one.")
        captions = list(chain.from_iterable(references))
        self._first_reference = np.cumsum(self._references_per_image) - self._references_per_image
        image_of = np.repeat(np.arange(len(references)), self._references_per_image)  # [references]
        self._lengths = _bigram_counts(captions)
        self._index = NgramIndex(captions)
        self._orders = [_ReferenceVectors(counts, image_of, len(references)) for counts in self._index.corpus_counts]

    def per_image(self, candidates: Sequence[Tokens]) -> np.ndarray:
        """float64 [images]."""
        images = len(self._references_per_image)
        if len(candidates) != images:
            raise InputError(f"There are {len(candidates)} captions for {images} images. Give one for each.")
        return self.of_images(candidates, np.arange(images))

    def of_images(self, candidates: Sequence[Tokens], images: np.ndarray) -> np.ndarray:
        """float64 [candidates], each against the references of its image, with the frequencies of all images."""
        counts = self._references_per_image[images]
        candidate = np.repeat(np.arange(len(images)), counts)
        shift = self._first_reference[images] - (np.cumsum(counts) - counts)
        pairs = _Pairs(images, candidate, np.arange(len(candidate)) + shift[candidate], shift)
        orders = zip(self._orders, self._index.count(candidates), strict=True)
        similarity = sum(vectors.similarity(ngrams, pairs) for vectors, ngrams in orders) / ORDERS  # [pairs]
        gap = _bigram_counts(candidates)[pairs.candidate] - self._lengths[pairs.reference]
        similarity = similarity * np.exp(-(gap**2) / (2 * _LENGTH_SIGMA**2))
        return _SCALE * np.bincount(pairs.candidate, similarity) / counts

    def score(self, candidates: Sequence[Tokens]) -> float:
        return float(self.per_image(candidates).mean())


class _Pairs(NamedTuple):
    """Each candidate with each reference of its image."""

    images: np.ndarray  # [candidates]
    candidate: np.ndarray  # [pairs]
    reference: np.ndarray  # [pairs]
    shift: np.ndarray  # [candidates]: a reference's number less its pair's


class _ReferenceVectors:
    """The references' sparse tf-idf vectors for n-grams of one order, sorted by image and n-gram."""

    def __init__(self, counts: Counts, image_of: np.ndarray, images: int) -> None:
        keys = pair(image_of[counts.caption], counts.ngram)
        order = np.argsort(keys, kind="stable")
        self._keys, self._reference = keys[order], counts.caption[order]
        _, once_per_image = unpair(self._keys[np.diff(self._keys, prepend=-1) > 0])
        # The last entry serves all n-grams that no reference has: they weigh as if one image had them.
        self._idf = np.log(images) - np.log(np.append(np.bincount(once_per_image), 1))
        weights = self._weigh(counts)
        self._weights = weights[order]
        self._norms = _norms(counts.caption, weights, len(image_of))

    def similarity(self, candidates: Counts, pairs: _Pairs) -> np.ndarray:
        """[pairs]: the clipped cosine of each."""
        weights = self._weigh(candidates)
        own, theirs = _matches(pair(pairs.images[candidates.caption], candidates.ngram), self._keys)
        products = np.minimum(weights[own], self._weights[theirs]) * self._weights[theirs]
        places = self._reference[theirs] - pairs.shift[candidates.caption[own]]
        overlap = np.bincount(places, products, minlength=len(pairs.reference))
        norms = _norms(candidates.caption, weights, len(pairs.images))[pairs.candidate] * self._norms[pairs.reference]
        return np.divide(overlap, norms, out=np.zeros_like(norms), where=norms > 0)

    def _weigh(self, counts: Counts) -> np.ndarray:
        return counts.times * self._idf.take(counts.ngram, mode="clip")


def _matches(keys: np.ndarray, sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All index pairs (i, j) with `keys[i] == sorted_keys[j]`."""
    first = np.searchsorted(sorted_keys, keys, side="left")
    hits = np.searchsorted(sorted_keys, keys, side="right") - first
    own = np.repeat(np.arange(len(keys)), hits)
    place_among_hits = np.arange(len(own)) - (np.cumsum(hits) - hits)[own]
    return own, first[own] + place_among_hits


def _norms(caption: np.ndarray, weights: np.ndarray, captions: int) -> np.ndarray:
    return np.sqrt(np.bincount(caption, weights**2, minlength=captions))


def _bigram_counts(captions: Sequence[Tokens]) -> np.ndarray:
    """What pycocoevalcap takes for a caption's length."""
    return np.maximum(np.fromiter(map(len, captions), dtype=np.int64) - 1, 0)
