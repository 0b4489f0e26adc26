"""The features of a folder of photographs, extracted so that an interruption loses one batch at most."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_altcalc.files import claiming, replacing, write_text
from nas_altcalc.files.paths import files_under
from nas_altcalc.files.text import unreadable
from nas_altcalc.messages import InputError, Progress
from nas_altcalc.tasks.captioning.data.features import FeatureShape, ImageFeatures
from nas_altcalc.tasks.captioning.data.names import PHOTO_SUFFIXES
from nas_altcalc.tasks.captioning.data.photos.pixels import square_pixels
from nas_altcalc.tasks.captioning.data.photos.recipe import Recipe

if TYPE_CHECKING:
    from nas_altcalc.tasks.captioning.data.photos.encoder import PhotoEncoder

DEFAULT_ENCODER = "facebook/dinov2-small"
_BATCH = 16
_MOST_NAMED = 10


def photos_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give the folder that holds the photographs.")
    if photos := files_under(folder, PHOTO_SUFFIXES):
        return photos
    raise InputError(f"{folder} holds no photographs ({', '.join(PHOTO_SUFFIXES)}). Check the path.")


def encode_photos(encoder: "PhotoEncoder", photos: Sequence[Path]) -> Iterator[tuple[Path, np.ndarray]]:
    """Each photograph's [regions, size]. Those that cannot be read are named together, after the others."""
    failures: list[str] = []
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(photos), _BATCH):
            batch = photos[start : start + _BATCH]
            loads = [pool.submit(square_pixels, photo, encoder.recipe.image_size) for photo in batch]
            pixels = []
            for photo, load in zip(batch, loads, strict=True):
                try:
                    pixels.append((photo, load.result()))
                except InputError as error:
                    failures.append(str(error))
            if pixels:
                readable, arrays = zip(*pixels, strict=True)
                yield from zip(readable, encoder.encode(np.stack(arrays)), strict=True)
    if failures:
        more = len(failures) - _MOST_NAMED
        raise InputError("\n".join(failures[:_MOST_NAMED] + [f"{more} more cannot be read."] * (more > 0)))


class PhotoFolder:
    """A source of features, which are kept in `cache` as they are made."""

    def __init__(
        self, path: Path, photos: Sequence[Path], encoder: "PhotoEncoder", cache: Path, progress: Progress
    ) -> None:
        self.path, self._encoder, self._cache, self._progress = path, encoder, cache, progress
        self._photos = {photo.relative_to(path).as_posix(): photo for photo in photos}

    def index(self) -> Iterator[tuple[str, FeatureShape]]:
        layout = FeatureShape(self._encoder.recipe.regions, self._encoder.size, np.dtype(np.float16))
        return ((name, layout) for name in self._photos)

    def read(self, names: Collection[str]) -> Iterator[ImageFeatures]:
        photos = {name: photo for name, photo in self._photos.items() if name in names}
        with claiming(self._cache, "extraction"):
            self._forget_other_encoders()
            entries = {photo: self._entry(photo) for photo in photos.values()}
            pending = list({entry: photo for photo, entry in entries.items() if not entry.exists()}.values())
            done = len(entries) - len(pending)
            self._progress("Encoding photographs", done, len(entries))
            for photo, values in encode_photos(self._encoder, pending):
                with replacing(entries[photo]) as temporary, temporary.open("wb") as file:
                    np.save(file, values)
                done += 1
                self._progress("Encoding photographs", done, len(entries))
            for name, photo in photos.items():
                yield ImageFeatures(name, np.load(entries[photo]))

    def _entry(self, photo: Path) -> Path:
        """Named by its content: an edited photograph is encoded again, and copies get the very same features."""
        try:
            return self._cache / f"{hashlib.sha256(photo.read_bytes()).hexdigest()[:32]}.npy"
        except OSError as error:
            raise unreadable(photo, error) from error

    def _forget_other_encoders(self) -> None:
        record, recipe = self._cache / "recipe.json", self._encoder.recipe
        if not record.exists() or not recipe.gives_same_features_as(Recipe.model_validate_json(record.read_bytes())):
            for entry in self._cache.glob("*.npy"):
                entry.unlink()
            write_text(record, recipe.model_dump_json())
