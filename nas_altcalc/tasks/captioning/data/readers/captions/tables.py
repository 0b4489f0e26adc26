"""CSV and its kin, as Kaggle and spreadsheets write them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files.tabular import Row, find_table
from nas_altcalc.notes import counted, note
from nas_altcalc.tasks.captioning.data.images import CaptionedImage
from nas_altcalc.tasks.captioning.data.names import is_file_name, is_url
from nas_altcalc.tasks.captioning.data.readers.captions.columns import (
    ColumnChoice,
    Columns,
    find_columns,
    is_image_column,
)
from nas_altcalc.tasks.captioning.data.readers.captions.records import gather, require_columns


def read(text: str, path: Path, choice: ColumnChoice) -> list[CaptionedImage] | None:
    def under_header(likely: bool) -> list[Row]:
        return find_table(
            text, path, lambda row: "://" not in "".join(row) and find_columns(row, choice, likely), is_row
        )

    if not (rows := under_header(likely=False) or under_header(likely=True)):
        return None
    header = rows[0].cells
    columns = require_columns(header, choice, f"{path}, line {rows[0].line}")
    return read_rows([row for row in rows if row.cells != header], header, columns, path, choice)


def read_rows(
    rows: list[Row], header: list[str], columns: Columns, path: Path, choice: ColumnChoice
) -> list[CaptionedImage]:
    records = list(_records(rows, header, columns, path))
    _fill_down([record for _, record in records], columns, path)
    images = gather(records, str(path), choice)
    if images and is_url(images[0].name):
        first_rows = {record[columns.name]: row for row, (_, record) in reversed(list(enumerate(records)))}
        for image in images:
            image.place = first_rows.get(image.name)
    return images


def refuse_header(text: str, path: Path, choice: ColumnChoice) -> None:
    """Explain a header that lacks a column, once no reader has taken the file."""

    def is_header(cells: list[str]) -> bool:
        return len(cells) > 1 and any(is_image_column(cell) or cell in (choice.image, choice.caption) for cell in cells)

    if rows := find_table(text, path, is_header):
        require_columns(rows[0].cells, choice, f"{path}, line {rows[0].line}")


def is_title(line: str) -> bool:
    """A line above the data may be passed over only if it mentions no image."""
    return not any(is_file_name(word) or is_url(word) for word in re.split(r'[\s,;|"#]', line))


def is_row(line: str, separator: str) -> bool:
    return separator in line and (not is_title(line) or line.partition(separator)[0].isdigit())


def _records(rows: list[Row], header: list[str], columns: Columns, path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    for number, cells in rows:
        place = f"{path}, line {number}"
        if len(cells) > len(header):
            raise InputError(
                f"{place} has {len(cells)} cells, but the table has {len(header)} columns ({', '.join(header)}). "
                "Put a caption that holds the separator in quotation marks."
            )
        lacks_only_image = header[0] in columns.captions and len(header) == 2 and number != rows[0].line
        if len(cells) == 1 and len(cells[0].split()) > 1 and not is_file_name(cells[0]) and not lacks_only_image:
            raise InputError(f"{place}: {cells[0][:60]!r} is not a row of the table. Fix or remove the line.")
        yield place, dict.fromkeys(header, "") | dict(zip(header, _with_lost_pipe(cells, header), strict=False))


def _with_lost_pipe(cells: list[str], header: list[str]) -> list[str]:
    """One row of Kaggle's Flickr30k has only spaces between the caption's number and the caption."""
    if len(cells) == 2 and len(header) == 3 and header[1].lower() == "comment_number":
        return [cells[0], *cells[1].split(maxsplit=1)]
    return cells


def _fill_down(records: list[dict[str, str]], columns: Columns, path: Path) -> None:
    """A spreadsheet may name an image on its first row only, or in a merged cell."""
    naming, filled = {columns.name, columns.id or columns.name}, []
    for above, record in pairwise(records):
        if any(record[column] for column in naming) or is_url(above[columns.name]):  # a list of URLs has one a row
            continue
        if any(record[column] for column in columns.captions):
            record.update({column: above[column] for column in naming})
            filled.append(above[columns.name])
    if filled and filled[0]:
        note(f"{path}: rows that name no image, and were given to the image above them: {counted(filled)}.")
