"""The token file of Flickr8k and Flickr30k: lines of `photo.jpg#0`, a tab and a caption.

Its translations add a language, as in `photo.jpg#zhc#0`.
"""

import re
from itertools import dropwhile, islice
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files.cells import is_marked_missing
from nas_altcalc.files.tabular import MOST_TITLE_LINES
from nas_altcalc.files.text import numbered_lines
from nas_altcalc.notes import note
from nas_altcalc.tasks.captioning.data.images import Caption, CaptionedImage
from nas_altcalc.tasks.captioning.data.readers.captions.columns import ColumnChoice
from nas_altcalc.tasks.captioning.data.readers.captions.tables import is_title

_LINE = re.compile(r"(?P<name>[^\t]+?)(?P<language>#[A-Za-z_-]{1,8})?#\d+(?:\s+(?P<caption>.*))?")
_SURE_START = re.compile(r'[^\t"]+#\d+\t(?!https?://)|[^\s,;|"]+#\d+(\s|$)')  # unlike `a.jpg,Player #8 runs`


def read(text: str, path: Path, choice: ColumnChoice) -> list[CaptionedImage] | None:
    lines = list(numbered_lines(text))
    if not any(_SURE_START.match(line) for _, line in islice(lines, MOST_TITLE_LINES)):
        return None
    rows = list(dropwhile(lambda entry: is_title(entry[1]) and not _SURE_START.match(entry[1]), lines))
    if len(rows) > 1 and all(len(re.split("\t+", line)) > 2 for _, line in rows):
        raise InputError(f"{path} has a further column after the captions. Remove it.")
    images: dict[str, CaptionedImage] = {}
    languages = set()
    for number, line in rows:
        if not (match := _LINE.fullmatch(line)):
            raise InputError(
                f"{path}, line {number}: expected `photo.jpg#0`, a tab and a caption, "
                f"but found {line[:60]!r}. Fix or remove the line."
            )
        name, caption = match["name"], "" if is_marked_missing(match["caption"]) else match["caption"] or ""
        images.setdefault(name, CaptionedImage(name)).captions.append(Caption(caption))
        languages.add(match["language"] or "no tag")
    if len(languages) > 1:
        raise InputError(
            f"{path} mixes captions tagged {' and '.join(sorted(languages))}, which a model would learn as one "
            "language. Keep the lines of one tag, or give all the same tag."
        )
    if choice.names_any:
        note(f"{path} has no columns, so --image-column and --caption-column do not apply to it.")
    return list(images.values())
