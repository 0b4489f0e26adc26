"""The examples of a sequence task: pairs of an input and its outputs, their symbols, and their data file.

The file holds only the texts and the tokenisers' names. The alphabets are derived from them.
"""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self, cast, get_args

import numpy as np
from pydantic import BaseModel

from nas_altcalc.files.hdf5 import new_hdf5
from nas_altcalc.files.writing import replacing
from nas_altcalc.messages import InputError, count_and_list, did_you_mean, note
from nas_altcalc.seq2seq import PAD, UNKNOWN
from nas_altcalc.tasks.data_file import FORMAT_VERSION, KIND, SPLITS, reading

Input = str | np.ndarray  # a text, or float32 [positions, width]
Tokenizer = Literal["characters", "words"]

MAX_LENGTH = 5000  # characters of a text; a longer one is some other kind of file

_FIRST_ID = UNKNOWN + 1
# Byte-order and direction marks come with copying and saving. The joiners are spelling in Persian and Hindi, and stay.
_INVISIBLE = re.compile("[\ufeff\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


class Pair(NamedTuple):
    input: Input
    references: list[str]  # any of these is a right output


def content_of(input_: Input) -> bytes:
    return input_.encode(errors="surrogatepass") if isinstance(input_, str) else input_.tobytes()


def kept_apart(splits: Mapping[str, Sequence[Pair]]) -> dict[str, list[Pair]]:
    """Keep each input only in the last split that has it, so that the test split stays as it was given."""
    last_split = {content_of(pair.input): name for name, pairs in splits.items() for pair in pairs}
    kept = {}
    for name, pairs in splits.items():
        kept[name] = [pair for pair in pairs if last_split[content_of(pair.input)] == name]
        shared = [pair.input for pair in pairs if last_split[content_of(pair.input)] != name]
        if shared:
            shown = count_and_list(shared) if isinstance(shared[0], str) else f"{len(shared):,}"
            note(f"Inputs left out of `{name}` because they are held out in a later split: {shown}.")
    return kept


def digest_of(splits: Mapping[str, Sequence[Pair]], *settings: str) -> str:
    digest = hashlib.sha256(json.dumps([settings, {name: len(pairs) for name, pairs in splits.items()}]).encode())
    for pairs in splits.values():
        for input_, references in pairs:
            text = input_ if isinstance(input_, str) else hashlib.sha256(input_.tobytes()).hexdigest()
            digest.update(json.dumps([text, references]).encode())
    return digest.hexdigest()


def tokenizer_named(name: str) -> Tokenizer:
    name = "words" if name == "none" else name  # which is what captions call it
    if name not in get_args(Tokenizer):
        raise InputError(f"There is no tokeniser `{name}` for sequences. {did_you_mean(name, get_args(Tokenizer))}")
    return cast(Tokenizer, name)


def normalised(text: str) -> str:
    """Give one spelling to all texts that look the same: Unicode NFC, with single spaces. Case is kept."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def mostly_spaced(texts: Sequence[str]) -> bool:
    return 2 * sum(" " in text for text in texts) > len(texts)


def symbols_of(text: str, tokenizer: Tokenizer) -> list[str]:
    """Split a text into words or characters. Characters are decomposed, so that an accent is learned only once."""
    return text.split() if tokenizer == "words" else list(unicodedata.normalize("NFD", text))


class Alphabet(BaseModel):
    """Turns normalised texts into ids and back. `symbols` take the ids from 4 up, as a captioner's words do."""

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
        """Return the ids of a text's symbols. An unknown symbol is read in lower case, if that is known."""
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


class PairFile(NamedTuple):
    splits: dict[str, list[Pair]]
    input_tokenizer: str
    output_tokenizer: str

    @property
    def digest(self) -> str:
        return digest_of(*self)


def write_pairs(path: Path, contents: PairFile) -> None:
    with replacing(path) as temporary, new_hdf5(temporary) as (file, _):
        for name, pairs in contents.splits.items():
            file[name] = np.frombuffer(json.dumps(pairs, ensure_ascii=False).encode(), np.uint8)
        file.attrs.update(
            kind=KIND,
            format_version=FORMAT_VERSION,
            task="sequences",
            input_tokenizer=contents.input_tokenizer,
            output_tokenizer=contents.output_tokenizer,
            digest=contents.digest,
        )


def read_pairs(path: Path) -> PairFile:
    with reading(path, "sequences") as file:
        splits = {name: [Pair(*pair) for pair in json.loads(file[name][:].tobytes())] for name in SPLITS}
        contents = PairFile(splits, file.attrs["input_tokenizer"], file.attrs["output_tokenizer"])
        if contents.digest != file.attrs["digest"]:
            raise ValueError("its contents do not match their digest")
        return contents
