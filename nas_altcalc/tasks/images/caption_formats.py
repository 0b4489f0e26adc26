"""The published layouts of captions, each turned into plain records."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from nas_altcalc.files.reading import (
    MAX_TITLE_LINES,
    SAMPLE_LINES,
    SEPARATORS,
    cells_of,
    find_table,
    is_list_of_objects,
    note_titles,
)
from nas_altcalc.files.records import Records, Row
from nas_altcalc.files.text import numbered_lines
from nas_altcalc.messages import InputError, note
from nas_altcalc.tasks.images.caption_fields import ColumnChoice, is_image_column, usual_caption_fields
from nas_altcalc.tasks.images.names import is_file_name, is_url, plain_id

CAPTION_NUMBER = re.compile(r"(#[A-Za-z_-]{1,8})?#\d+$")  # of `photo.jpg#0`, or with a language, `photo.jpg#enc#0`
_TOKEN_START = re.compile(r'[^\t"]+#\d+\t(?!https?://)|[^\s,;|"]+#\d+(\s|$)')  # unlike `a.jpg,Player #8 runs`
_TOKEN_LINE = re.compile(r"([^\t]+?#\d+)(?:\s+(.*))?")
_SPACED_LINE = re.compile(r'((?=[^\s\d]*\d)[\w./#-]+|https?://[^\s,;|"]+|[^\s,;|"]+\.\w{3,4}):?(?:\s+(.*))?')
_TWO_CELLS = re.compile(r'.*\t|(?a:"?[\w./#-]+"?[,;|]\S)|.*[,;|]\d+$')
_ID = re.compile(r"(?=\D*\d)[\w./#-]+")
_LETTER = re.compile(r"[^\W\d]")


def benchmark_records(content: Mapping[str, Any], label: str, choice: ColumnChoice) -> tuple[Records, str] | None:
    """Return Karpathy's, COCO's or MSR-VTT's JSON as a record for each image, and the field that holds its id.

    Each record has a `filename`, and its captions in a list. Any other JSON gives None.
    """
    images = content.get("images")
    first = images[0] if images and is_list_of_objects(images) else {}
    if "videos" in content and "sentences" in content:
        return _joined(content, "videos", "video_id", "sentences", "video_id", label), "video_id"
    annotations = content.get("annotations")
    if annotations and is_list_of_objects(annotations) and (first or "image_id" in annotations[0]):
        return _joined({"images": [], **content}, "images", "id", "annotations", "image_id", label), "id"
    if "sentences" in first and "filename" in first:
        entries = _objects(content, "images", "filename", label)
        return Records.of_objects(entries, label, [entry["filename"] for entry in entries], "at"), "cocoid"
    if first and not (choice.caption or usual_caption_fields(first, choice.predicted)):
        raise InputError(
            f"{label} lists images but has no captions, like the image_info files of COCO's test sets. To caption "
            "those images for the test server, give it to `caption` as --image-info."
        )
    return None


def _joined(content: Mapping[str, Any], listed: str, key: str, captions: str, foreign_key: str, label: str) -> Records:
    """Attach captions to the listed images. An image that has captions and is not listed is added."""

    def record(entry: Mapping[str, Any]) -> dict[str, Any]:
        others = {name: value for name, value in entry.items() if name != "file_name"}
        return others | {"filename": entry.get("file_name") or entry[key], captions: []}

    entries = list(map(record, _objects(content, listed, key, label)))
    by_id = {plain_id(entry[key]): entry for entry in entries}
    for caption in _objects(content, captions, foreign_key, label):
        id_ = caption[foreign_key] if caption[foreign_key] in by_id else plain_id(caption[foreign_key])
        if id_ not in by_id:
            by_id[id_] = record({key: id_})
            entries.append(by_id[id_])
        by_id[id_][captions].append(caption)
    return Records.of_objects(entries, label, [entry[key] for entry in entries], "at")


def _objects(content: Mapping[str, Any], name: str, key: str, label: str) -> list[Mapping[str, Any]]:
    entries = content[name] if isinstance(content[name], list) else [content[name]]
    for number, entry in enumerate(entries, start=1):
        if not (isinstance(entry, dict) and isinstance(entry.get(key), int | float | str)):
            raise InputError(f"{label}, `{name}`, entry {number} is {entry!r:.60}. Write an object with `{key}` there.")
    return entries


def headerless_records(text: str, label: str, choice: ColumnChoice) -> Records | None:
    """Read lines that each hold an image and a caption, as in Flickr's token files, Conceptual Captions and Oscar."""
    opening = list(islice(numbered_lines(text), MAX_TITLE_LINES))
    if any(_TOKEN_START.match(line) for _, line in opening):
        rows = _matching_rows(text, label, _TOKEN_LINE)
        if len(rows) > 1 and all("\t" in row.cells[1] for row in rows):
            raise InputError(f"{label} has a further column after the captions. Remove it.")
        if choice.image or choice.caption:
            note(f"{label} has no columns, so --image-column and --caption-column do not apply to it.")
        return _with_header(rows, ["image", "caption"], label)
    if choice.image not in (None, "row") or choice.caption:
        return None
    for _, line in opening:  # up to the first that mentions an image
        cells = re.split(r"[\t,;|]", line.replace('"', ""))
        if any(_header_for(cells_of(line, separator)) for separator in SEPARATORS):
            rows = find_table(text, label, lambda cells: bool(_header_for(cells)), is_row)
            header = _header_for(rows[0].cells) if rows else []
            return _with_header(rows, header, label) if header else None
        if _SPACED_LINE.fullmatch(line):
            has_columns = all(re.match(r"\S+\s+(\d+\s|.*\t|[,;|])|\S+$", line) for _, line in opening[1:] or opening)
            if has_columns or is_plain_lines(text):
                break
            return _with_header(_matching_rows(text, label, _SPACED_LINE), ["image", "caption"], label)
        if _mentions_image(line) or (len(cells) > 1 and any(map(is_image_column, cells))):
            break
    return None


def is_plain_lines(content: Any) -> bool:
    """Return whether it is text with a caption on each line, and nothing that could name an image."""
    if not isinstance(content, str):
        return False
    lines = [line for _, line in islice(numbered_lines(content), SAMPLE_LINES)]
    named = [line for line in lines if _TWO_CELLS.match(line) or _SPACED_LINE.fullmatch(line) or _mentions_image(line)]
    return 2 * len(named) <= len(lines)


def is_row(line: str, separator: str) -> bool:
    return separator in line and (_mentions_image(line) or line.partition(separator)[0].isdigit())


def _mentions_image(line: str) -> bool:
    return any(is_file_name(word) or is_url(word) for word in re.split(r'[\s,;|"#]', line))


def _is_name(cell: str) -> bool:
    return is_url(cell) or is_file_name(CAPTION_NUMBER.sub("", cell))


def _header_for(cells: list[str]) -> list[str]:
    """Return the header that fits this first row, or an empty list."""
    if len(cells) < 2:
        return []
    first, second, *others = cells
    if _is_name(first) and second.isdigit() and len(others) == 1:
        return ["image", "caption number", "caption"]
    if _is_name(first) or (_ID.fullmatch(first) and _LETTER.search(second) and not _is_name(second)):
        return [] if others else ["image", "caption"]
    is_caption = _LETTER.search(first) and not _ID.fullmatch(first)
    if is_caption and (is_url(second) or (_is_name(second) and " " not in second and not others)):
        return ["caption", "image", *(f"column {number}" for number in range(3, len(cells) + 1))]
    return []


def _matching_rows(text: str, label: str, pattern: re.Pattern[str]) -> list[Row]:
    rows, titles = [], []
    for number, line in numbered_lines(text):
        match = pattern.fullmatch(line)
        if match:
            rows.append(Row(number, [match[1], match[2] or ""]))
        elif rows or _mentions_image(line):
            raise InputError(
                f"{label}, line {number}: expected an image and a caption as in the other lines, "
                f"but found {line[:60]!r}. Fix or remove the line."
            )
        else:
            titles.append(line)
    note_titles(label, titles)
    return rows


def _with_header(rows: list[Row], header: list[str], label: str) -> Records:
    """Return the rows as records, with the caption numbers taken off the images' names."""
    records = Records.of_rows([Row(0, header), *rows], label).under_header()
    names = records["image"]
    if not _is_name(names[0]) and not CAPTION_NUMBER.search(names[0]):
        for index, name in enumerate(names):
            if " " in name:
                raise InputError(f"{records.where(index)}: `{name[:40]}` is no id. Fix or remove the line.")
    languages = set()
    for index, name in enumerate(names):
        number = CAPTION_NUMBER.search(name, name.index("#")) if "#" in name else None
        if number:
            names[index] = name[: number.start()]
            languages.add(number[1] or "no tag")
    if len(languages) > 1:
        raise InputError(
            f"{label} mixes captions tagged {' and '.join(sorted(languages))}, which a model would learn as one "
            "language. Keep the lines of one tag, or give all the same tag."
        )
    return records
