"""Which of a table's columns are the input and the output, and whether the others can be left unread."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from nas_altcalc.errors import InputError, suggest
from nas_altcalc.notes import in_series, note
from nas_altcalc.tasks.sequences.readers.headers import INPUT, NUMBERING, OUTPUT, is_number
from nas_altcalc.tasks.sequences.readers.layouts import Cell, PairTable, Record

_NEARLY_ALL = 0.9


class PairColumns(NamedTuple):
    """By name, or by number from 1. Several input columns stand between commas."""

    input: str | None = None
    output: str | None = None

    @property
    def names(self) -> list[str]:
        parts = [*(self.input or "").split(","), self.output or ""]
        return [part for part in map(str.strip, parts) if part and not part.isdecimal()]


class Selection(NamedTuple):
    records: list[Record]
    inputs: list[int]
    output: int


def select(table: PairTable, choice: PairColumns, path: Path) -> Selection:
    header, records = table.under_header(choice.names)
    if not records:
        raise InputError(f"{path} has a header and no pairs.")
    columns = {column: [record.cell(column) for record in records] for column in range(table.width)}
    filled = [column for column, cells in columns.items() if any(cells)]
    names = dict(enumerate(header or []))

    def label(column: int) -> str:
        return f"column {column + 1}" + (f" (`{names[column]}`)" if names.get(column) else "")

    inputs = columns_named(choice.input, header, table.width, f"--input-column: {path}") if choice.input else []
    outputs = columns_named(choice.output, header, table.width, f"--output-column: {path}") if choice.output else []
    if len(outputs) > 1 or set(inputs) & set(outputs):
        raise InputError("--output-column takes one column, which is not among those of --input-column.")
    # Counts, probabilities and ids are seldom what is learned.
    aside = {
        c for c in filled if all(map(is_number, filter(None, columns[c]))) or NUMBERING.fullmatch(names.get(c, ""))
    }
    likely = filled if len(filled) - len(aside) < 2 else [column for column in filled if column not in aside]
    for chosen, pattern in ((inputs, INPUT), (outputs, OUTPUT)):
        named = [column for column in filled if pattern.fullmatch(names.get(column, ""))]
        chosen += [] if chosen else [column for column in named if column not in inputs + outputs][:1]
    for chosen in (inputs, outputs):
        chosen += [] if chosen else [column for column in likely if column not in inputs + outputs][:1]
    if not (inputs and outputs):
        raise InputError(f"{path} has no column left for the {'output' if inputs else 'input'}.")
    selection, is_explicit = Selection(records, inputs, outputs[0]), bool(choice.input and choice.output)

    unread = [column for column in filled if column not in inputs + outputs]
    for column in unread:
        is_stray = column >= len(header) if header else 2 * sum(map(bool, columns[column])) <= len(records)
        if is_stray and (header or not is_explicit):
            record = next(record for record in records if record.cell(column))
            explicitly = "" if header else f", or leave it unread with {_options(inputs, outputs[0])}"
            raise InputError(
                f"{path}, {record.place} has a cell too many, `{str(record.cell(column))[:40]}`. Put a text that "
                f"holds the separator in quotation marks{explicitly}."
            )
        if column not in aside:
            _refuse_merging(selection, column, label(column), is_explicit, path)
    if header or unread:
        left = f" Not read: {in_series([*map(label, unread)])}." if unread else ""
        note(f"{path}: the input is {in_series([*map(label, inputs)])}, and the output is {label(outputs[0])}.{left}")
    return selection


def columns_named(text: str, header: list[str] | None, width: int, subject: str) -> list[int]:
    names = [name.casefold() for name in header or ()]
    found = []
    for part in [text] if text.casefold() in names else [part.strip() for part in text.split(",")]:
        if part.casefold() in names and not part.isdecimal():
            found.append(names.index(part.casefold()))
        elif part.isdecimal() and 1 <= int(part) <= width:
            found.append(int(part) - 1)
        else:
            hint = f"Its columns are numbered from 1 to {width}." if part.isdecimal() else suggest(part, header or ())
            raise InputError(f"{subject} has no column `{part}`. {hint}")
    return found


def _refuse_merging(selection: Selection, column: int, label: str, is_explicit: bool, path: Path) -> None:
    """Tags recur, and say which output an input has. An attribution is new in each row, and says nothing of that."""
    records, inputs, output = selection
    if len({record.cell(column) for record in records}) > _NEARLY_ALL * len(records):
        return
    groups: dict[tuple[Cell, ...], set[tuple[Cell, Cell]]] = defaultdict(set)
    for record in records:
        groups[tuple(map(record.cell, inputs))].add((record.cell(column), record.cell(output)))
    merged = [key for key, rows in groups.items() if all(len(set(cells)) > 1 for cells in zip(*rows, strict=True))]
    # Naming both columns vouches for a few inputs that have answers from several sources, but not for most.
    is_general = 2 * len(merged) > len(groups)
    if is_general or (merged and not is_explicit):
        otherwise = "delete the column" if is_general else f"give {_options(inputs, output)}"
        raise InputError(
            f"{path}: only {label} tells apart the outputs of {len(merged):,} inputs, such as `{merged[0][0]}`. "
            f"Make it part of the input with {_options([*inputs, column], output)}. If all those outputs are right "
            f"whatever it holds, {otherwise}."
        )


def _options(inputs: list[int], output: int) -> str:
    return f"--input-column {','.join(str(column + 1) for column in inputs)} --output-column {output + 1}"
