"""A photograph as a viewer shows it: upright, in RGB."""

import struct
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_altcalc.messages import InputError

if TYPE_CHECKING:
    from PIL.Image import Image


def open_photo(path: Path) -> "Image":
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            return _to_rgb(ImageOps.exif_transpose(stored))
    except (OSError, ValueError, TypeError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the photograph {path} ({cause}). Replace or remove it.") from error


def square_pixels(path: Path, side: int) -> np.ndarray:
    """uint8 [side, side, 3]. Nothing is cropped, because captions also tell of what stands at the edges."""
    from PIL import Image

    return np.asarray(open_photo(path).resize((side, side), Image.Resampling.BICUBIC))


def _to_rgb(photo: "Image") -> "Image":
    from PIL import Image

    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        photo = Image.fromarray((np.asarray(photo).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")
