"""Users' files, recognised by content. Each format has a module of its own."""

from pathlib import Path

from nas_altcalc.data.images import CaptionedImage, FeatureSource
from nas_altcalc.data.readers import flickr, karpathy
from nas_altcalc.data.readers.npz import NpzFeatures
from nas_altcalc.data.readers.text import read_text
from nas_altcalc.errors import InputError

# Each offers DESCRIPTION, `recognises(text)` and `read(text, path)`.
_CAPTION_FORMATS = (karpathy, flickr)


def read_captions(path: Path) -> list[CaptionedImage]:
    text = read_text(path)
    for caption_format in _CAPTION_FORMATS:
        if caption_format.recognises(text):
            return caption_format.read(text, path)
    known = " or ".join(caption_format.DESCRIPTION for caption_format in _CAPTION_FORMATS)
    raise InputError(f"{path} is in no known caption format. Give {known}.")


def open_features(path: Path) -> FeatureSource:
    return NpzFeatures(path)
