"""NumPy's files: one .npz for all images, or an .npy or .npz for each, as ImageCaptioning.pytorch keeps them."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Self
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from nas_altcalc.files.paths import files_under
from nas_altcalc.messages import InputError, examples
from nas_altcalc.tasks.captioning.data.features import FeatureShape, FeatureSource, ImageFeatures
from nas_altcalc.tasks.captioning.data.readers.features import arrays

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK"
_ONE_IMAGE_ARRAYS = ("feat", "z", "features")  # ImageCaptioning.pytorch's name, and that in its COCO test features


def open_npz(path: Path) -> FeatureSource:
    with _archive(path) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise arrays.pickled(path)
        members = _members(archive)
        if not members:
            raise InputError(f"{path} is an archive without NumPy arrays ({examples(archive.namelist())}). Unpack it.")
        ids = next((name for name in arrays.ID_ARRAYS if name in members), None)
        if ids and "features" in members:
            return StackedNpz(path, ids)
        if ids:
            raise InputError(f"{path} has no `features`; it holds {examples(members)}. Give its array that name.")
        if "features" in members and len(_header_in(archive, "features").shape) > 2:
            raise arrays.without_ids(path)
        if any(name in members for name in (*_ONE_IMAGE_ARRAYS, "arr_0")):
            return FilePerImage.single(path)
    return ArrayPerImage(path)


class StackedNpz:
    """`ids` and `features` [images, ...], read image by image: `numpy.load` would hold all of COCO in memory."""

    def __init__(self, path: Path, ids: str) -> None:
        self.path = path
        with _archive(path) as archive:
            header = _header_in(archive, ids)
            arrays.require_ids(header.shape, header.dtype, path)
            self._names = arrays.names_of(_array_in(archive, ids))
            self._header = _header_in(archive, "features")
        self._layout = arrays.stacked_layout(self._header.shape, self._header.dtype, self._names, path)

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        return ((name, self._layout) for name in self._names)

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        with _archive(self.path) as archive, archive.open("features.npy") as stream:
            for name, values in zip(self._names, self._images(stream), strict=True):
                if name in names:
                    yield ImageFeatures(name, values.reshape(self._layout.regions, self._layout.size))

    def _images(self, stream: IO[bytes]) -> Iterator[np.ndarray]:
        if self._header.column_major:  # every image is spread over the whole array
            yield from npy.read_array(stream, allow_pickle=False)
            return
        _read_header(stream)
        regions, size, dtype, *_ = self._layout
        for _ in self._names:
            yield np.frombuffer(stream.read(regions * size * dtype.itemsize), dtype)


class ArrayPerImage:
    """One .npz whose arrays are named after the images."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        with _archive(self.path) as archive:
            for name in _members(archive):
                header = _header_in(archive, name)
                yield name, arrays.layout_of(header.shape, header.dtype, f"{self.path}: `{name}`")

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        with _archive(self.path) as archive:
            for name in filter(names.__contains__, _members(archive)):
                yield ImageFeatures(name, arrays.as_regions(_array_in(archive, name)))


class FilePerImage:
    """Files named after the images."""

    def __init__(self, path: Path, files: list[tuple[str, Path]]) -> None:
        self.path, self._files = path, files

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        files = files_under(folder, (".npy", ".npz"))
        if not files and (pickles := files_under(folder, (".pth", ".pt", ".pkl", ".pickle"))):
            raise arrays.pickled(pickles[0])
        if not files:
            raise InputError(f"{folder} holds no .npy or .npz file. For a folder of photographs, use --images.")
        return cls(folder, [(file.relative_to(folder).with_suffix("").as_posix(), file) for file in files])

    @classmethod
    def single(cls, file: Path) -> Self:
        return cls(file, [(file.stem, file)])

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        for name, file in self._files:
            with _only_array(file) as (stream, length):
                header = _read_header(stream, length)
            yield name, arrays.layout_of(header.shape, header.dtype, str(file))

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        for name, file in self._files:
            if name in names:
                with _only_array(file) as (stream, _):
                    yield ImageFeatures(name, arrays.as_regions(npy.read_array(stream, allow_pickle=False)))


class _Header(NamedTuple):
    shape: arrays.Shape
    column_major: bool
    dtype: np.dtype


def _read_header(stream: IO[bytes], length: int | None = None) -> _Header:
    """Leaves `stream` at the first value. Given the stream's `length`, finds a cut before any work is spent."""
    major, _ = npy.read_magic(stream)
    header = _Header(*(npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream))
    expected = stream.tell() + math.prod(header.shape) * header.dtype.itemsize
    if length is not None and length < expected and not header.dtype.hasobject:
        raise EOFError(f"an array of shape {header.shape} has {length} of its {expected} bytes")
    return header


@contextmanager
def _archive(path: Path) -> Iterator[ZipFile]:
    with arrays.refusing_damage(path, "an .npz file"), ZipFile(path) as archive:
        yield archive


def _members(archive: ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _header_in(archive: ZipFile, name: str) -> _Header:
    with archive.open(f"{name}.npy") as stream:
        return _read_header(stream, archive.getinfo(f"{name}.npy").file_size)


def _array_in(archive: ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as stream:
        return npy.read_array(stream, allow_pickle=False)


@contextmanager
def _only_array(file: Path) -> Iterator[tuple[IO[bytes], int]]:
    """The features in one image's file, as a stream and its length."""
    with arrays.refusing_damage(file, "a NumPy file"), file.open("rb") as stream:
        if not stream.peek().startswith(ZIP_MAGIC):
            yield stream, file.stat().st_size
            return
        with ZipFile(stream) as archive:
            members = _members(archive)
            known = members if len(members) == 1 else [name for name in _ONE_IMAGE_ARRAYS if name in members]
            if not known:
                raise InputError(f"{file} holds the arrays [{examples(members)}]. Name that of the features `feat`.")
            with archive.open(f"{known[0]}.npy") as member:
                yield member, archive.getinfo(f"{known[0]}.npy").file_size
