"""Images' features, from whatever source: sized up first and then read in turn, so they need not fit in memory."""

import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from nas_altcalc.messages import InputError, Progress, no_progress
from nas_altcalc.tasks.captioning.data.copies import digest_of_features
from nas_altcalc.tasks.captioning.data.names import NameIndex, image_key

_WIDE = 256  # so many regions are rare, and so many features are usual


class FeatureShape(NamedTuple):
    regions: int
    size: int
    dtype: np.dtype
    has_boxes: bool = False
    stored: tuple[int, ...] = ()  # the array's shape, in which the size need not be last


class ImageFeatures(NamedTuple):
    name: str
    values: np.ndarray  # [regions, size]
    boxes: np.ndarray | None = None  # [regions, 4]: left, top, right, bottom, as fractions of the image


class FeatureSource(Protocol):
    path: Path

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        """Each image's name and layout. Called once, before `read`."""

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        """The named images, in any order."""


class FeatureSet:
    """The images of several sources, held to one width and to finite values."""

    def __init__(
        self, sources: Sequence[FeatureSource], progress: Progress = no_progress, size_axis: str | None = None
    ) -> None:
        if size_axis not in (None, "first", "last"):
            raise InputError(f"--size-axis is `first` or `last`, not `{size_axis}`.")
        self._size_axis = size_axis
        self.label = " + ".join(str(source.path) for source in sources)
        self.layouts: dict[str, FeatureShape] = {}
        self.drops_padding = False  # rows of zeros, which are no regions
        self._progress = progress
        self._digests: dict[str, bytes | None] = {}
        self._names_in: list[tuple[FeatureSource, list[str]]] = []
        keys: set[str] = set()
        for source in sources:
            self._names_in.append((source, names := []))
            for name, layout in source.index():
                if (key := image_key(name)) in keys:
                    raise InputError(f"{self.label} repeats ids ({name}). Keep one entry for each image.")
                keys.add(key)
                names.append(name)
                self.layouts[name] = self._oriented(layout, name, source)
                self._require_same_width(name, source)
                progress("Indexing features", len(keys), None)
            if not names:
                raise InputError(f"{source.path} holds no features. Check that it is the right file or folder.")
        layouts = self.layouts.values()
        self.size = next(iter(layouts)).size
        self.dtype = np.dtype("<f2" if all(layout.dtype.type is np.float16 for layout in layouts) else "<f4")
        self.has_boxes = all(layout.has_boxes for layout in layouts)
        self.find = NameIndex((name, name) for name in self.layouts).find

    def survey(self, names: Collection[str]) -> dict[str, bytes | None]:
        """Each image's digest. After this, its layout counts no padding."""
        for image in self.read(set(names) - self._digests.keys(), "Comparing features"):
            self._digests[image.name] = digest_of_features(image.values)
            self.layouts[image.name] = self.layouts[image.name]._replace(regions=len(image.values))
        return {name: self._digests[name] for name in names}

    def read(self, names: Collection[str], stage: str = "Reading features") -> Iterator[ImageFeatures]:
        wanted, done = set(names), 0
        for source, held in self._names_in if wanted else ():
            for image in source.read(wanted.intersection(held)):
                with np.errstate(over="ignore", invalid="ignore"):
                    values = image.values.astype(self.dtype, copy=False)
                if self._size_axis == "first" and (stored := self.layouts[image.name].stored):
                    values = np.moveaxis(values.reshape(stored), _first_axis(stored), -1).reshape(-1, self.size)
                if not np.isfinite(values).all():
                    raise InputError(
                        f"{source.path}: the features of image {image.name} hold NaN or infinity. Extract them again."
                    )
                done += 1
                self._progress(stage, done, len(wanted))
                image = image._replace(values=values)
                yield _unpadded(image) if self.drops_padding else image

    def _oriented(self, layout: FeatureShape, name: str, source: FeatureSource) -> FeatureShape:
        """A convolutional network gives [size, height, width], which would pass for many narrow regions."""
        if len(stored := layout.stored) < 2 or self._size_axis == "last":
            return layout
        size = stored[_first_axis(stored)]
        if self._size_axis == "first":
            return layout._replace(regions=math.prod(stored) // size, size=size)
        if size > max(stored[-2:]) if len(stored) > 2 else size >= max(_WIDE, 2 * layout.size):
            form = "[size, height, width]" if len(stored) > 2 else "[size, regions]"
            raise InputError(
                f"{source.path}: image {name} has shape {stored}, which looks like {form}. Give --size-axis first "
                f"for {math.prod(stored) // size} regions of size {size}, or --size-axis last for {layout.regions} "
                f"of size {layout.size}."
            )
        return layout

    def _require_same_width(self, name: str, source: FeatureSource) -> None:
        first = next(iter(self.layouts))
        if self.layouts[name].size != self.layouts[first].size:
            raise InputError(
                f"{source.path}: the features of image {name} are {self.layouts[name].size} wide, but those of "
                f"{first} are {self.layouts[first].size} wide. Extract all with one encoder, as [regions, size]."
            )


def _unpadded(image: ImageFeatures) -> ImageFeatures:
    if (real := np.count_nonzero(image.values, axis=1) > 0).all():
        return image
    real[0] |= not real.any()  # attention needs one region
    return image._replace(values=image.values[real], boxes=None if image.boxes is None else image.boxes[real])


def _first_axis(shape: tuple[int, ...]) -> int:
    """Where the size stands if it comes first: before the grid, and after any axis of frames."""
    return max(len(shape) - 3, 0)
