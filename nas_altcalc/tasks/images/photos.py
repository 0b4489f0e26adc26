"""Reading photographs, and extracting their features so that an interruption loses one batch at most.

Pillow and transformers are optional packages, and are imported only when a photograph is read.
"""

import hashlib
import math
import struct
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from nas_altcalc.files import files_under
from nas_altcalc.files.text import read_error
from nas_altcalc.files.writing import claiming, replacing, write_text
from nas_altcalc.messages import InputError, Progress
from nas_altcalc.tasks.images.features import FeatureLayout, FeatureSource, ImageFeatures, grid_boxes
from nas_altcalc.tasks.images.names import PHOTO_SUFFIXES

if TYPE_CHECKING:
    from PIL.Image import Image

    from nas_altcalc.tasks.images.photo_encoder import PhotoEncoder

_BATCH_SIZE = 16
_MAX_FAILURES_SHOWN = 10
_SIGNATURE_TOLERANCE = 0.03  # relative; devices differ by far less, and other weights by about 1


class EncoderSettings(BaseModel):
    """How photographs became features. It is stored, so that a new photograph can be treated the same."""

    model_config = ConfigDict(frozen=True)

    name: str  # on the Hugging Face hub, or an absolute folder
    image_size: PositiveInt  # the whole photograph is resized to a square of this side, bicubically
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    summary: bool  # whether the first region stands for the whole photograph
    grid: NonNegativeInt  # the other regions are the cells of a grid of this side, row by row
    signature: tuple[float, ...] = ()  # some features of a fixed test pattern, which identify the weights

    @property
    def regions(self) -> int:
        return int(self.summary) + self.grid**2

    @property
    def boxes(self) -> np.ndarray:
        return grid_boxes(self.grid, self.summary)

    def gives_same_features_as(self, other: Self) -> bool:
        """Compare settings and weights, but not names, since an encoder's folder may move."""
        ignored = {"name", "signature"}
        return (
            self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)
            and len(self.signature) == len(other.signature)
            and math.dist(self.signature, other.signature) <= _SIGNATURE_TOLERANCE * math.hypot(*self.signature)
        )


def require_packages(*modules: str) -> None:
    missing = ["Pillow" if module == "PIL" else module for module in modules if find_spec(module) is None]
    if missing:
        raise InputError(f"Photographs need {' and '.join(missing)}. Run: pip install pillow transformers")


def photos_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give the folder that holds the photographs.")
    photos = files_under(folder, PHOTO_SUFFIXES)
    if not photos:
        raise InputError(f"{folder} holds no photographs ({', '.join(PHOTO_SUFFIXES)}). Check the path.")
    return photos


def open_photo(path: Path) -> "Image":
    """Return a photograph as a viewer shows it: upright, in RGB, and on white."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            photo = ImageOps.exif_transpose(stored)
            if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                photo = Image.fromarray((np.asarray(photo).clip(0, 0xFFFF) >> 8).astype(np.uint8))
            if photo.has_transparency_data:
                photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
            return photo.convert("RGB")
    except (OSError, ValueError, TypeError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the photograph {path} ({cause}). Replace or remove it.") from error


def square_pixels(path: Path, side: int) -> np.ndarray:
    """Return uint8 [side, side, 3]. Nothing is cropped, because captions also describe what is at the edges."""
    from PIL import Image

    return np.asarray(open_photo(path).resize((side, side), Image.Resampling.BICUBIC))


def encode_photos(encoder: "PhotoEncoder", photos: Sequence[Path]) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield each photograph's [regions, size]. Those that cannot be read are named together, after the others."""
    failures: list[str] = []
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(photos), _BATCH_SIZE):
            batch = photos[start : start + _BATCH_SIZE]
            futures = [pool.submit(square_pixels, photo, encoder.settings.image_size) for photo in batch]
            pixels = {}
            for photo, future in zip(batch, futures, strict=True):
                try:
                    pixels[photo] = future.result()
                except InputError as error:
                    failures.append(str(error))
            if pixels:
                yield from zip(pixels, encoder.encode(np.stack(list(pixels.values()))), strict=True)
    if len(failures) > _MAX_FAILURES_SHOWN:
        failures[_MAX_FAILURES_SHOWN:] = [f"{len(failures) - _MAX_FAILURES_SHOWN} more cannot be read."]
    if failures:
        raise InputError("\n".join(failures))


def photo_features(
    folder: Path, photos: Sequence[Path], encoder: "PhotoEncoder", cache: Path, progress: Progress
) -> FeatureSource:
    """Return a source that encodes photographs when they are first read, and keeps their features in `cache`."""
    photo_named = {photo.relative_to(folder).as_posix(): photo for photo in photos}

    def read(names: Collection[str]) -> Iterator[ImageFeatures]:
        wanted = {name: photo for name, photo in photo_named.items() if name in names}
        with claiming(cache, "extraction"):
            _clear_if_stale(cache, encoder.settings)
            entries = {photo: _cache_entry(cache, photo) for photo in wanted.values()}
            pending = {entry: photo for photo, entry in entries.items() if not entry.exists()}
            done = len(entries) - len(pending)
            progress("Encoding photographs", done, len(entries))
            for photo, values in encode_photos(encoder, list(pending.values())):
                with replacing(entries[photo]) as temporary, temporary.open("wb") as file:
                    np.save(file, values)
                done += 1
                progress("Encoding photographs", done, len(entries))
            for name, photo in wanted.items():
                yield ImageFeatures(name, np.load(entries[photo]))

    layout = FeatureLayout(encoder.settings.regions, encoder.size, np.dtype(np.float16))
    return FeatureSource(folder, [(name, layout) for name in photo_named], read)


def _cache_entry(cache: Path, photo: Path) -> Path:
    """Name the entry by content, so that an edited photograph is encoded again and copies get the same features."""
    try:
        return cache / f"{hashlib.sha256(photo.read_bytes()).hexdigest()[:32]}.npy"
    except OSError as error:
        raise read_error(photo, error) from error


def _clear_if_stale(cache: Path, settings: EncoderSettings) -> None:
    record = cache / "recipe.json"
    if record.exists() and settings.gives_same_features_as(EncoderSettings.model_validate_json(record.read_bytes())):
        return
    for entry in cache.glob("*.npy"):
        entry.unlink()
    write_text(record, settings.model_dump_json())
