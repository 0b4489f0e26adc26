"""Files without a header, whose lines each hold an image and a caption.

Among them are Conceptual Captions (a caption and a URL, either way round) and Oscar's TSV (an id and a JSON list).
"""

import re
from itertools import islice
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files.tabular import MOST_TITLE_LINES, Row, find_table
from nas_altcalc.files.text import numbered_lines
from nas_altcalc.notes import counted, note
from nas_altcalc.tasks.captioning.data.images import CaptionedImage
from nas_altcalc.tasks.captioning.data.names import is_file_name, is_url
from nas_altcalc.tasks.captioning.data.readers.captions.columns import ColumnChoice, Columns, is_image_column
from nas_altcalc.tasks.captioning.data.readers.captions.records import CAPTION_NUMBER
from nas_altcalc.tasks.captioning.data.readers.captions.tables import is_row, is_title, read_rows

_COLUMNS = Columns("image", None, ["caption"])
_ID = re.compile(r"(?=\D*\d)[\w./#-]+")
_LETTER = re.compile(r"[^\W\d]")


def read(text: str, path: Path, choice: ColumnChoice) -> list[CaptionedImage] | None:
    if choice.names_any:
        return None
    rows = find_table(text, path, _header_for, is_row)
    if not rows or not _only_titles_above(rows[0], text):
        rows = _spaced_rows(text, path)
    if not rows or not (header := _header_for(rows[0].cells)):
        return None
    place = header.index("image")
    if not _is_name(rows[0].cells[place]):
        for number, cells in rows:
            if " " in "".join(cells[place : place + 1]):
                raise InputError(f"{path}, line {number}: `{cells[place][:40]}` is no id. Fix or remove the line.")
    if above := [line for number, line in islice(numbered_lines(text), MOST_TITLE_LINES) if number < rows[0].line]:
        note(f"{path} has no known header. Lines left unread above the first caption: {counted(above)}.")
    for _, cells in rows:
        cells[place : place + 1] = [CAPTION_NUMBER.sub("", name) for name in cells[place : place + 1]]
    return read_rows(rows, header, _COLUMNS, path, ColumnChoice())


def _is_name(cell: str) -> bool:
    return is_url(cell) or is_file_name(CAPTION_NUMBER.sub("", cell))


def _header_for(cells: list[str]) -> list[str] | None:
    """The header that a first row would have."""
    if len(cells) < 2:
        return None
    first, second, *others = cells
    if _is_name(first) and second.isdigit() and len(others) == 1:
        return ["image", "caption number", "caption"]
    if _is_name(first) or (_ID.fullmatch(first) and _LETTER.search(second) and not _is_name(second)):
        return None if others else ["image", "caption"]
    is_caption = _LETTER.search(first) and not _ID.fullmatch(first)
    if is_caption and (is_url(second) or (_is_name(second) and " " not in second and not others)):
        return ["caption", "image", *(f"column {number}" for number in range(3, len(cells) + 1))]
    return None


def _only_titles_above(first: Row, text: str) -> bool:
    for line in text.split("\n", first.line - 1)[:-1]:
        cells = re.split(r"[\t,;|]", line.replace('"', ""))
        has_header = len(cells) > 1 and any(map(is_image_column, cells))  # which names no captions
        starts_with_id = _ID.fullmatch(cells[0].strip().partition(" ")[0])
        if has_header or not is_title(line) or (starts_with_id and not _is_name(first.cells[0])):
            return False
    return True


def _spaced_rows(text: str, path: Path) -> list[Row]:
    """Lines of a name or an id, a space and a caption, as in Flickr8k's descriptions.txt and MSVD."""
    rows = []
    for number, line in numbered_lines(text):
        name, *caption = line.split(maxsplit=1)
        name = name.removesuffix(":")
        if _ID.fullmatch(name) or (_is_name(name) and not re.search('[,;|"]', name)):
            rows.append(Row(number, [name, *caption]))
        elif len(rows) > 1:
            raise InputError(
                f"{path}, line {number}: expected an image's name or id, a space and a caption, "
                f"but found {line[:60]!r}. Fix or remove the line."
            )
        elif rows or not (line.startswith("#") or is_image_column(name)):
            return []
    has_more_columns = all(re.match(r"\d+\s|.*\t|[,;|]", cells[-1]) for _, cells in rows)
    return [] if has_more_columns else rows
