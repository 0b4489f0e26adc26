"""The token file of Flickr8k and Flickr30k."""

import re
from pathlib import Path

from nas_altcalc.data.images import Caption, CaptionedImage
from nas_altcalc.data.readers.text import numbered_lines
from nas_altcalc.data.words import split_words
from nas_altcalc.errors import InputError

DESCRIPTION = "a Flickr token file (lines of `photo.jpg#0`, a tab and a caption)"
_LINE = re.compile(r"(?P<name>[^\t]+?)#\d+(?:\s+(?P<caption>.*))?")


def recognises(text: str) -> bool:
    _, first_line = next(numbered_lines(text), (0, ""))
    return _LINE.fullmatch(first_line) is not None


def read(text: str, path: Path) -> list[CaptionedImage]:
    images: dict[str, CaptionedImage] = {}
    for number, line in numbered_lines(text):
        if not (match := _LINE.fullmatch(line)):
            raise InputError(
                f"{path}, line {number}: expected `photo.jpg#0`, a tab and a caption, "
                f"but found {line[:60]!r}. Mend or remove the line."
            )
        name, caption = match["name"], match["caption"] or ""
        images.setdefault(name, CaptionedImage(name)).captions.append(Caption(caption, split_words(caption)))
    return list(images.values())
