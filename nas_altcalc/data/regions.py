"""Reading the region features of a batch of images."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from nas_altcalc.data.ragged import Indices, spans


@dataclass(frozen=True, eq=False)
class Regions:
    rows: np.ndarray  # [all regions, size]; only ever sliced, so a mapped file or an HDF5 dataset will do
    offsets: np.ndarray  # [images + 1] into `rows`

    def of_image(self, index: int) -> np.ndarray:
        """[regions, size], as stored."""
        return self.rows[self.offsets[index] : self.offsets[index + 1]]

    def batch(self, indices: Indices) -> tuple[np.ndarray, np.ndarray | None]:
        starts, counts = spans(self.offsets, indices)
        mask = np.arange(counts.max(initial=0)) < counts[:, None]
        features = np.zeros((*mask.shape, self.rows.shape[1]), dtype=np.float32)
        # An image is one run of rows, so a slice reads and converts it in a single pass.
        for image, start, count in zip(features, starts.tolist(), counts.tolist(), strict=True):
            image[:count] = self.rows[start : start + count]
        return features, None if mask.all() else mask


def map_rows(path: Path, stored: h5py.Dataset) -> np.ndarray:
    """Map a contiguous HDF5 dataset into memory, so that all trials on a node share one cached copy."""
    offset = stored.id.get_offset()
    if offset is None:
        raise ValueError("its features are chunked or compressed")
    return np.asarray(np.memmap(path, dtype=stored.dtype, mode="r", offset=offset, shape=stored.shape))
