"""Images' region features: checked as they come from a user's files, and read in batches from a data file."""

import hashlib
import math
import os
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import psutil
from numpy.typing import DTypeLike

from nas_altcalc.messages import InputError, Progress, no_progress
from nas_altcalc.tasks.data_file import Indices, spans
from nas_altcalc.tasks.images.names import NameIndex, image_key

_USUAL_SIZE = 256  # an axis this long is more likely the feature size than the number of regions
_READING_VARIABLE = "NAS_ALTCALC_FEATURES"  # `map` or `stream`, where the choice by size is wrong
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class FeatureLayout(NamedTuple):
    regions: int
    size: int
    dtype: np.dtype
    has_boxes: bool = False
    stored_shape: tuple[int, ...] = ()  # in which the size need not be last


class ImageFeatures(NamedTuple):
    name: str
    values: np.ndarray  # [regions, size]
    boxes: np.ndarray | None = None  # [regions, 4]: left, top, right, bottom, as fractions of the image


class FeatureSource(NamedTuple):
    """Features are listed first and then read image by image, so that they need not fit in memory."""

    path: Path
    layouts: Iterable[tuple[str, FeatureLayout]]  # each image's name and layout; consumed once, before any `read`
    read: Callable[[Collection[str]], Iterator[ImageFeatures]]  # the named images, in any order


class FeatureSet:
    """The images of several sources, which must have one feature size and finite values."""

    def __init__(
        self, sources: Sequence[FeatureSource], progress: Progress = no_progress, size_axis: str | None = None
    ) -> None:
        if size_axis not in (None, "first", "last"):
            raise InputError(f"--size-axis is `first` or `last`, not `{size_axis}`.")
        self.label = " + ".join(str(source.path) for source in sources)
        self.layouts: dict[str, FeatureLayout] = {}
        self.drops_padding = False  # whether `read` removes rows of zeros
        self._size_axis, self._progress = size_axis, progress
        self._digests: dict[str, bytes | None] = {}
        self._sources: list[tuple[FeatureSource, list[str]]] = []  # each with the names of its images
        keys: set[str] = set()
        for source in sources:
            names = []
            for name, layout in source.layouts:
                key = image_key(name)
                if key in keys:
                    raise InputError(f"{self.label} repeats ids ({name}). Keep one entry for each image.")
                keys.add(key)
                names.append(name)
                self.layouts[name] = self._orient(layout, name, source.path)
                self._require_same_size(name, source.path)
                progress("Indexing features", len(keys), None)
            if not names:
                raise InputError(f"{source.path} holds no features. Check that it is the right file or folder.")
            self._sources.append((source, names))
        layouts = self.layouts.values()
        self.size = next(iter(layouts)).size
        self.dtype = np.dtype("<f2" if all(layout.dtype.type is np.float16 for layout in layouts) else "<f4")
        self.has_boxes = all(layout.has_boxes for layout in layouts)
        self.find = NameIndex((name, name) for name in self.layouts).find

    def survey(self, names: Collection[str]) -> dict[str, bytes | None]:
        """Return each image's digest, and correct its layout for any padding that is dropped."""
        for image in self.read(set(names) - self._digests.keys(), "Comparing features"):
            self._digests[image.name] = feature_digest(image.values)
            self.layouts[image.name] = self.layouts[image.name]._replace(regions=len(image.values))
        return {name: self._digests[name] for name in names}

    def read(self, names: Collection[str], stage: str = "Reading features") -> Iterator[ImageFeatures]:
        wanted, done = set(names), 0
        if not wanted:
            return
        for source, source_names in self._sources:
            for image in source.read(wanted.intersection(source_names)):
                with np.errstate(over="ignore", invalid="ignore"):
                    values = image.values.astype(self.dtype, copy=False)
                shape = self.layouts[image.name].stored_shape
                if self._size_axis == "first" and shape:
                    values = np.moveaxis(values.reshape(shape), _channel_axis(shape), -1).reshape(-1, self.size)
                if not np.isfinite(values).all():
                    raise InputError(
                        f"{source.path}: the features of image {image.name} hold NaN or infinity. Extract them again."
                    )
                done += 1
                self._progress(stage, done, len(wanted))
                image = image._replace(values=values)
                yield _without_padding(image) if self.drops_padding else image

    def _orient(self, layout: FeatureLayout, name: str, path: Path) -> FeatureLayout:
        """Apply --size-axis. A convolutional network's [size, height, width] would pass for many narrow regions."""
        shape = layout.stored_shape
        if len(shape) < 2 or self._size_axis == "last":
            return layout
        size = shape[_channel_axis(shape)]
        regions = math.prod(shape) // size
        if self._size_axis == "first":
            return layout._replace(regions=regions, size=size)
        if len(shape) > 2:
            form, looks_transposed = "[size, height, width]", size > max(shape[-2:])
        else:
            form, looks_transposed = "[size, regions]", size >= max(_USUAL_SIZE, 2 * layout.size)
        if looks_transposed:
            raise InputError(
                f"{path}: image {name} has shape {shape}, which looks like {form}. Give --size-axis first for "
                f"{regions} regions of size {size}, or --size-axis last for {layout.regions} of size {layout.size}."
            )
        return layout

    def _require_same_size(self, name: str, path: Path) -> None:
        first = next(iter(self.layouts))
        if self.layouts[name].size != self.layouts[first].size:
            raise InputError(
                f"{path}: the features of image {name} are {self.layouts[name].size} wide, but those of "
                f"{first} are {self.layouts[first].size} wide. Extract all with one encoder, as [regions, size]."
            )


def _without_padding(image: ImageFeatures) -> ImageFeatures:
    is_region = np.count_nonzero(image.values, axis=1) > 0
    if is_region.all():
        return image
    if not is_region.any():
        is_region[0] = True  # attention needs one region
    return ImageFeatures(image.name, image.values[is_region], None if image.boxes is None else image.boxes[is_region])


def _channel_axis(shape: tuple[int, ...]) -> int:
    """Return the axis of the size if it comes first: before the grid, and after any axis of frames."""
    return max(len(shape) - 3, 0)


def feature_digest(values: np.ndarray) -> bytes | None:
    """Hash an image's features, whatever their type or padding. Blank ones, which images may share, give None."""
    values = values[values.any(1)]
    if not values.size or values.min() == values.max():
        return None
    return hashlib.sha256(values.astype("<f4").tobytes()).digest()


def grid_boxes(side: int, summary: bool) -> np.ndarray:
    """Return the corners [regions, 4] of a grid's cells, row by row, after the whole image if there is a summary."""
    whole = [np.array([0, 0, 1, 1])] if summary else []
    cells = [np.array([x, y, x + 1, y + 1]) / side for y, x in np.ndindex(side, side)]
    return np.array(whole + cells)


class StreamedRows:
    """The rows of a contiguous HDF5 dataset, read on demand. Unlike h5py's, these reads let other threads run."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, int], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._path, self._offset = path, offset
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(self.shape[0])
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        offset = self._offset + start * self.shape[1] * self.dtype.itemsize
        if os.preadv(self._file, [rows.data], offset) < rows.nbytes:
            raise InputError(f"{self._path} was cut short while it was in use. Copy or prepare it again.")
        return rows


@dataclass(frozen=True, eq=False)
class Regions:
    """A varying number of rows for each image of a split."""

    rows: np.ndarray | StreamedRows  # [all regions, size]; only ever sliced, so an HDF5 dataset will do too
    offsets: np.ndarray  # [images + 1] into `rows`

    def of_image(self, index: int) -> np.ndarray:
        """Return [regions, size], as stored."""
        return self.rows[self.offsets[index] : self.offsets[index + 1]]

    def batch(self, indices: Indices, dtype: DTypeLike = np.float32) -> tuple[np.ndarray, np.ndarray | None]:
        """Return [images, regions, size], and the mask of valid regions unless all are valid."""
        starts, counts = spans(self.offsets, indices)
        mask = np.arange(counts.max(initial=0)) < counts[:, None]
        features = np.zeros((*mask.shape, self.rows.shape[1]), dtype=dtype)
        # An image's rows are consecutive, so a slice reads and converts them in a single pass.
        for image, start, count in zip(features, starts.tolist(), counts.tolist(), strict=True):
            image[:count] = self.rows[start : start + count]
        return features, None if mask.all() else mask


def map_rows(path: Path, stored: h5py.Dataset) -> np.ndarray | StreamedRows:
    """Map a dataset into memory if it fits, or else stream it. Either way, a node's trials share the page cache."""
    offset = stored.id.get_offset()
    if offset is None:
        raise ValueError("its features are chunked or compressed")
    reading = os.environ.get(_READING_VARIABLE) or ("map" if stored.nbytes <= _total_memory() // 2 else "stream")
    if reading not in ("map", "stream"):
        raise InputError(f"{_READING_VARIABLE} is `{reading}`. Set it to `map` or `stream`, or unset it.")
    if reading == "stream":
        return StreamedRows(path, offset, stored.shape, stored.dtype)
    return np.asarray(np.memmap(path, dtype=stored.dtype, mode="r", offset=offset, shape=stored.shape))


def _total_memory() -> int:
    """psutil reports the host's memory even inside a container."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    total = psutil.virtual_memory().total
    return min(int(limit), total) if limit.isdigit() else total
