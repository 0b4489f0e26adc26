"""What the readers of stored arrays share."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.data.features import FeatureShape
from nas_altcalc.tasks.captioning.data.names import plain_id

Shape = tuple[int, ...]
ID_ARRAYS = ("ids", "image_ids")

# All that zipfile, numpy and h5py raise on damaged bytes.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, KeyError, RuntimeError, OverflowError, MemoryError),
    *(BadZipFile, LZMAError, zlib.error, struct.error, SyntaxError, TokenError),
)


@contextmanager
def refusing_damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is cut off or not {kind} ({error!s:.200}). Copy or write it again.") from error


def layout_of(shape: Shape, dtype: np.dtype, what: str) -> FeatureShape:
    """One image's array is [size], [regions, size] or a grid [height, width, size]."""
    if not 1 <= len(shape) <= 4 or min(shape) < 1 or dtype.kind not in "fiub":
        raise InputError(f"{what} is {dtype} of shape {shape} for an image. Store numbers, as [regions, size].")
    return FeatureShape(math.prod(shape[:-1]), shape[-1], dtype, stored=shape)


def stacked_layout(shape: Shape, dtype: np.dtype, names: list[str], path: Path) -> FeatureShape:
    """The layout of every image in one array of [images, ...]."""
    layout = layout_of(shape[1:], dtype, f"{path}: `features`")
    if shape[0] != len(names):
        raise InputError(f"{path} has {len(names)} ids but features of {shape[0]} images. Give one id for each.")
    return layout


def require_ids(shape: Shape, dtype: np.dtype, path: Path) -> None:
    if len(shape) != 1 or dtype.kind not in "iufUS":
        raise InputError(
            f"{path}: `ids` is {dtype} of shape {shape}, not a list of names or whole numbers. "
            "Save it as numpy.array(ids, dtype=str)."
        )


def names_of(ids: np.ndarray) -> list[str]:
    return [str(plain_id(id_.decode() if isinstance(id_, bytes) else id_)) for id_ in ids.tolist()]


def without_ids(path: Path) -> InputError:
    return InputError(f"{path} has no `ids` beside its `features`. Add the images' names or ids, in the same order.")


def pickled(what: object) -> InputError:
    return InputError(
        f"{what} was saved by torch.save or pickle, and is not read because loading it can run code. If you trust it, "
        "load it yourself, and store its arrays with numpy.savez(FILE, ids=ids, features=features) or one .npy each."
    )


def as_regions(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, values.shape[-1])
