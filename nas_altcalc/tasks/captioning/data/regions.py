"""Reading the region features of a batch of images: mapped into memory where they fit, else streamed."""

import os
import weakref
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import psutil
from numpy.typing import DTypeLike

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.ragged import Indices, spans

_READING = "NAS_ALTCALC_FEATURES"  # `map` or `stream`, where the choice by size is wrong
_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")  # a container's


class StreamedRows:
    """Runs of a contiguous dataset's rows, read on demand. Unlike h5py's, these reads let other threads run."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, int], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._path, self._offset = path, offset
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    def __getitem__(self, run: slice) -> np.ndarray:
        start, stop, _ = run.indices(self.shape[0])
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        if os.preadv(self._file, [rows.data], self._offset + start * self.shape[1] * self.dtype.itemsize) < rows.nbytes:
            raise InputError(f"{self._path} was cut short while it was in use. Copy or prepare it again.")
        return rows


@dataclass(frozen=True, eq=False)
class Regions:
    rows: np.ndarray | StreamedRows  # [all regions, size]; only ever sliced, so an HDF5 dataset will do too
    offsets: np.ndarray  # [images + 1] into `rows`

    def of_image(self, index: int) -> np.ndarray:
        """[regions, size], as stored."""
        return self.rows[self.offsets[index] : self.offsets[index + 1]]

    def batch(self, indices: Indices, dtype: DTypeLike = np.float32) -> tuple[np.ndarray, np.ndarray | None]:
        starts, counts = spans(self.offsets, indices)
        mask = np.arange(counts.max(initial=0)) < counts[:, None]
        features = np.zeros((*mask.shape, self.rows.shape[1]), dtype=dtype)
        # An image is one run of rows, so a slice reads and converts it in a single pass.
        for image, start, count in zip(features, starts.tolist(), counts.tolist(), strict=True):
            image[:count] = self.rows[start : start + count]
        return features, None if mask.all() else mask


def map_rows(path: Path, stored: h5py.Dataset) -> np.ndarray | StreamedRows:
    """Either way the system's cache holds the one copy that all trials on a node share."""
    offset = stored.id.get_offset()
    if offset is None:
        raise ValueError("its features are chunked or compressed")
    reading = os.environ.get(_READING) or ("map" if stored.nbytes <= _memory() // 2 else "stream")
    if reading not in ("map", "stream"):
        raise InputError(f"{_READING} is `{reading}`. Set it to `map` or `stream`, or unset it.")
    if reading == "stream":
        return StreamedRows(path, offset, stored.shape, stored.dtype)
    return np.asarray(np.memmap(path, dtype=stored.dtype, mode="r", offset=offset, shape=stored.shape))


def _memory() -> int:
    limit = _MEMORY_LIMIT.read_text().strip() if _MEMORY_LIMIT.is_file() else ""
    total = psutil.virtual_memory().total
    return min(int(limit), total) if limit.isdigit() else total
