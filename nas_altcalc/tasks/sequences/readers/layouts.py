"""A file of pairs as rows of cells: from a table, JSON, a lexicon, or lines of `IN: ... OUT: ...`."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from nas_altcalc.errors import InputError
from nas_altcalc.files.cells import unpack
from nas_altcalc.files.containers import is_parquet
from nas_altcalc.files.json_text import Lines, parse_json
from nas_altcalc.files.tabular import MOST_TITLE_LINES, Row, split_rows
from nas_altcalc.files.text import numbered_lines, read_text
from nas_altcalc.notes import note
from nas_altcalc.tasks.sequences.readers.headers import is_header
from nas_altcalc.tasks.sequences.symbols import normalised

Cell = str | tuple[str, ...]  # normalised: a text, or the items of a list

PARALLEL_ADVICE = (
    "If the inputs and the outputs are in two files, name those PREFIX.A and PREFIX.B, and give "
    "--pairs PREFIX --source-lang A --target-lang B."
)
_HALF, _MOST = 0.5, 0.8
_SAMPLE = 1000  # lines
# After a stray line or two as well, which the parser then names.
_JSON = re.compile(r'(?:.*\n){0,2}?\s*(?:(?:\[\s*)?\{|\[\s*\[)\s*"')
_MARKED = re.compile(r"IN:(.*?)\sOUT:(.*)")
_PROBABILITIES = re.compile(r"((?:\d\.\d+\s+)+)(.+)")  # before the phones, as Kaldi's lexicons have them


class Record(NamedTuple):
    place: str  # such as `line 3`
    cells: list[Cell]

    def cell(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class PairTable:
    path: Path
    records: list[Record]
    header: list[str] | None = None  # where the format has one. Otherwise the first record may be one.

    @property
    def width(self) -> int:
        return max(len(self.header or ()), *(len(record.cells) for record in self.records), 0)

    def under_header(self, names: Sequence[str]) -> tuple[list[str] | None, list[Record]]:
        """`names` are those by which the user has asked for columns."""
        if self.header is not None:
            return self.header, self.records
        first, *others = self.records
        header = [str(cell) for cell in first.cells]
        if not names and not is_header(header, [record.cells for record in others[:_SAMPLE]]):
            return None, self.records
        note(f"{self.path}, {first.place} was taken for a header.")
        return header, [record for record in others if record.cells != first.cells]


def read_layout(path: Path, encoding: str | None) -> PairTable:
    text = re.sub(r"(?i)\Asep=.\n", "\n", read_text(path, encoding))  # Excel's hint
    if _JSON.match(text):
        return _from_json(parse_json(text, path), path)
    rows = [Row(line, [*map(normalised, cells)]) for line, cells in _rows(text, path)]
    rows = [row for row in rows if any(row.cells) and not (len(row.cells) == 1 and row.cells[0].startswith("#"))]
    titles = next((n for n, row in enumerate(rows[:MOST_TITLE_LINES]) if sum(map(bool, row.cells)) > 1), None)
    if titles is None:
        raise InputError(f"{path} holds no pairs. Write one a line: the input, a tab and the output. {PARALLEL_ADVICE}")
    for line, cells in rows[:titles]:
        note(f"{path}, line {line}: `{''.join(cells)[:60]}` has no output, and was taken for a title.")
    records = _with_lists(rows[titles:])
    return PairTable(path, records[1:], rows[titles].cells) if is_parquet(path) else PairTable(path, records)


def _rows(text: str, path: Path) -> list[Row]:
    """By the separator that most lines have. A lexicon may have none but spaces."""
    lines = [(number, line) for number, line in numbered_lines(text) if not re.match(r"# [^\s|]|;;;", line)]
    sample = [line for _, line in lines[:_SAMPLE]]

    def share(separator: str) -> float:
        return sum(separator in line for line in sample) / max(len(sample), 1)

    if sum(map(bool, map(_MARKED.match, sample))) > _HALF * len(sample):
        return [Row(n, list(match.groups()) if (match := _MARKED.match(line)) else [line]) for n, line in lines]
    separator = "\t" if share("\t") >= _HALF else max("\t;,|", key=share)
    if share(" ||| ") >= _HALF:  # as word aligners write it
        return [Row(number, line.split("|||")) for number, line in lines]
    if share(separator) >= _HALF or not share(" "):
        return split_rows(text, 1, separator, path, lambda line, separator: separator in line)
    gap, name = (r"\s{2,}|\t", "run of spaces") if share("  ") > _MOST else (r"\s+", "space")
    if name == "space" and _is_one_sided([line.casefold().split() for line in sample]):
        raise InputError(
            f"{path} seems to hold one sequence a line, with no tab between an input and an output. {PARALLEL_ADVICE}"
        )
    note(f"{path} is not separated by tabs, so each input was taken to end at its line's first {name}.")
    rows = [Row(number, re.split(gap, line, maxsplit=1)) for number, line in lines]
    if all(matches := [_PROBABILITIES.fullmatch(row.cells[-1]) for row in rows]):
        found = zip(rows, filter(None, matches), strict=True)
        return [Row(row.line, [row.cells[0], match[2], *match[1].split()]) for row, match in found]
    return rows


def _is_one_sided(lines: list[list[str]]) -> bool:
    """A lexicon's first words all differ, and are unlike the few short symbols that follow them."""
    firsts, later = [words[0] for words in lines], Counter(word for words in lines for word in words[1:])
    if sum(len(words) > 2 for words in lines) <= _HALF * len(lines):
        return False
    are_words = fmean(map(len, later.elements())) > 3 and sum(n == 1 for n in later.values()) > _HALF * len(later)
    return are_words or len(set(firsts)) <= _HALF * len(lines) or fmean(word in later for word in firsts) > _HALF


def _with_lists(rows: list[Row]) -> list[Record]:
    """A column holds lists if all its cells below the first do. In any other, a bracket is a symbol."""
    records = [Record(f"line {line}", list(cells)) for line, cells in rows]
    for column in range(len(rows[-1].cells)):
        filled = [record for record in records if record.cell(column)]
        if all(isinstance(_unpacked(record.cells[column]), tuple) for record in filled[1:] or filled):
            for record in filled:
                record.cells[column] = _unpacked(record.cells[column])
    return records


def _unpacked(cell: Cell) -> Cell:
    text = str(cell)
    content = re.findall(r"-?\d+", text) if re.fullmatch(r"\[(-?\d+,?\s*)*+\]", text) else unpack(text)
    return _cell(content) if isinstance(content, list) else cell


def _cell(value: Any) -> Cell:
    if isinstance(value, list):
        items = (_cell(item) for item in value)
        return tuple(item if isinstance(item, str) else " ".join(item) for item in items if item)
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else normalised(str(value))


def _from_json(content: Any, path: Path) -> PairTable:
    entries = _entries(content)
    places = content.places if isinstance(content, Lines) else [f"entry {n}" for n in range(1, len(entries) + 1)]
    found = []
    for place, entry in zip((place.removeprefix(f"{path}, ") for place in places), entries, strict=True):
        if not isinstance(entry, Mapping | list):
            raise InputError(f'{path}, {place} is {entry!r:.40}. Write an object: {{"input": "a", "output": "b"}}.')
        fields = _fields(entry) if isinstance(entry, Mapping) else ((str(n), x) for n, x in enumerate(entry, start=1))
        found.append((place, dict(fields)))
    header = list({name: None for _, fields in found for name in fields})
    return PairTable(
        path, [Record(place, [_cell(fields.get(name)) for name in header]) for place, fields in found], header
    )


def _entries(content: Any) -> list[Any]:
    """An object may wrap the entries, hold them by column, be the only one, or give each input's outputs."""
    if not isinstance(content, Mapping):
        return content
    wrapped = [value for value in content.values() if value and isinstance(value, list) and isinstance(value[0], dict)]
    if len(wrapped) == 1:
        return wrapped[0]
    if not is_header(list(content), []):
        return [{"input": key, "output": value} for key, value in content.items()]
    columns = [list(cells.values()) if isinstance(cells, dict) else cells for cells in content.values()]
    if all(isinstance(cells, list) and len(cells) == len(columns[0]) for cells in columns):
        return [dict(zip(content, row, strict=True)) for row in zip(*columns, strict=True)]
    return [content]


def _fields(entry: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in entry.items():
        yield from _fields(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]
