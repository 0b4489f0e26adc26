"""Records with dotted fields, into which every table and JSON file is read, and the values in their cells."""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, zip_longest
from typing import Any, NamedTuple, Self

from nas_altcalc.messages import InputError, did_you_mean

ROW = "row"  # a field that all records have without writing it: their position, from 0

# The marks of pandas, R and databases, and then a spreadsheet's errors in any language: #N/A, #VALUE!, #NAME?, #Н/Д.
_MISSING = re.compile(r"(?i:-?nan|n/a|<na>|null|#n/?a)|NA|NaT|None|\\N|#N/A N/A|#NV|#[A-ZА-Я]/[A-ZА-Я]|#[^\sa-z]+[!?]")
_ITEM = re.compile(r"""'(?:[^'\\]|\\[\\'"ntxu])*'|"(?:[^"\\]|\\[\\'"ntxu])*"|nan|None""")
_PRINTED_LIST = re.compile(rf"\[(?:(?:{_ITEM.pattern})[\s,]*)+\]")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_MAX_FIELDS_SHOWN = 30


class Row(NamedTuple):
    line: int
    cells: list[Any]


@dataclass(frozen=True)
class Records:
    """A table, stored by column. A cell keeps its type from the file, and is None where a record lacks the field."""

    label: str  # names the file in messages
    fields: dict[str, list[Any]]
    positions: Sequence[object]  # of each record in the file, counted in `unit`
    unit: str = "line"
    has_names: bool = True  # otherwise the fields are "1", "2" and so on, and the first record may be a header
    from_rows: bool = False  # as in a spreadsheet, where a blank cell may continue the one above it

    @classmethod
    def of_rows(cls, rows: Sequence[Row], label: str) -> Self:
        widths = [len(row.cells) for row in rows]
        if rows and _is_sparse(max(widths), len(rows), sum(widths)):
            line, cells = rows[widths.index(max(widths))]
            raise InputError(f"{label}, line {line} has {len(cells):,} cells, far more than the others. Fix it.")
        columns = zip_longest(*(row.cells for row in rows), fillvalue="")
        fields = {str(number): list(column) for number, column in enumerate(columns, start=1)}
        return cls(label, fields, [row.line for row in rows], has_names=False, from_rows=True)

    @classmethod
    def of_objects(cls, objects: Sequence[Any], label: str, positions: Sequence[object], unit: str) -> Self:
        fields = _fields_of(objects)
        if fields is None:
            raise InputError(f"{label}: nearly every entry has keys of its own. Give them all the same keys.")
        return cls(label, flattened(fields), positions, unit)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> list[Any]:
        """Return a field's cells. Records may differ in how they spell its name, if none has two spellings."""
        if name == ROW and name not in self.fields:
            return list(range(len(self)))
        wanted = normalised_name(name)
        column, *others = (cells for other, cells in self.fields.items() if normalised_name(other) == wanted)
        for other in others:
            if any(first is not None and second is not None for first, second in zip(column, other, strict=True)):
                raise InputError(f"{self.label}: there are two columns named `{name.strip()}`. Rename or remove one.")
            column = [second if first is None else first for first, second in zip(column, other, strict=True)]
        return column

    def where(self, index: int) -> str:
        """Name a record in a message, as in "captions.csv, line 12"."""
        return f"{self.label}, {self.unit} {self.positions[index]}"

    def take(self, indices: Sequence[int]) -> Self:
        fields = {name: [cells[index] for index in indices] for name, cells in self.fields.items()}
        return replace(self, fields=fields, positions=[self.positions[index] for index in indices])

    def first_row(self) -> list[str]:
        return [text_of(cells[0]) for cells in self.fields.values()]

    def under_header(self) -> Self:
        """Take the first record for the fields' names. It is dropped wherever it recurs, as in concatenated files."""
        header, columns = self.first_row(), list(self.fields.values())
        width = max(number for number, name in enumerate(header, start=1) if name)
        for cells in columns[width:]:
            for index, cell in enumerate(cells):
                if cell != "":
                    raise InputError(
                        f"{self.where(index)} has a cell too many, `{text_of(cell)[:40]}`: the table has {width} "
                        "columns. Put a text that holds the separator in quotation marks."
                    )
        fields: dict[str, list[Any]] = {}
        for number, (name, cells) in enumerate(zip(header[:width], columns, strict=False), start=1):
            name = name or f"Unnamed: {number}"
            while name in fields:
                name += " "  # a second spelling, which is refused only if the field is used
            fields[name] = cells
        last = columns[width - 1]
        kept = [  # one column is compared first, which is far faster
            cell != last[0] or any(cells[index] != cells[0] for cells in columns) for index, cell in enumerate(last)
        ]
        fields = {name: list(compress(cells, kept)) for name, cells in fields.items()}
        return replace(self, fields=fields, positions=list(compress(self.positions, kept)), has_names=True)

    def exploded(self, name: str) -> Self:
        """Make a record of each item in a field's lists, as pandas' `explode` does. An item's keys become fields."""
        lists = [(cell or [None]) if isinstance(cell, list | tuple) else [cell] for cell in map(parse_cell, self[name])]
        repeated = self.take([index for index, items in enumerate(lists) for _ in items])
        others = {other: cells for other, cells in repeated.fields.items() if other != name}
        return replace(repeated, fields=others | flattened({name: list(chain.from_iterable(lists))}))

    def find(self, *usual: str) -> str | None:
        """Return the field that has the first of these names, in any case and spelling."""
        return field_named(self.fields, *usual)

    def matches(self, text: str) -> str | None:
        """Return the field that a user means: by its name, by its number from 1, or by the end of its dotted name."""
        names, text = list(self.fields), text.strip()
        name = self.find(text)
        if name:
            return name
        if text.isdecimal():
            return names[int(text) - 1] if 1 <= int(text) <= len(names) else None
        endings = [name for name in names if normalised_name(name.rpartition(".")[2]) == normalised_name(text)]
        if len(endings) == 1:
            return endings[0]
        return ROW if text == ROW else None

    def named(self, text: str, option: str) -> list[str]:
        """Return the fields that an option lists between commas."""
        found = []
        parts = [text] if self.find(text) else text.split(",")
        for part in parts:
            name = self.matches(part)
            if not name:
                hint = did_you_mean(part, list(self.fields)[:_MAX_FIELDS_SHOWN])
                if part.isdecimal() or not self.has_names:
                    hint = f"Its columns are numbered from 1 to {len(self.fields)}."
                raise self.question(f"{option}: {self.label} has no column `{part}`. {hint}")
            found.append(name)
        return list(dict.fromkeys(found))

    def question(self, text: str) -> InputError:
        """Return an error that asks the user to choose a field, and shows a sample of each."""
        lines = [f"{text}\nThe fields are:"]
        for name, cells in list(self.fields.items())[:_MAX_FIELDS_SHOWN]:
            samples = [f"{cell!r:.40}" for cell in cells[:200] if cell is not None and cell != ""]
            lines.append(f"  {name[:40]}: {', '.join(samples[:2])}")
        if len(self.fields) > _MAX_FIELDS_SHOWN:
            lines.append(f"  and {len(self.fields) - _MAX_FIELDS_SHOWN:,} more")
        return InputError("\n".join(lines) if self.fields else text)

    def numbers(self, name: str) -> list[float]:
        """Return a field as numbers, with NaN for a cell that holds none."""
        cells = self[name]
        with suppress(TypeError, ValueError, OverflowError):
            return list(map(float, cells))
        return list(map(number_of, self.with_decimal_points(name)))

    def with_decimal_points(self, name: str) -> list[Any]:
        """Replace decimal commas. `1,234` is refused unless another number shows that the file has decimal commas."""
        cells = self[name]
        texts = [cell for cell in cells if isinstance(cell, str)]
        ambiguous = next(filter(_THOUSANDS.fullmatch, texts), None)
        if ambiguous and (any("." in text for text in texts) or not self._has_decimal_commas):
            raise InputError(
                f"{self.where(cells.index(ambiguous))}: `{ambiguous}` could be {ambiguous.replace(',', '.')} or "
                f"{ambiguous.replace(',', '')}. Write `{name}` with decimal points, and nothing between thousands."
            )
        points = {text: text.replace(",", ".") for text in filter(_WITH_COMMA.fullmatch, texts)}
        return [points.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        texts = (cell for cells in self.fields.values() for cell in cells if isinstance(cell, str))
        return any(_WITH_COMMA.fullmatch(text) and not _THOUSANDS.fullmatch(text) for text in texts)


def flattened(fields: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Replace each field of objects by a dotted field for each of their keys."""
    flat = {}
    for name, cells in fields.items():
        has_objects = any(issubclass(kind, dict) for kind in set(map(type, cells)))
        inner = _fields_of([cell if isinstance(cell, dict) else {} for cell in cells]) if has_objects else None
        if not inner:
            flat[name] = cells
            continue
        others = [None if isinstance(cell, dict) else cell for cell in cells]
        if any(cell is not None for cell in others):
            flat[name] = others
        flat |= flattened({f"{name}.{key}": values for key, values in inner.items()})
    return flat


def _fields_of(objects: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]] | None:
    keys = dict.fromkeys(chain.from_iterable(objects))
    if _is_sparse(len(keys), len(objects), sum(map(len, objects))):
        return None
    return {str(key): [entry.get(key) for entry in objects] for key in keys}


def _is_sparse(fields: int, records: int, values: int) -> bool:
    """Whether a cell for every field of every record would take far more memory than the file's own values."""
    return fields * records > 50 * (values + records) + 10**5


def normalised_name(name: str) -> str:
    """Drop case and punctuation, so that `Image ID` and `image_id` are the same field."""
    return re.sub(r"[\s_.\-#()]", "", name.casefold())


def words_of(name: str) -> str:
    """Split a field's name into words: `imageID_2` gives `image id 2`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W_A-Za-z]+", name)).lower()


def field_named(fields: Iterable[str], *usual: str) -> str | None:
    spellings = {normalised_name(name): name for name in reversed(list(fields))}
    return next((spellings[name] for name in map(normalised_name, usual) if name in spellings), None)


def text_of(cell: object) -> str:
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell)


def number_of(cell: Any) -> float:
    """Return a cell as a number, or NaN if it holds none. True and false are 1 and 0."""
    if isinstance(cell, str):
        cell = {"true": 1, "false": 0}.get(cell.lower(), cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def is_missing(cell: object) -> bool:
    """Whether the cell is empty or holds a program's mark for a missing value, such as `NA`."""
    if isinstance(cell, str):
        return _MISSING.fullmatch(cell.strip()) is not None
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def parse_cell(cell: Any) -> Any:
    """Parse a text cell that holds JSON, or a list as Python or NumPy prints it. Return any other cell unchanged."""
    if not (isinstance(cell, str) and cell.startswith(("[", "{"))):
        return cell
    with suppress(ValueError, RecursionError):
        content = json.loads(cell)
        if isinstance(content, dict) or not any(type(item) in (int, bool) for item in content):
            json.dumps(content, ensure_ascii=False).encode()  # refuses half of a surrogate pair
            return content
    if _PRINTED_LIST.fullmatch(cell):
        with suppress(SyntaxError, ValueError):
            return [item if is_missing(item) else ast.literal_eval(item) for item in _ITEM.findall(cell)]
    return cell
