"""Files and folders of image features, recognised by their content: NumPy, HDF5, bottom-up-attention and Oscar."""

import codecs
import json
import math
import re
import struct
import zlib
from base64 import b64decode
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile

import h5py
import numpy as np
from numpy.lib import format as npy

from nas_altcalc.files import files_under
from nas_altcalc.files.hdf5 import require_sound_strings
from nas_altcalc.files.text import read_error
from nas_altcalc.messages import InputError, first_few
from nas_altcalc.tasks.images.features import FeatureLayout, FeatureSource, ImageFeatures
from nas_altcalc.tasks.images.names import plain_id

_ZIP_MAGIC = b"PK"
_ID_ARRAYS = ("ids", "image_ids")
_ONE_IMAGE_ARRAYS = ("feat", "z", "features")  # `feat` and `z` are ImageCaptioning.pytorch's names
_FLOAT = np.dtype("<f4")
_TSV_BUFFER = 1 << 20  # a row is about this long

# All that zipfile, numpy and h5py raise on damaged bytes.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, KeyError, RuntimeError, OverflowError, MemoryError),
    *(BadZipFile, LZMAError, zlib.error, struct.error, SyntaxError, TokenError),
)


def open_features(path: Path) -> FeatureSource:
    if path.is_dir():
        return _open_folder(path)
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError as error:
        raise read_error(path, error) from error
    if start.startswith(_ZIP_MAGIC):
        return _open_npz(path)
    if start.startswith(npy.MAGIC_PREFIX):
        return _file_per_image(path, [(path.stem, path)])
    with _refusing_damage(path, "an HDF5 file"):
        if h5py.is_hdf5(path):
            return _open_hdf5(path)
    if re.match(rb"\x80[\x02-\x05]", start):
        raise _pickle_error(path)
    if start.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed. Unpack it: features are read in place, image by image.")
    if re.match(rb"\s*[^\t\n]+\t\"?[\[{]", start):
        return _oscar_tsv(path)
    if re.match(rb"\s*(image_id\t|[^\t\n]+(\t\d+){3}\t)", start.removeprefix(codecs.BOM_UTF8)):
        return _bottom_up_tsv(path)
    raise InputError(
        f"{path} is in no known feature format. Give an .npz, an HDF5 file, a TSV of bottom-up-attention or Oscar, "
        "or a folder with one .npy or .npz file for each image."
    )


@contextmanager
def _refusing_damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is cut off or not {kind} ({error!s:.200}). Copy or write it again.") from error


def _layout(shape: tuple[int, ...], dtype: np.dtype, label: str) -> FeatureLayout:
    """One image's array is [size], [regions, size] or a grid [height, width, size]."""
    if not 1 <= len(shape) <= 4 or min(shape) < 1 or dtype.kind not in "fiub":
        raise InputError(f"{label} is {dtype} of shape {shape} for an image. Store numbers, as [regions, size].")
    return FeatureLayout(math.prod(shape[:-1]), shape[-1], dtype, stored_shape=shape)


def _image_features(name: str, values: np.ndarray) -> ImageFeatures:
    return ImageFeatures(name, values.reshape(-1, values.shape[-1]))


def _stacked_layouts(
    ids: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, path: Path
) -> list[tuple[str, FeatureLayout]]:
    """Return the name and layout of every image in one array [images, ...]."""
    layout = _layout(shape[1:], dtype, f"{path}: `features`")
    if shape[0] != len(ids):
        raise InputError(f"{path} has {len(ids)} ids but features of {shape[0]} images. Give one id for each.")
    return [(str(plain_id(id_.decode() if isinstance(id_, bytes) else id_)), layout) for id_ in ids.tolist()]


def _require_ids(shape: tuple[int, ...], dtype: np.dtype, path: Path) -> None:
    if len(shape) != 1 or dtype.kind not in "iufUS":
        raise InputError(
            f"{path}: `ids` is {dtype} of shape {shape}, not a list of names or whole numbers. "
            "Save it as numpy.array(ids, dtype=str)."
        )


def _no_ids_error(path: Path) -> InputError:
    return InputError(f"{path} has no `ids` beside its `features`. Add the images' names or ids, in the same order.")


def _pickle_error(path: Path) -> InputError:
    return InputError(
        f"{path} was saved by torch.save or pickle, and is not read because loading it can run code. If you trust it, "
        "load it yourself, and store its arrays with numpy.savez(FILE, ids=ids, features=features) or one .npy each."
    )


# NumPy's files: one .npz for all images, or an .npy or .npz for each.


class _Header(NamedTuple):
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype


def _read_header(stream: IO[bytes], length: int | None = None) -> _Header:
    """Leave `stream` at the first value. Given the stream's `length`, find a cut before any work is spent."""
    major, _ = npy.read_magic(stream)
    read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    header = _Header(*read(stream))
    expected = stream.tell() + math.prod(header.shape) * header.dtype.itemsize
    if length is not None and length < expected and not header.dtype.hasobject:
        raise EOFError(f"an array of shape {header.shape} has {length} of its {expected} bytes")
    return header


@contextmanager
def _archive(path: Path) -> Iterator[ZipFile]:
    with _refusing_damage(path, "an .npz file"), ZipFile(path) as archive:
        yield archive


def _array_names(archive: ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _header_in(archive: ZipFile, name: str) -> _Header:
    with archive.open(f"{name}.npy") as stream:
        return _read_header(stream, archive.getinfo(f"{name}.npy").file_size)


def _array_in(archive: ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as stream:
        return npy.read_array(stream, allow_pickle=False)


def _open_npz(path: Path) -> FeatureSource:
    with _archive(path) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise _pickle_error(path)
        arrays = _array_names(archive)
        if not arrays:
            raise InputError(f"{path} is an archive without NumPy arrays ({first_few(archive.namelist())}). Unpack it.")
        ids = next((name for name in _ID_ARRAYS if name in arrays), None)
        if ids and "features" in arrays:
            return _stacked_npz(path, archive, ids)
        if ids:
            raise InputError(f"{path} has no `features`; it holds {first_few(arrays)}. Give its array that name.")
        if "features" in arrays and len(_header_in(archive, "features").shape) > 2:
            raise _no_ids_error(path)
    if any(name in arrays for name in (*_ONE_IMAGE_ARRAYS, "arr_0")):
        return _file_per_image(path, [(path.stem, path)])
    return _array_per_image(path, arrays)


def _stacked_npz(path: Path, archive: ZipFile, ids: str) -> FeatureSource:
    """Read `features` [images, ...] image by image, where `numpy.load` would hold all of COCO in memory."""
    ids_header = _header_in(archive, ids)
    _require_ids(ids_header.shape, ids_header.dtype, path)
    shape, column_major, dtype = _header_in(archive, "features")
    layouts = _stacked_layouts(_array_in(archive, ids), shape, dtype, path)

    def arrays_in(stream: IO[bytes]) -> Iterator[np.ndarray]:
        if column_major:  # every image is spread over the whole array
            yield from npy.read_array(stream, allow_pickle=False)
            return
        _read_header(stream)
        for _ in layouts:
            yield np.frombuffer(stream.read(math.prod(shape[1:]) * dtype.itemsize), dtype)

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        with _archive(path) as archive, archive.open("features.npy") as stream:
            for (name, layout), values in zip(layouts, arrays_in(stream), strict=True):
                if name in names:
                    yield ImageFeatures(name, values.reshape(layout.regions, layout.size))

    return FeatureSource(path, layouts, read)


def _array_per_image(path: Path, arrays: list[str]) -> FeatureSource:
    def layouts() -> Iterator[tuple[str, FeatureLayout]]:
        with _archive(path) as archive:
            for name in arrays:
                header = _header_in(archive, name)
                yield name, _layout(header.shape, header.dtype, f"{path}: `{name}`")

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        with _archive(path) as archive:
            for name in arrays:
                if name in names:
                    yield _image_features(name, _array_in(archive, name))

    return FeatureSource(path, layouts(), read)


def _open_folder(folder: Path) -> FeatureSource:
    files = files_under(folder, (".npy", ".npz"))
    if not files:
        pickles = files_under(folder, (".pth", ".pt", ".pkl", ".pickle"))
        if pickles:
            raise _pickle_error(pickles[0])
        raise InputError(f"{folder} holds no .npy or .npz file. For a folder of photographs, use --images.")
    return _file_per_image(folder, [(file.relative_to(folder).with_suffix("").as_posix(), file) for file in files])


def _file_per_image(path: Path, files: list[tuple[str, Path]]) -> FeatureSource:
    def layouts() -> Iterator[tuple[str, FeatureLayout]]:
        for name, file in files:
            with _only_array(file) as (stream, length):
                header = _read_header(stream, length)
            yield name, _layout(header.shape, header.dtype, str(file))

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        for name, file in files:
            if name in names:
                with _only_array(file) as (stream, _):
                    yield _image_features(name, npy.read_array(stream, allow_pickle=False))

    return FeatureSource(path, layouts(), read)


@contextmanager
def _only_array(file: Path) -> Iterator[tuple[IO[bytes], int]]:
    """Open the features in one image's file, as a stream and its length."""
    with _refusing_damage(file, "a NumPy file"), file.open("rb") as stream:
        if not stream.peek().startswith(_ZIP_MAGIC):
            yield stream, file.stat().st_size
            return
        with ZipFile(stream) as archive:
            arrays = _array_names(archive)
            known = arrays if len(arrays) == 1 else [name for name in _ONE_IMAGE_ARRAYS if name in arrays]
            if not known:
                raise InputError(f"{file} holds the arrays [{first_few(arrays)}]. Name that of the features `feat`.")
            with archive.open(f"{known[0]}.npy") as member:
                yield member, archive.getinfo(f"{known[0]}.npy").file_size


# HDF5 files: `ids` and `features`, or a dataset for each image.


@contextmanager
def _hdf5(path: Path) -> Iterator[h5py.File]:
    with _refusing_damage(path, "an HDF5 file"), h5py.File(path, "r", locking=False) as file:
        yield file


def _open_hdf5(path: Path) -> FeatureSource:
    with _hdf5(path) as file:
        if not isinstance(file.get("features"), h5py.Dataset):
            return _dataset_per_image(path, file)
        for ids in _ID_ARRAYS:
            if isinstance(file.get(ids), h5py.Dataset):
                return _stacked_hdf5(path, file, ids)
    raise _no_ids_error(path)


def _stacked_hdf5(path: Path, file: h5py.File, ids: str) -> FeatureSource:
    if file[ids].ndim != 1 or not h5py.check_string_dtype(file[ids].dtype):
        _require_ids(file[ids].shape or (), file[ids].dtype, path)
    if file[ids].dtype.hasobject:
        require_sound_strings(path, ids)
    layouts = _stacked_layouts(file[ids][:], file["features"].shape or (), file["features"].dtype, path)

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        with _hdf5(path) as file:
            features = file["features"]
            for row, (name, _) in enumerate(layouts):
                if name in names:
                    yield _image_features(name, features[row])

    return FeatureSource(path, layouts, read)


def _dataset_per_image(path: Path, file: h5py.File) -> FeatureSource:
    """The datasets are `42`, as in ImageCaptioning.pytorch, `42_features`, as in Meshed-Memory, or `42/features`."""
    keys = [str(key) for key in file]
    entries = {key.removesuffix("_features"): key for key in keys if key.endswith("_features")}
    if not entries:
        entries = {key: f"{key}/features" if isinstance(file[key], h5py.Group) else key for key in keys}

    def layouts() -> Iterator[tuple[str, FeatureLayout]]:
        with _hdf5(path) as file:
            for name, entry in entries.items():
                stored = file.get(entry)
                if not isinstance(stored, h5py.Dataset):
                    raise InputError(
                        f"{path} has no dataset `{entry}`. Store `ids` and `features`, or one dataset per image."
                    )
                yield name, _layout(stored.shape or (), stored.dtype, f"{path}: `{entry}`")

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        with _hdf5(path) as file:
            for name, entry in entries.items():
                if name in names:
                    yield _image_features(name, file[entry][:])

    return FeatureSource(path, layouts(), read)


# The TSV files of bottom-up-attention (Anderson et al. 2018), which run to tens of gigabytes.


class _BottomUpRow(NamedTuple):
    name: str
    width: int
    height: int
    regions: int
    boxes: bytes  # float32, in base64
    features: bytes  # likewise


def _bottom_up_tsv(path: Path) -> FeatureSource:
    locations: dict[str, tuple[int, int]] = {}  # each image's line number and byte offset

    def layouts() -> Iterator[tuple[str, FeatureLayout]]:
        """Check every row's lengths without decoding it."""
        offset, first_size = 0, None
        with path.open("rb", buffering=_TSV_BUFFER) as file:
            for number, line in enumerate(file, start=1):
                if not line.isspace() and not line.removeprefix(codecs.BOM_UTF8).startswith(b"image_id\t"):
                    row = _parse_row(line, path, number)
                    size, rest = divmod(_decoded_length(row.features), row.regions * _FLOAT.itemsize)
                    first_size = first_size or size
                    if rest or size < 1:
                        raise _bad_row(path, number, f"the features of {row.name} do not fill {row.regions} regions")
                    if size != first_size:
                        raise _bad_row(path, number, f"the features of {row.name} are {size} wide, not {first_size}")
                    locations[row.name] = number, offset
                    yield row.name, FeatureLayout(row.regions, size, _FLOAT, has_boxes=True)
                offset += len(line)

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        with path.open("rb", buffering=_TSV_BUFFER) as file:
            for name, (number, offset) in locations.items():
                if name in names:
                    file.seek(offset)
                    yield _decode_row(_parse_row(file.readline(), path, number), path, number)

    return FeatureSource(path, layouts(), read)


def _parse_row(line: bytes, path: Path, number: int) -> _BottomUpRow:
    cells = line.removeprefix(codecs.BOM_UTF8).rstrip().split(b"\t")
    if len(cells) < len(_BottomUpRow._fields):  # forks of the extractor add further columns
        raise _bad_row(path, number, f"it has {len(cells)} of the 6 columns")
    if not all(re.fullmatch(rb"[1-9]\d{0,8}", cell) for cell in cells[1:4]):
        raise _bad_row(path, number, "image_w, image_h and num_boxes are not all positive whole numbers")
    name = cells[0].decode(errors="replace").strip()
    width, height, regions = map(int, cells[1:4])
    # Run under Python 3, the extractor writes b'...' around the base64.
    boxes, features = (cell[2:-1] if cell.startswith(b"b'") else cell for cell in cells[4:6])
    if _decoded_length(boxes) != regions * 4 * _FLOAT.itemsize:
        raise _bad_row(path, number, f"image {name} does not have the {regions} boxes that it announces")
    return _BottomUpRow(name, width, height, regions, boxes, features)


def _decode_row(row: _BottomUpRow, path: Path, number: int) -> ImageFeatures:
    try:
        boxes = _decode_floats(row.boxes).reshape(row.regions, -1)
        values = _decode_floats(row.features).reshape(row.regions, -1)
    except ValueError:
        raise _bad_row(path, number, f"the arrays of image {row.name} are not valid base64") from None
    if not np.isfinite(boxes).all():
        raise _bad_row(path, number, f"the boxes of image {row.name} hold NaN or infinity")
    return ImageFeatures(row.name, values, boxes / np.array([row.width, row.height] * 2, _FLOAT))


def _bad_row(path: Path, number: int, cause: str) -> InputError:
    return InputError(
        f"{path}, line {number}: {cause}. The row is cut off or damaged. Remove it, or copy the file again."
    )


def _decoded_length(base64: bytes) -> int:
    """Return the number of bytes that are encoded, or -1 for a length that base64 cannot have."""
    return -1 if len(base64) % 4 else len(base64) // 4 * 3 - base64[-2:].count(b"=")


def _decode_floats(base64: bytes | str) -> np.ndarray:
    return np.frombuffer(b64decode(base64, validate=True), _FLOAT)


# The TSV files of Oscar and VinVL: an id, a tab and JSON.


def _oscar_tsv(path: Path) -> FeatureSource:
    def read(names: Collection[str] | None) -> Iterator[ImageFeatures]:
        with path.open(encoding="utf-8-sig", errors="replace", buffering=_TSV_BUFFER) as file:
            for number, line in enumerate(file, start=1):
                name, _, cell = (part.strip() for part in line.partition("\t"))
                if name and (names is None or name in names):
                    try:
                        values = _decode_oscar(cell)
                    except (ValueError, KeyError, TypeError, OverflowError) as error:
                        raise InputError(
                            f"{path}, line {number}: expected an id, a tab and JSON with `num_boxes` and "
                            f"`features`, as in Oscar's feature.tsv ({error!r:.80}). "
                            "Give that file, or copy it again if it is cut off."
                        ) from None
                    yield ImageFeatures(name, values)

    layouts = ((name, FeatureLayout(len(values), values.shape[1], _FLOAT)) for name, values, _ in read(None))
    return FeatureSource(path, layouts, read)


def _decode_oscar(cell: str) -> np.ndarray:
    """The JSON has `num_boxes` and `features`, or is a list with a `feature` for each region."""
    if cell.startswith('"'):  # as a CSV writer quotes it
        cell = cell[1:-1].replace('""', '"')
    content = json.loads(cell)
    if "features" in content:
        values = _decode_floats(content["features"]).reshape(content["num_boxes"], -1)
    else:
        regions = content["objects"] if isinstance(content, dict) else content
        values = np.stack([_decode_floats(region["feature"]) for region in regions])
    if not values.size:
        raise ValueError("no features")
    return values
