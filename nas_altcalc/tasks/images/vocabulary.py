"""The words that a model knows, captions as their ids, and pretrained vectors for them."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nas_altcalc.files.text import open_unpacked
from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq import END, PAD, SPECIALS, UNKNOWN
from nas_altcalc.tasks.data_file import Indices, offsets_of, padded_positions, spans
from nas_altcalc.tasks.images.tokenizers import tokenizer_named

_WORD2VEC_HEADER = re.compile(r"\d+ \d+")  # as in fastText's .vec files, which are otherwise like GloVe's


class Vocabulary:
    """`words` take the ids from 4 up, in order. The length counts the four special tokens too."""

    def __init__(self, words: Iterable[str], tokenizer: str = "builtin") -> None:
        self.tokenizer = tokenizer_named(tokenizer)
        self.words = list(words)
        self._tokens = [*SPECIALS, *self.words]
        self._ids = {word: id_ for id_, word in enumerate(self.words, start=len(SPECIALS))}

    @classmethod
    def from_captions(cls, captions: Iterable[Sequence[str]], threshold: int, tokenizer: str = "builtin") -> Self:
        """Keep the words seen more than `threshold` times, most frequent first."""
        counts = Counter(chain.from_iterable(captions))
        kept = (word for word, count in counts.items() if count > threshold)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)), tokenizer)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the caption up to the first END or PAD."""
        written = takewhile(lambda id_: id_ not in (END, PAD), ids)
        return self.tokenizer.separator.join(self._tokens[id_] for id_ in written)

    def __len__(self) -> int:
        return len(self._tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.words, self.tokenizer) == (other.words, other.tokenizer)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self.words)} words>"


@dataclass(frozen=True, eq=False)
class EncodedCaptions:
    """A split's captions as word ids, which are cut and padded on demand."""

    words: np.ndarray  # [all words of all captions], uncut
    word_offsets: np.ndarray  # [captions + 1] into `words`
    caption_offsets: np.ndarray  # [images + 1] into the captions

    @classmethod
    def of_ids(cls, images: Sequence[Sequence[Sequence[int]]]) -> Self:
        """`images` holds the ids of each caption of each image."""
        captions = list(chain.from_iterable(images))
        words = np.fromiter(chain.from_iterable(captions), dtype=np.int32)
        return cls(words, offsets_of(map(len, captions)), offsets_of(map(len, images)))

    def uncut(self) -> list[list[list[int]]]:
        """Return the ids of each caption of each image."""
        words = self.words.tolist()
        captions = [words[start:stop] for start, stop in pairwise(self.word_offsets.tolist())]
        return [captions[start:stop] for start, stop in pairwise(self.caption_offsets.tolist())]

    def batch(self, indices: Indices, max_words: int) -> np.ndarray:
        present, captions = padded_positions(*spans(self.caption_offsets, indices))
        starts, lengths = spans(self.word_offsets, captions)
        written, positions = padded_positions(starts, np.minimum(lengths, max_words))
        rows = np.zeros(written.shape, dtype=np.int64)  # [captions, words]
        rows[written] = self.words[positions]
        batch = np.zeros((*present.shape, written.shape[1]), dtype=np.int64)  # [images, captions, words]
        batch[present] = rows
        return batch

    def token_counts(self, max_words: int, vocabulary_size: int) -> np.ndarray:
        lengths = np.diff(self.word_offsets)
        position_in_caption = np.arange(len(self.words)) - np.repeat(self.word_offsets[:-1], lengths)
        counts = np.bincount(self.words[position_in_caption < max_words], minlength=vocabulary_size)
        counts[END] = len(lengths)
        return counts[:vocabulary_size]  # without visual steps


class WordVectors(NamedTuple):
    """Pretrained vectors for those of a vocabulary's words that have one."""

    ids: np.ndarray  # [words]
    values: np.ndarray  # [words, width]


def read_glove(path: Path, words: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the vectors of `words` from a text file with a word and its numbers on each line.

    A word that the file has only with capitals takes the first such spelling.
    """
    wanted = set(words)
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in _lines(path):
        if not width and _WORD2VEC_HEADER.fullmatch(line):
            continue
        width = width or line.count(" ")
        if not 0 < width <= line.count(" "):
            raise _broken_line(path, number, width)
        word = line.partition(" ")[0]
        if word not in wanted:
            word = word.lower()
            if word not in wanted or word in vectors:
                continue
        cells = line.split(" ")[1:]
        if len(cells) > width and _parse_vector(cells[:1]) is None:  # glove.840B has the phrase "at name@domain.com"
            continue
        vector = _parse_vector(cells)
        if len(cells) != width or vector is None:
            raise _broken_line(path, number, width)
        vectors[word] = vector
    if not vectors:
        raise InputError(f"{path} has a vector for no word of the captions. Give a GloVe text file in their language.")
    return vectors


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Stream the lines that are not blank, since the published files run to 5 GB."""
    with open_unpacked(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            stripped = line.replace("\t", " ").strip(" \n")
            if stripped:
                yield number, stripped


def _parse_vector(cells: list[str]) -> np.ndarray | None:
    try:
        values = np.array(cells, dtype=np.float64)
    except ValueError:
        return None
    return values.astype(np.float32) if (np.abs(values) <= np.finfo(np.float32).max).all() else None


def _broken_line(path: Path, number: int, width: int) -> InputError:
    return InputError(
        f"{path}, line {number}: expected a word and {width or 'its'} finite numbers, with single spaces between. "
        "Fix the line, or give a GloVe text file in UTF-8."
    )
