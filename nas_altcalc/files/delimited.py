"""Delimited text as rows of cells. csv.Sniffer would be misled by titles, decimal commas and the commas in captions."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice

from nas_altcalc.files.records import Row
from nas_altcalc.files.text import numbered_lines
from nas_altcalc.messages import InputError, counted, note

MOST_TITLE_LINES = 30
SAMPLE = 1000  # lines
SEPARATORS = "\t|;,"
_NEARLY = 0.9

Rank = Callable[[list[str]], int]  # how surely these cells are a table's first row; 0 or False if they are not
IsRow = Callable[[str, str], bool]  # whether a line inside a quoted cell is a row of its own, given the separator


def holds_separator(line: str, separator: str) -> bool:
    return separator in line


def find_table(text: str, label: str, rank: Rank, is_row: IsRow = holds_separator) -> list[Row]:
    """The rows from the first of the highest rank, by the separator that gives it that rank. Empty if none has any."""
    opening = list(islice(numbered_lines(text, strip=False), MOST_TITLE_LINES))
    readings = [(number, mark, cells_of(line, mark)) for number, line in opening for mark in SEPARATORS]
    first, separator, cells = max(readings, key=lambda reading: rank(reading[2]), default=(0, "", []))
    if not (cells and rank(cells)):
        return []
    note_titles(label, [line for number, line in opening if number < first])
    return split_rows(text.split("\n", first - 1)[-1], label, separator, is_row, first)


def note_titles(label: str, lines: list[str]) -> None:
    if titles := [line.strip() for line in lines if line.strip(' \t,;|"')]:
        note(f"{label}: lines above the table that were left unread: {counted(titles)}.")


def separators_of(lines: list[str]) -> list[str]:
    """Those that part most lines into equally many cells. Several mean that the file is ambiguous."""
    common = [mark for mark in SEPARATORS if lines and 2 * sum(mark in line for line in lines) >= len(lines)]
    if "\t" in common:
        return ["\t"]
    if len(common) < 2:
        return common
    lines = [re.sub(r"(?<=[;|])(-?\d+),(?=\d+(?:[;|]|$))", r"\1.", line) for line in lines]  # decimal commas
    widths = {mark: [len(cells_of(line, mark)) for line in lines] for mark in common}
    even = {mark: max(Counter(n for n in widths[mark] if n > 1).values(), default=0) for mark in common}
    fitting = [mark for mark in common if even[mark] >= _NEARLY * max(even.values())]
    # A header, for one, holds the true separator alone.
    first = next((index for index in range(len(lines)) if any(widths[mark][index] > 1 for mark in fitting)), 0)
    return [mark for mark in fitting if widths[mark][first] > 1] or fitting[:1]


def split_rows(text: str, label: str, separator: str, is_row: IsRow = holds_separator, first: int = 1) -> list[Row]:
    """The rows that are not empty. Two stray quotation marks make one cell of all between them, which `is_row` sees."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, number = [], first
    try:
        for cells in reader:
            following = first + reader.line_num
            if following > number + 1 and any(is_row(line, separator) for c in cells for line in c.split("\n")[1:]):
                raise csv.Error("it runs on into the next rows")
            rows.append(Row(number, trimmed(cells)))
            number = following
    except csv.Error as error:
        if separator in ",;":
            raise InputError(
                f"{label}, line {number}: a quoted cell does not end properly ({error}). "
                "Close the quotation mark, and double those inside the cell."
            ) from None
        # Tabs and pipes are chosen so as to need no quoting, and then a quotation mark is part of its cell.
        rows = [Row(number, trimmed(line.split(separator))) for number, line in enumerate(text.split("\n"), first)]
    return [row for row in rows if row.cells]


def trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def cells_of(line: str, separator: str) -> list[str]:
    return trimmed(next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)))
