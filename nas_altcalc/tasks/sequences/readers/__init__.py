"""Inputs and outputs, as people publish them.

layouts     a file -> rows of cells, of which the first may be a header (headers.py)
columns     which cells are the input and the output
lexicons    what dictionaries write in a cell besides one answer
parallel    a file of inputs and a file of outputs
"""

from pathlib import Path
from typing import NamedTuple

from nas_altcalc.errors import InputError
from nas_altcalc.files.tabular import split_rows
from nas_altcalc.files.text import read_text
from nas_altcalc.tasks.sequences.readers.columns import PairColumns, columns_named, select
from nas_altcalc.tasks.sequences.readers.layouts import Cell, Record, read_layout
from nas_altcalc.tasks.sequences.readers.lexicons import plain_entries
from nas_altcalc.tasks.sequences.symbols import MAX_LENGTH, normalised

__all__ = ["PairColumns", "Pairs", "checked", "read_inputs", "read_table"]

_ANY_COLUMNS = PairColumns()


class Pairs(NamedTuple):
    rows: list[tuple[str, str]]  # normalised
    cut: tuple[bool, bool]  # whether the file itself has cut the inputs, and the outputs, into symbols


def read_table(path: Path, encoding: str | None = None, choice: PairColumns = _ANY_COLUMNS) -> Pairs:
    records, inputs, output = select(read_layout(path, encoding), choice, path)
    has_answers = any(" " in item for record in records for item in _items(record.cell(output)))
    rows = [
        checked(_joined(record, inputs), answer, f"{path}, {record.place}")
        for record in records
        for answer in (has_answers and _items(record.cell(output))) or [_text(record.cell(output))]
    ]
    input_is_cut = all(_items(records[0].cell(column)) for column in inputs)
    return Pairs(plain_entries(rows, path), (input_is_cut, bool(_items(records[0].cell(output))) and not has_answers))


def read_inputs(path: Path, encoding: str | None = None, columns: str | None = None) -> list[str]:
    """The first cell of each line, or else the `columns` of a table."""
    if columns:
        table = read_layout(path, encoding)
        header, records = table.under_header(PairColumns(columns).names)
        chosen = columns_named(columns, header, table.width, f"--input-column: {path}")
        inputs = [_joined(record, chosen) for record in records]
    else:
        text = read_text(path, encoding)
        separator = "," if text.startswith('"') and "\t" not in text else "\t"  # as a workbook is handed over
        rows = split_rows(text, 1, separator, path, lambda line, separator: True)
        inputs = [normalised(row.cells[0]) for row in rows if row.cells]
    if not any(inputs):
        raise InputError(f"{path} holds no inputs. Write one a line.")
    return list(filter(None, inputs))


def checked(input_: str, output: str, place: str) -> tuple[str, str]:
    if not (input_ and output):
        lacking = "output" if input_ else "input"
        raise InputError(f"{place}: `{(input_ or output)[:60]}` has no {lacking}. Fix or remove the line.")
    if max(len(input_), len(output)) > MAX_LENGTH:
        raise InputError(f"{place} has a text of over {MAX_LENGTH:,} characters. Shorten or remove it.")
    return input_, output


def _joined(record: Record, columns: list[int]) -> str:
    return " ".join(filter(None, (_text(record.cell(column)) for column in columns)))


def _text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else " ".join(cell)


def _items(cell: Cell) -> tuple[str, ...]:
    return () if isinstance(cell, str) else cell
