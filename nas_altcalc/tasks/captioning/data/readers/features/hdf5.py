"""Features in HDF5 files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from nas_altcalc.files.hdf5 import require_sound_strings
from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.data.features import FeatureShape, FeatureSource, ImageFeatures
from nas_altcalc.tasks.captioning.data.readers.features import arrays
from nas_altcalc.tasks.captioning.data.readers.features.prepared import PreparedFeatures
from nas_altcalc.tasks.data_file import is_data_file


def open_hdf5(path: Path) -> FeatureSource:
    if is_data_file(path):
        return PreparedFeatures(path)
    with _file(path) as file:
        if not isinstance(file.get("features"), h5py.Dataset):
            return DatasetPerImage(path)
        for ids in arrays.ID_ARRAYS:
            if isinstance(file.get(ids), h5py.Dataset):
                return StackedHdf5(path, ids)
    raise arrays.without_ids(path)


class StackedHdf5:
    """`ids` and `features` [images, ...]."""

    def __init__(self, path: Path, ids: str) -> None:
        self.path = path
        with _file(path) as file:
            if file[ids].ndim != 1 or not h5py.check_string_dtype(file[ids].dtype):
                arrays.require_ids(file[ids].shape or (), file[ids].dtype, path)
            if file[ids].dtype.hasobject:
                require_sound_strings(path, ids)
            self._names = arrays.names_of(file[ids][:])
            features = file["features"]
            self._layout = arrays.stacked_layout(features.shape or (), features.dtype, self._names, path)

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        return ((name, self._layout) for name in self._names)

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        with _file(self.path) as file:
            features = file["features"]
            for row, name in enumerate(self._names):
                if name in names:
                    yield ImageFeatures(name, arrays.as_regions(features[row]))


class DatasetPerImage:
    """Datasets named `42`, as in ImageCaptioning.pytorch, `42_features`, as in Meshed-Memory, or `42/features`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _file(path) as file:
            entries = [str(entry) for entry in file]
            suffixed = {entry.removesuffix("_features"): entry for entry in entries if entry.endswith("_features")}
            self._entries = suffixed or {
                entry: f"{entry}/features" if isinstance(file[entry], h5py.Group) else entry for entry in entries
            }

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        with _file(self.path) as file:
            for name, entry in self._entries.items():
                if not isinstance(stored := file.get(entry), h5py.Dataset):
                    raise InputError(
                        f"{self.path} has no dataset `{entry}`. Store `ids` and `features`, or one dataset per image."
                    )
                yield name, arrays.layout_of(stored.shape or (), stored.dtype, f"{self.path}: `{entry}`")

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        with _file(self.path) as file:
            for name, entry in self._entries.items():
                if name in names:
                    yield ImageFeatures(name, arrays.as_regions(file[entry][:]))


@contextmanager
def _file(path: Path) -> Iterator[h5py.File]:
    with arrays.refusing_damage(path, "an HDF5 file"), h5py.File(path, "r", locking=False) as file:
        yield file
