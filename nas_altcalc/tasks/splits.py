"""Keeping held-out examples apart from training, for every task.

Examples are held out by a hash of their names, so that none leaves training because others were added. A model records
hashes of the examples that it was trained and validated on, so that it is never scored on those.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import BaseModel, Field

from nas_altcalc.messages import InputError, first_few, note

if TYPE_CHECKING:
    from nas_altcalc.training.model_folder import ModelFolder

_HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT = 5000  # per split, as in Karpathy's split of COCO
_RANGE_START = {"val": 0.0, "test": 0.5}  # each split has a range of hash fractions, whether or not the other is drawn

_HASH_BYTES = 8
_MAX_LEAKED_SHARE = 0.1  # of a split. With more left out, the rest might not stand for the whole.
_EARLIER_SPLITS = {"train": (), "val": ("train",), "test": ("train", "val")}
_USES = {"train": "was trained on", "val": "had its epoch chosen on"}
_PREPARE_AGAIN = "Prepare the data again, which keeps the splits apart, and train on that."

Hashes = Sequence[bytes]  # of one example; another example that shares any of them is the same
_JoinedHashes = Annotated[str, Field(pattern="^([0-9a-f]{16})*$")]


def hash_fraction(name: str, seed: int) -> float:
    """Hash a name to a number that is uniform in [0, 1)."""
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode(errors="surrogatepass")).digest()[:6]) / 2**48


def draw_held_out(names: Collection[str], splits: Iterable[str], seed: int) -> dict[str, str]:
    """Hold out about a tenth of `names` for each of `splits`, and return the split of each name that is held out."""
    fractions = {name: hash_fraction(name, seed) for name in names}
    fewest = 2 if len(names) >= 20 else 1  # chance could otherwise leave a very small set no split to score
    drawn: dict[str, str] = {}
    for split in splits:
        ranked = sorted(((fractions[name] - _RANGE_START[split]) % 1, name) for name in fractions if name not in drawn)
        in_range = sum(fraction < _HELD_OUT_SHARE for fraction, _ in ranked)
        reserved = 2 if split == "val" else 1  # one name stays for training, and one for the test
        count = min(max(in_range, fewest), _MAX_HELD_OUT, max(len(ranked) - reserved, 1))
        drawn |= {name: split for _, name in ranked[:count]}
    return drawn


class SeenExamples(BaseModel):
    """The hashes of the examples that shaped a model, concatenated in hexadecimal."""

    train: _JoinedHashes
    val: _JoinedHashes

    def hashes(self, split: str) -> set[bytes]:
        joined = bytes.fromhex(getattr(self, split))
        return {joined[start : start + _HASH_BYTES] for start in range(0, len(joined), _HASH_BYTES)}


class DataRecord(BaseModel):
    """What every model folder keeps of its data."""

    data_digest: str
    seen: SeenExamples | None = None  # early releases did not record it


class HashedData(NamedTuple):
    """A data set of any task, reduced to what the check for leaks needs."""

    source: str
    digest: str
    hashes: Callable[[str], Mapping[object, Hashes]]  # from a split to its examples' hashes, by the examples' names


def example_hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_HASH_BYTES]


def seen_examples(data: HashedData) -> SeenExamples:
    """Return the record for a model that is trained on `data`."""

    def joined(split: str) -> str:
        distinct = {digest for hashes in data.hashes(split).values() for digest in hashes}
        return b"".join(sorted(distinct)).hex()

    return SeenExamples(train=joined("train"), val=joined("val"))


def examples_to_leave_out(
    models: Iterable[tuple["ModelFolder", DataRecord]],
    data: HashedData,
    split: str,
    reopen: Callable[[str], HashedData],
) -> set[object]:
    """Return the names of the examples in `split` that any of the models has seen. More than a few are refused."""
    examples = data.hashes(split) if _EARLIER_SPLITS[split] else {}
    if not examples:
        return set()
    leaked: set[object] = set()
    for folder, record in models:
        seen = record.seen or seen_examples(_training_data(folder, record.data_digest, data, reopen))
        for earlier in _EARLIER_SPLITS[split]:
            known = seen.hashes(earlier)
            shared = [name for name, hashes in examples.items() if not known.isdisjoint(hashes)]
            if not shared:
                continue
            finding = (
                f"{folder.path} {_USES[earlier]} {len(shared):,} of the {len(examples):,} examples in `{split}` of "
                f"{data.source} ({first_few(shared)})"
            )
            too_good = f"{finding}, so its score there is too good."
            if len(leaked.union(shared)) <= _MAX_LEAKED_SHARE * len(examples):
                leaked.update(shared)
                note(f"{finding}. They are left out, and the score is that of the others.")
            elif record.data_digest != data.digest:
                raise InputError(f"{too_good} Score it on the splits that it was trained with, or train on this data.")
            elif record.seen:
                raise InputError(f"{too_good} {_PREPARE_AGAIN}")
            else:  # a model from an early release can still give the score that it gave then
                note(f"{too_good} {_PREPARE_AGAIN}")
    return leaked


def _training_data(
    folder: "ModelFolder", digest: str, data: HashedData, reopen: Callable[[str], HashedData]
) -> HashedData:
    """Find the data that a model was trained on, for a model folder that lists no examples."""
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
