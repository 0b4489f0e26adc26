"""The words that a model knows, and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile
from typing import NamedTuple, Self

import numpy as np

from nas_altcalc.seq2seq.vocabulary import END, PAD, SPECIALS, UNKNOWN
from nas_altcalc.tasks.captioning.data.tokenizers import tokenizer_named


class WordVectors(NamedTuple):
    """Pretrained vectors for those of a vocabulary's words that have one."""

    ids: np.ndarray  # [words]
    values: np.ndarray  # [words, width]


class Vocabulary:
    """`words` take the ids from 4 up, in order. The length counts the four special tokens too."""

    def __init__(self, words: Iterable[str], tokenizer: str = "builtin") -> None:
        self.tokenizer = tokenizer_named(tokenizer)
        self.words = list(words)
        self._tokens = [*SPECIALS, *self.words]
        self._ids = {word: id_ for id_, word in enumerate(self.words, start=len(SPECIALS))}

    @classmethod
    def from_captions(cls, captions: Iterable[Sequence[str]], threshold: int, tokenizer: str = "builtin") -> Self:
        """The words seen more than `threshold` times, most frequent first."""
        counts = Counter(chain.from_iterable(captions))
        kept = (word for word, count in counts.items() if count > threshold)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)), tokenizer)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> str:
        """The caption up to the first END or PAD."""
        written = takewhile(lambda id_: id_ not in (END, PAD), ids)
        return self.tokenizer.separator.join(self._tokens[id_] for id_ in written)

    def __len__(self) -> int:
        return len(self._tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.words, self.tokenizer) == (other.words, other.tokenizer)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self.words)} words>"
