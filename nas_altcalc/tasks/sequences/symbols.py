"""Text as a sequence of symbols, and those as ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, Self, cast, get_args

from pydantic import BaseModel

from nas_altcalc.messages import InputError, suggest
from nas_altcalc.seq2seq.vocabulary import PAD, UNKNOWN

Tokenizer = Literal["characters", "words"]

MAX_LENGTH = 5000  # characters of a text; a longer one is some other kind of file

_FIRST_ID = UNKNOWN + 1
# Byte-order and direction marks come with copying and saving. The joiners are spelling in Persian and Hindi, and stay.
_INVISIBLE = re.compile("[\ufeff\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def tokenizer_named(name: str) -> Tokenizer:
    name = "words" if name == "none" else name  # which is what captions call it
    if name not in get_args(Tokenizer):
        raise InputError(f"There is no tokeniser `{name}` for sequences. {suggest(name, get_args(Tokenizer))}")
    return cast(Tokenizer, name)


def normalised(text: str) -> str:
    """One spelling for all texts that look the same: composed, and with single spaces. Case counts."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def is_spaced(texts: Sequence[str]) -> bool:
    return 2 * sum(" " in text for text in texts) > len(texts)


def symbols_of(text: str, tokenizer: Tokenizer) -> list[str]:
    """Characters are decomposed, so that an accent, a tone mark or a letter of a Hangul syllable is learned once."""
    return text.split() if tokenizer == "words" else list(unicodedata.normalize("NFD", text))


class Alphabet(BaseModel):
    """`symbols` take the ids from 4 up, as a captioner's words do. Texts must be normalised."""

    tokenizer: Tokenizer
    symbols: list[str]

    @classmethod
    def of(cls, texts: Iterable[str], tokenizer: Tokenizer) -> Self:
        counts = Counter(symbol for text in texts for symbol in symbols_of(text, tokenizer))
        return cls(tokenizer=tokenizer, symbols=sorted(counts, key=lambda symbol: (-counts[symbol], symbol)))

    @property
    def size(self) -> int:
        return _FIRST_ID + len(self.symbols)

    def encode(self, text: str) -> list[int]:
        """A symbol that was never seen goes by its small letters, if those were."""
        ids = self._ids
        return [ids.get(symbol) or ids.get(symbol.lower(), UNKNOWN) for symbol in symbols_of(text, self.tokenizer)]

    def unknown_in(self, text: str) -> int:
        return self.encode(text).count(UNKNOWN)

    def decode(self, ids: Iterable[int]) -> str:
        symbols = [self.symbols[id_ - _FIRST_ID] if id_ >= _FIRST_ID else "\ufffd" for id_ in ids if id_ != PAD]
        return normalised((" " if self.tokenizer == "words" else "").join(symbols))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: id_ for id_, symbol in enumerate(self.symbols, start=_FIRST_ID)}
