"""What the data of all tasks has in common: the HDF5 file's attributes, and ragged arrays.

A ragged array holds lists of unequal length as one flat array, with the offsets at which the lists start.
docs/architecture.md lists the files' contents.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nas_altcalc.files.hdf5 import check_once, require_sound_strings
from nas_altcalc.messages import InputError, require_format

FORMAT_VERSION = 3  # 2 added `tokenizer`, and 3 `task`
KIND = "nas-altcalc data"
SPLITS = ("train", "val", "test")
_STRINGS = (
    *("vocabulary", "encoder", "classes", "held_out"),
    *(f"{split}/{name}" for split in SPLITS for name in ("ids", "references", "places")),
)
_DAMAGE = (OSError, LookupError, RuntimeError, ValueError, TypeError, AttributeError, OverflowError)
_MOVED = "If it has moved, name its new place with --data or with --set data=FILE."
_ADVICE = "Make one with `nas-altcalc prepare`."

Indices = Sequence[int] | np.ndarray


def is_data_file(path: Path, if_damaged: bool = False) -> bool:
    """Whether `prepare` wrote this file. `if_damaged` is the answer for an HDF5 file that cannot be opened."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return _has_our_kind(path, file)
    except _DAMAGE:
        return if_damaged and path.is_file() and h5py.is_hdf5(path)


def _has_our_kind(path: Path, file: h5py.File) -> bool:
    if "kind" in file.attrs:
        check_once(path, "strings", partial(require_sound_strings, path, *_STRINGS))
    return str(file.attrs.get("kind")) == KIND


def task_of(path: Path) -> str:
    with reading(path, task=None) as file:
        return _task(file)


def _task(file: h5py.File) -> str:
    return str(file.attrs.get("task", "captioning"))


@contextmanager
def reading(path: Path, task: str | None = "captioning") -> Iterator[h5py.File]:
    """Open a prepared file, and explain whatever is wrong with it."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read the data file {path}: {error.strerror}. {_ADVICE} {_MOVED}") from error
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not an HDF5 data file. {_ADVICE}")
    try:
        # Network storage often cannot lock, and a file that is only ever replaced whole needs no lock.
        with h5py.File(path, "r", locking=False) as file:
            if not _has_our_kind(path, file):
                raise InputError(f"{path} is an HDF5 file, but not a data file of nas-altcalc. {_ADVICE}")
            require_format(np.asarray(file.attrs.get("format_version")).tolist(), FORMAT_VERSION, path)
            if task not in (None, _task(file)):
                raise InputError(f"{path} holds data for the task `{_task(file)}`, and this needs `{task}`.")
            yield file
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy or prepare it again.") from error


def offsets_of(lengths: Iterable[int]) -> np.ndarray:
    """Return offsets [lists + 1], such that list i is `flat[offsets[i] : offsets[i + 1]]`."""
    return np.cumsum([0, *lengths], dtype=np.int64)


def spans(offsets: np.ndarray, indices: Indices) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and lengths of the chosen lists."""
    indices = np.asarray(indices, dtype=np.int64)
    starts = offsets[:-1][indices]
    return starts, offsets[1:][indices] - starts


def padded_positions(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask [lists, longest] of the real items, and the flat position of each True in it."""
    steps = np.arange(lengths.max(initial=0))
    mask = steps < lengths[:, None]
    return mask, (starts[:, None] + steps)[mask]
