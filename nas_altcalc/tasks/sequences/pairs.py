"""An example of a sequence task."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nas_altcalc.messages import counted, note

Input = str | np.ndarray  # a text, or float32 [positions, width]


class Pair(NamedTuple):
    input: Input
    references: list[str]  # any of these is a right output


def content_of(input_: Input) -> bytes:
    return input_.encode(errors="surrogatepass") if isinstance(input_, str) else input_.tobytes()


def kept_apart(splits: Mapping[str, Sequence[Pair]]) -> dict[str, list[Pair]]:
    """An input stays in the last split that has it, so the test split is as it was given."""
    last_split = {content_of(pair.input): name for name, pairs in splits.items() for pair in pairs}
    kept = {}
    for name, pairs in splits.items():
        kept[name] = [pair for pair in pairs if last_split[content_of(pair.input)] == name]
        if shared := [pair.input for pair in pairs if last_split[content_of(pair.input)] != name]:
            shown = counted(shared) if isinstance(shared[0], str) else f"{len(shared):,}"
            note(f"Inputs left out of `{name}` because they are held out in a later split: {shown}.")
    return kept


def digest_of(splits: Mapping[str, Sequence[Pair]], *settings: str) -> str:
    digest = hashlib.sha256(json.dumps([settings, {name: len(pairs) for name, pairs in splits.items()}]).encode())
    for pairs in splits.values():
        for input_, references in pairs:
            shown = input_ if isinstance(input_, str) else hashlib.sha256(input_.tobytes()).hexdigest()
            digest.update(json.dumps([shown, references]).encode())
    return digest.hexdigest()
