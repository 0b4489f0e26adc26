"""CIDEr-D (Vedantam et al. 2015) as pycocoevalcap computes it, for scoring the same images many times.

The n-grams of all captions are counted at once, as arrays of integers.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from nas_altcalc.messages import InputError

Tokens = Sequence[str] | Sequence[int]

_ORDERS = 4
_LENGTH_SIGMA = 6.0
_SCALE = 10.0


class CiderD:
    """Built once from the tokens of each reference of each image, it then scores any number of candidates."""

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
        self._index = _NgramIndex(captions)
        self._orders = [_ReferenceVectors(counts, image_of, len(references)) for counts in self._index.corpus_counts]

    def per_image(self, candidates: Sequence[Tokens]) -> np.ndarray:
        """Return the score of one candidate for each image."""
        images = len(self._references_per_image)
        if len(candidates) != images:
            raise InputError(f"There are {len(candidates)} captions for {images} images. Give one for each.")
        return self.of_images(candidates, np.arange(images))

    def of_images(self, candidates: Sequence[Tokens], images: np.ndarray) -> np.ndarray:
        """Score each candidate against the references of its entry in `images`, with the frequencies of all images."""
        counts = self._references_per_image[images]
        candidate = np.repeat(np.arange(len(images)), counts)
        shift = self._first_reference[images] - (np.cumsum(counts) - counts)
        pairs = _Pairs(images, candidate, np.arange(len(candidate)) + shift[candidate], shift)
        orders = zip(self._orders, self._index.count(candidates), strict=True)
        similarity = sum(vectors.similarity(ngrams, pairs) for vectors, ngrams in orders) / _ORDERS  # [pairs]
        gap = _bigram_counts(candidates)[pairs.candidate] - self._lengths[pairs.reference]
        similarity = similarity * np.exp(-(gap**2) / (2 * _LENGTH_SIGMA**2))
        return _SCALE * np.bincount(pairs.candidate, similarity) / counts

    def score(self, candidates: Sequence[Tokens]) -> float:
        return float(self.per_image(candidates).mean())


class _Counts(NamedTuple):
    """One entry for each distinct n-gram of each caption, sorted by caption and then by n-gram."""

    caption: np.ndarray
    ngram: np.ndarray
    frequency: np.ndarray


def _pack(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pack two ids into one int64, which sorts as the pair does."""
    return first << 32 | second


def _unpack(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pairs >> 32, pairs & 0xFFFFFFFF


class _NgramIndex:
    """Numbers a corpus's n-grams, each as the pair of its first n - 1 words' number and its last word."""

    def __init__(self, corpus: Sequence[Tokens]) -> None:
        self._word_ids = {word: id_ for id_, word in enumerate(dict.fromkeys(chain.from_iterable(corpus)))}
        self._tables: list[np.ndarray] = []  # per order, the sorted pairs; an n-gram's number is its index
        self.corpus_counts = list(self._count(corpus, learn=True))

    def count(self, captions: Sequence[Tokens]) -> Iterator[_Counts]:
        """Yield the counts for n = 1 to 4. N-grams that the corpus lacks get numbers above all of the corpus's."""
        return self._count(captions, learn=False)

    def _count(self, captions: Sequence[Tokens], learn: bool) -> Iterator[_Counts]:
        words = self._number_words(list(chain.from_iterable(captions)))
        lengths = np.fromiter(map(len, captions), dtype=np.int64)
        caption_of = np.repeat(np.arange(len(captions)), lengths)  # [words]
        ends = np.cumsum(lengths)[caption_of]  # [words]
        starts, ngrams = np.arange(len(words)), np.zeros_like(words)
        for order in range(_ORDERS):
            fits = starts + order < ends[starts]
            starts = starts[fits]
            distinct, ngrams = np.unique(_pack(ngrams[fits], words[starts + order]), return_inverse=True)
            if learn:
                self._tables.append(distinct)
            else:
                ngrams = _look_up(distinct, self._tables[order])[ngrams]
            entries, frequency = np.unique(_pack(caption_of[starts], ngrams), return_counts=True)
            yield _Counts(*_unpack(entries), frequency)

    def _number_words(self, words: list[object]) -> np.ndarray:
        known = self._word_ids
        ids = {word: known.get(word, len(known) + index) for index, word in enumerate(dict.fromkeys(words))}
        return np.fromiter(map(ids.__getitem__, words), dtype=np.int64, count=len(words))


def _look_up(distinct: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return each value's index in `table`, or a new number beyond the table's end."""
    indices = np.searchsorted(table, distinct)
    found = indices < len(table)
    found[found] = table[indices[found]] == distinct[found]
    return np.where(found, indices, len(table) + np.arange(len(distinct)))


class _Pairs(NamedTuple):
    """Each candidate with each reference of its image."""

    images: np.ndarray  # [candidates]
    candidate: np.ndarray  # [pairs]
    reference: np.ndarray  # [pairs]
    shift: np.ndarray  # [candidates]: a reference's number less its pair's


class _ReferenceVectors:
    """The references' sparse tf-idf vectors for n-grams of one order, sorted by image and n-gram."""

    def __init__(self, counts: _Counts, image_of: np.ndarray, images: int) -> None:
        keys = _pack(image_of[counts.caption], counts.ngram)
        order = np.argsort(keys, kind="stable")
        self._keys, self._reference = keys[order], counts.caption[order]
        _, once_per_image = _unpack(self._keys[np.diff(self._keys, prepend=-1) > 0])
        # The last entry serves all n-grams that no reference has: they weigh as if one image had them.
        self._idf = np.log(images) - np.log(np.append(np.bincount(once_per_image), 1))
        weights = self._weigh(counts)
        self._weights = weights[order]
        self._norms = _norms(counts.caption, weights, len(image_of))

    def similarity(self, candidates: _Counts, pairs: _Pairs) -> np.ndarray:
        """Return the clipped cosine of each pair."""
        weights = self._weigh(candidates)
        keys = _pack(pairs.images[candidates.caption], candidates.ngram)
        in_candidate, in_reference = _matches(keys, self._keys)
        reference_weights = self._weights[in_reference]
        products = np.minimum(weights[in_candidate], reference_weights) * reference_weights
        pair_indices = self._reference[in_reference] - pairs.shift[candidates.caption[in_candidate]]
        overlap = np.bincount(pair_indices, products, minlength=len(pairs.reference))
        norms = _norms(candidates.caption, weights, len(pairs.images))[pairs.candidate] * self._norms[pairs.reference]
        return np.divide(overlap, norms, out=np.zeros_like(norms), where=norms > 0)

    def _weigh(self, counts: _Counts) -> np.ndarray:
        return counts.frequency * self._idf.take(counts.ngram, mode="clip")


def _matches(keys: np.ndarray, sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all index pairs (i, j) with `keys[i] == sorted_keys[j]`."""
    first = np.searchsorted(sorted_keys, keys, side="left")
    hits = np.searchsorted(sorted_keys, keys, side="right") - first
    key_indices = np.repeat(np.arange(len(keys)), hits)
    rank_among_hits = np.arange(len(key_indices)) - (np.cumsum(hits) - hits)[key_indices]
    return key_indices, first[key_indices] + rank_among_hits


def _norms(caption: np.ndarray, weights: np.ndarray, captions: int) -> np.ndarray:
    return np.sqrt(np.bincount(caption, weights**2, minlength=captions))


def _bigram_counts(captions: Sequence[Tokens]) -> np.ndarray:
    """Return each caption's number of bigrams, which pycocoevalcap takes for its length."""
    return np.maximum(np.fromiter(map(len, captions), dtype=np.int64) - 1, 0)
