"""A model's record of the examples that shaped it, so that none of them can pass for held out."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from nas_altcalc.messages import InputError, examples, note
from nas_altcalc.training.model_folder import ModelFolder

Marks = Sequence[bytes]  # of one example: another that shares any of them is the same
_Hex = Annotated[str, Field(pattern="^([0-9a-f]{16})*$")]

_MARK_BYTES = 8
_FEW = 0.1  # of a split. With more left out, the rest might not stand for the whole.
_USES = {"train": "was trained on", "val": "had its epoch chosen on"}
_PREPARE_AGAIN = "Prepare the data again, which keeps the splits apart, and train on that."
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


def examples_to_leave_out(
    models: Iterable[tuple[ModelFolder, DataRecord]], data: Marked, split: str, reopen: Callable[[str], Marked]
) -> set[object]:
    """The names of the examples in `split` that any of the models has seen. More than a few are refused."""
    marks = data.marks(split) if _KEPT_FROM[split] else {}
    leaked: set[object] = set()
    for folder, record in models if marks else ():
        seen = record.seen or seen_in(_trained_on(folder, record.data_digest, data, reopen))
        for earlier in _KEPT_FROM[split]:
            joined = bytes.fromhex(getattr(seen, earlier))
            known = {joined[start : start + _MARK_BYTES] for start in range(0, len(joined), _MARK_BYTES)}
            shared = [name for name, example in marks.items() if not known.isdisjoint(example)]
            finding = (
                f"{folder.path} {_USES[earlier]} {len(shared):,} of the {len(marks):,} examples in `{split}` of "
                f"{data.source} ({examples(shared)})"
            )
            too_good = f"{finding}, so its score there is too good."
            if len(leaked.union(shared)) <= _FEW * len(marks):
                leaked.update(shared)
                if shared:
                    note(f"{finding}. They are left out, and the score is that of the others.")
            elif record.data_digest != data.digest:
                raise InputError(f"{too_good} Score it on the splits that it was trained with, or train on this data.")
            elif record.seen:
                raise InputError(f"{too_good} {_PREPARE_AGAIN}")
            else:  # a model from before there were records can still give the score that it gave then
                note(f"{too_good} {_PREPARE_AGAIN}")
    return leaked


def _trained_on(folder: ModelFolder, digest: str, data: Marked, reopen: Callable[[str], Marked]) -> Marked:
    """Where a model's record lists no examples, its data file must tell."""
    if digest == data.digest:
        return data
    source = folder.config().data or ""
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
    return trained_on
