"""A model's record of the examples that shaped it, so that none of them can pass for held out."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from nas_altcalc.errors import InputError
from nas_altcalc.notes import examples
from nas_altcalc.training.model_folder import ModelFolder

Marks = Sequence[bytes]  # of one example: another that shares any of them is the same
_Hex = Annotated[str, Field(pattern="^([0-9a-f]{16})*$")]

_MARK_BYTES = 8
_USES = {"train": "was trained on", "val": "had its epoch chosen on"}
_KEPT_FROM = {"train": (), "val": ("train",), "test": ("train", "val")}


class Seen(BaseModel):
    """The marks of each split, joined."""

    train: _Hex
    val: _Hex


class DataRecord(BaseModel):
    """What every model keeps of its data."""

    data_digest: str
    seen: Seen | None = None


class Marked(NamedTuple):
    """A data set, as far as it is needed here."""

    source: str
    digest: str
    marks: Callable[[str], Mapping[object, Marks]]  # of a split's examples, by their names


def mark_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_MARK_BYTES]


def seen_in(data: Marked) -> Seen:
    def joined(marks: Iterable[Marks]) -> str:
        return b"".join(sorted({mark for example in marks for mark in example})).hex()

    return Seen(**{split: joined(data.marks(split).values()) for split in _USES})


def require_unseen(
    folder: ModelFolder, record: DataRecord, data: Marked, split: str, reopen: Callable[[str], Marked]
) -> None:
    """Where the model's record lists no examples, its data file must tell."""
    seen, digest = record.seen, record.data_digest
    if not _KEPT_FROM[split] or (seen is None and digest == data.digest):
        return
    source = folder.config().data or ""
    if seen is None:
        try:
            trained_on = reopen(source)
        except InputError as error:
            raise InputError(
                f"{folder.path} has no record of its examples and {source} cannot be read, so it may have seen these. "
                f"Put that data file back, or write where it is now under `data` in {folder.path / 'config.yaml'}."
            ) from error
        if trained_on.digest != digest:
            raise InputError(
                f"{source} has changed since {folder.path} was trained on it, so the model may have seen these "
                "examples. Give the data file that it was trained on with --data, or train it again."
            )
        seen = seen_in(trained_on)
    marks = data.marks(split)
    for earlier in _KEPT_FROM[split]:
        joined = bytes.fromhex(getattr(seen, earlier))
        known = {joined[start : start + _MARK_BYTES] for start in range(0, len(joined), _MARK_BYTES)}
        if shared := [name for name, example in marks.items() if not known.isdisjoint(example)]:
            advice = (
                "Prepare the data again, which keeps the splits apart, and train on that."
                if digest == data.digest
                else "Score it on the splits that it was trained with, or train a model on this data."
            )
            raise InputError(
                f"{folder.path} {_USES[earlier]} {len(shared):,} of the {len(marks):,} examples in `{split}` of "
                f"{data.source} ({examples(shared)}), so its score there would be too good. {advice}"
            )
