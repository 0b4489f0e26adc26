"""One .npz file with `ids` [images] and `features` [images, regions, size]."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from nas_altcalc.data.images import examples, image_key
from nas_altcalc.errors import InputError

_RECIPE = "Write it with numpy.savez(file, ids=names, features=array of [images, regions, size])."


class NpzFeatures:
    """Reads the archive image by image: `numpy.load` would hold all of COCO's features in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._keys = self._read_keys()
        with self._member("features") as stream:
            shape, self._column_major, self.dtype = _read_header(stream)
        if len(shape) not in (2, 3) or 0 in shape or self.dtype.kind not in "fiub":
            raise InputError(f"{path}: `features` is {self.dtype} of shape {shape}. {_RECIPE}")
        if shape[0] != len(self._keys):
            raise InputError(f"{path} has {len(self._keys)} ids but features of {shape[0]} images. {_RECIPE}")
        self.size = shape[-1]
        self._regions = shape[1] if len(shape) == 3 else 1
        self.region_counts: Mapping[str, int] = dict.fromkeys(self._keys, self._regions)

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        with self._member("features") as stream:
            for key, values in zip(self._keys, self._read_images(stream), strict=True):
                yield key, values.reshape(self._regions, self.size)

    def _read_images(self, stream: IO[bytes]) -> Iterator[np.ndarray]:
        if self._column_major:  # every image is spread over the whole array
            yield from npy.read_array(stream, allow_pickle=False)
            return
        _read_header(stream)
        for _ in self._keys:
            yield np.frombuffer(stream.read(self._regions * self.size * self.dtype.itemsize), self.dtype)

    def _read_keys(self) -> list[str]:
        with self._member("ids") as stream:
            shape, _, dtype = _read_header(stream)
            if len(shape) != 1 or dtype.kind not in "iuUS":
                raise InputError(
                    f"{self._path}: `ids` is {dtype} of shape {shape}, not a list of names or whole numbers. "
                    "Save it as numpy.array(ids, dtype=str)."
                )
            stream.seek(0)
            ids = npy.read_array(stream, allow_pickle=False).tolist()
            keys = [image_key(id_.decode() if isinstance(id_, bytes) else id_) for id_ in ids]
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            raise InputError(f"{self._path} repeats ids ({examples(repeated)}). Keep one row for each image.")
        return keys

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with ZipFile(self._path) as archive:
                arrays = [member.removesuffix(".npy") for member in archive.namelist()]
                if f"{name}.npy" not in archive.namelist():
                    raise InputError(f"{self._path} has no `{name}`; it holds [{examples(arrays)}]. {_RECIPE}")
                with archive.open(f"{name}.npy") as stream:
                    yield stream
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {self._path}: {error.strerror}. Check the path.") from error
        except (BadZipFile, EOFError, ValueError, zlib.error) as error:
            raise InputError(f"{self._path} is cut off or not an .npz file ({error}). {_RECIPE}") from error


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is column-major, and the type. Leaves `stream` at the first value."""
    major, _ = npy.read_magic(stream)
    return npy.read_array_header_1_0(stream) if major == 1 else npy.read_array_header_2_0(stream)
