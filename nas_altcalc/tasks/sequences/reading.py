"""From files of pairs to inputs and outputs: which fields they are, and whether the others can be left unread."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nas_altcalc.files.reading import SAMPLE_LINES, Sheet, load, records_in, split_rows, without_titles
from nas_altcalc.files.records import Records, parse_cell, text_of
from nas_altcalc.memory import gc_paused
from nas_altcalc.messages import InputError, join_with_and, note
from nas_altcalc.tasks.sequences.formats import (
    PARALLEL_ADVICE,
    PairTable,
    checked_pair,
    rows_in,
    without_lexicon_notation,
)
from nas_altcalc.tasks.sequences.pairs import normalised

Cell = str | tuple["Cell", ...]  # normalised: a text, or the items of a list

_NAME = r"(?i)(?:{})s?(?:[ _.-]?(?:text|sentence|seq|sequence|string|token|word)s?)?"
_INPUT = re.compile(
    _NAME.format("input|source|src|word|grapheme|spelling|orthography|lemma|text|entry|headword|question|command")
)
_OUTPUT = re.compile(
    _NAME.format(
        "output|target|tgt|trg|phone|phoneme|pronunciation|pron|ipa|transcription|translation|transliteration|form|"
        "inflected|inflection|answer|action"
    )
)
_NUMBERING = re.compile(r"(?i)id|idx|index|unnamed: \d+|__index_level_\d+__|.*[ _.]id")
_LANGUAGE = re.compile(
    r"(?i)(?:.*[ _.])?(?:(en|eng|english)|fr|fra|de|deu|es|spa|it|pt|nl|ru|zh|ja|ko|ar|hi|cs|ro|pl|tr|vi|fi|sv|french|"
    r"german|spanish|italian|portuguese|dutch|russian|chinese|japanese|korean|arabic|hindi)(?:[ _.].*)?"
)
_NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?%?|NaN|NA|N/A|-?(?i:inf|infinity)")
_OBJECT = "{…}"  # stands for an object in a list
_MIN_ROWS_TO_JUDGE = 20


class PairColumns(NamedTuple):
    """The user's choice of columns, by name or by number from 1. Several input columns stand between commas."""

    input: str | None = None
    output: str | None = None
    separator: str | None = None


_ANY_COLUMNS = PairColumns()


@gc_paused()
def read_table(path: Path, encoding: str | None = None, choice: PairColumns = _ANY_COLUMNS) -> PairTable:
    records = _records(load(path, encoding, as_text=bool(choice.separator)), path, choice)
    if not records and records.has_names and records.fields:
        raise InputError(f"{path} has a header and no pairs.")
    if len(records.fields) < 2:
        raise InputError(f"{path} holds no pairs. Write one a line: the input, a tab and the output. {PARALLEL_ADVICE}")
    inputs, output = _choose_columns(records, choice)
    has_answers = _lists_are_answers(records, output)
    rows = []
    for index, (text, cell) in enumerate(zip(_joined_texts(records, inputs), records[output], strict=True)):
        answers = cell if has_answers and cell and isinstance(cell, tuple) else [cell]
        for answer in answers:
            rows.append(checked_pair(text, _text(answer), records.where(index)))
    return PairTable(
        without_lexicon_notation(rows, path),
        inputs_tokenised=all(isinstance(records[name][0], tuple) for name in inputs),
        outputs_tokenised=isinstance(records[output][0], tuple) and not has_answers,
    )


def read_inputs(path: Path, encoding: str | None = None, choice: PairColumns = _ANY_COLUMNS) -> list[str]:
    """Read the inputs for `predict`: each line up to any tab, or else a table's input columns."""
    content = load(path, encoding, lone_return=" ", as_text=bool(choice.separator))
    if isinstance(content, str) and not (choice.input or choice.separator):
        inputs = [normalised(row.cells[0]) for row in split_rows(content, str(path), "\t", lambda *_: True)]
    else:
        records = _records(content, path, choice)
        inputs = _joined_texts(records, _input_columns(records, choice)) if records else []
    if not any(inputs):
        raise InputError(f"{path} holds no inputs. Write one a line.")
    return list(filter(None, inputs))


def _input_columns(records: Records, choice: PairColumns) -> list[str]:
    if choice.input:
        return records.named(choice.input, "--input-column")
    usual = [name for name in records.fields if _INPUT.fullmatch(name)]
    if not usual and records.has_names and len(records.fields) > 1:
        advice = "Choose with --input-column."
        raise records.question(f"{records.label} has no column that is known to hold inputs. {advice}")
    return [*usual, *records.fields][:1]


def _records(content: Any, path: Path, choice: PairColumns) -> Records:
    """Make records with normalised cells. Only the first row may be a header, since any word may be an input."""
    if isinstance(content, str):
        content = Sheet(rows_in(content, path, choice.separator))
    if isinstance(content, Sheet):
        rows = [row for row in content if any(row.cells[1:]) or not text_of(row.cells[0]).startswith("#")]
        records = without_titles(rows if any(len(row.cells) > 1 for row in rows) else content, str(path))
    else:
        records = records_in(content, str(path), lambda names: _is_header(names, []), ("input", "output"))
    fields = {name: _cells(cells, records.from_rows) for name, cells in records.fields.items()}
    records = replace(records, fields=fields)
    if records.has_names or not records:
        return records
    records = records.take([index for index, row in enumerate(zip(*fields.values(), strict=True)) if any(row)])
    chosen = [part for option in (choice.input, choice.output) if option for part in option.split(",")]
    is_named = any(not part.strip().isdecimal() for part in chosen)
    below = [list(filter(None, cells[1 : SAMPLE_LINES + 1])) for cells in records.fields.values()]
    if records and (is_named or _is_header(records.first_row(), below)):
        note(f"{records.where(0)} was taken for a header.")
        return records.under_header()
    return records


def _cells(cells: list[Any], may_be_printed: bool) -> list[Cell]:
    """Normalise a column. Its texts are parsed as lists if all below the first are, and else a bracket is a symbol."""

    def cell_of(value: Any) -> Cell:
        if isinstance(value, dict):
            return _OBJECT
        return tuple(filter(None, map(cell_of, value))) if isinstance(value, list) else normalised(text_of(value))

    def parsed(text: Cell) -> Cell:
        value = re.findall(r"-?\d+", str(text)) if re.fullmatch(r"\[(-?\d+,?\s*)*+\]", str(text)) else parse_cell(text)
        return cell_of(value) if isinstance(value, list) else text

    found = list(map(cell_of, cells))
    filled = list(filter(None, found))
    if may_be_printed and all(isinstance(parsed(cell), tuple) for cell in filled[1:] or filled):
        return list(map(parsed, found))
    return found


def _is_header(first: list[str], below: Sequence[Sequence[Cell]]) -> bool:
    """Whether the first row is a header, because it has usual names or is unlike the cells `below` it."""
    if any(map(_INPUT.fullmatch, first)) and any(map(_OUTPUT.fullmatch, first)):
        return True
    languages = {name: _LANGUAGE.fullmatch(name) for name in first if len(name.split()) <= 2}
    english = [bool(match[1]) for match in languages.values() if match]
    # `en` above `de` is also a word and its translation, or its two phones.
    if len(english) > 1 and any(english) and all(name not in cells for name, cells in zip(first, below, strict=False)):
        return True
    return any(name and _stands_out(name, cells) for name, cells in zip(first, below, strict=False))


def _stands_out(name: str, cells: Sequence[Cell]) -> bool:
    """Whether `name` is a word above numbers or lists, or a long word above short symbols between spaces."""
    if len(cells) > 2 and all(map(_is_number, cells)):
        return re.fullmatch(r"[^\W\d]\D*", name) is not None and not _is_number(name)
    if cells and all(isinstance(cell, tuple) for cell in cells):
        return not name.startswith("(")
    texts = [str(cell).split() for cell in cells]
    longest = max((len(symbol) for symbols in texts for symbol in symbols), default=0)
    is_spaced = len(texts) >= _MIN_ROWS_TO_JUDGE and sum(len(symbols) > 1 for symbols in texts) > 0.8 * len(texts)
    return is_spaced and max(map(len, name.split())) > max(longest, 4)


def _is_number(cell: Cell) -> bool:
    return isinstance(cell, str) and _NUMBER.fullmatch(cell) is not None


def _choose_columns(records: Records, choice: PairColumns) -> tuple[list[str], str]:
    """Return the input columns and the output column. An option decides, then a usual name, then the order."""
    inputs = records.named(choice.input, "--input-column") if choice.input else []
    outputs = records.named(choice.output, "--output-column") if choice.output else []
    if len(outputs) > 1 or set(inputs) & set(outputs):
        raise InputError("--output-column takes one column, which is not among those of --input-column.")
    filled = [name for name, cells in records.fields.items() if any(cells)]
    texts = [name for name in filled if _holds_text(name, records.fields[name])]
    likely = texts if len(texts) > 1 else filled

    def first_unused(names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in inputs + outputs][:1]

    inputs = inputs or first_unused(filter(_INPUT.fullmatch, filled))
    outputs = outputs or first_unused(filter(_OUTPUT.fullmatch, filled))
    inputs = inputs or first_unused(likely)
    outputs = outputs or first_unused(likely)
    if not (inputs and outputs):
        raise records.question(f"{records.label} has no column left for the {'output' if inputs else 'input'}.")

    for name in inputs + outputs:
        if any(isinstance(cell, tuple) and _OBJECT in cell for cell in records[name]):
            raise records.question(f"{records.label}: `{name}` holds lists of objects, which are not read as pairs.")

    unread = [name for name in filled if name not in inputs + outputs]
    is_explicit = bool(choice.input and choice.output)
    for name in unread:
        if not (records.has_names or is_explicit):
            _refuse_stray_cells(records, inputs, outputs[0], name)
        if name in texts:
            _refuse_merging(records, inputs, outputs[0], name, is_explicit)
    if records.has_names or unread:
        left = f" Not read: {_column_labels(records, unread)}." if unread else ""
        used = f"the input is {_column_labels(records, inputs)}, and the output is {_column_labels(records, outputs)}"
        note(f"{records.label}: {used}.{left}")
    return inputs, outputs[0]


def _holds_text(name: str, cells: list[Cell]) -> bool:
    """False for a column of ids, counts or probabilities, which are seldom to be learned."""
    return not (_NUMBERING.fullmatch(name) or all(_is_number(cell) for cell in cells if cell))


def _refuse_stray_cells(records: Records, inputs: list[str], output: str, other: str) -> None:
    """Refuse an unread column that at most half of the rows fill, as when a text holds the separator."""
    filled = [index for index, cell in enumerate(records[other]) if cell]
    if 2 * len(filled) > len(records):
        return
    # Where many rows have more cells, they are of several kinds, and the shorter ones may be no pairs either.
    is_rare = len(filled) <= 2 or 10 * len(filled) < len(records)
    fix = f", or leave it unread with {_column_options(records, inputs, output)}" if is_rare else ""
    raise InputError(
        f"{records.where(filled[0])} has a cell too many, `{_text(records[other][filled[0]])[:40]}`. Put a text that "
        f"holds the separator in quotation marks{fix}. A format with several lines for each pair is not read."
    )


def _refuse_merging(records: Records, inputs: list[str], output: str, other: str, is_explicit: bool) -> None:
    """Refuse to leave a column unread if it decides which output an input has, as grammatical tags do."""
    if len(set(records[other])) > 0.9 * len(records):  # new in each row, like an attribution, so it is no tag
        return
    groups: dict[str, set[tuple[Cell, Cell]]] = defaultdict(set)
    for text, tag, answer in zip(_joined_texts(records, inputs), records[other], records[output], strict=True):
        groups[text].add((tag, answer))
    merged = [text for text, rows in groups.items() if all(len(set(cells)) > 1 for cells in zip(*rows, strict=True))]
    # Naming both columns vouches for a few inputs that have answers from several sources, but not for most.
    is_general = 2 * len(merged) > len(groups)
    if is_general or (merged and not is_explicit):
        otherwise = "delete the column" if is_general else f"give {_column_options(records, inputs, output)}"
        raise InputError(
            f"{records.label}: only {_column_labels(records, [other])} tells apart the outputs of {len(merged):,} "
            f"inputs, such as `{merged[0]}`. Make it part of the input with "
            f"{_column_options(records, [*inputs, other], output)}. "
            f"If all those outputs are right whatever it holds, {otherwise}."
        )


def _lists_are_answers(records: Records, output: str) -> bool:
    """Whether the lists of a field give several answers, rather than the symbols of one."""
    lists = [cell for cell in records[output] if isinstance(cell, tuple)]
    items = [item for cell in lists for item in cell]
    spaced = [item for item in items if isinstance(item, tuple) or " " in item]
    if not spaced:
        return False
    if 2 * len(spaced) >= len(items) or 2 * sum(len(cell) == 1 for cell in lists) > len(lists):
        return True
    if len(spaced) > 1 and 10 * len(spaced) >= len(items):
        raise InputError(
            f"{records.label}: the lists in `{output}` could hold an output's symbols or, like `{_text(spaced[0])}`, "
            "several outputs. Write each output as one text, or several as a list of lists."
        )
    note(f"{records.label}: each list in `{output}` was taken for the symbols of one output, `{_text(spaced[0])}` too.")
    return False


def _column_labels(records: Records, names: list[str]) -> str:
    if not records.has_names:
        return join_with_and(f"column {name}" for name in names)
    return join_with_and(f"column {_column_number(records, name)} (`{name}`)" for name in names)


def _column_options(records: Records, inputs: list[str], output: str) -> str:
    numbers = ",".join(_column_number(records, name) for name in inputs)
    return f"--input-column {numbers} --output-column {_column_number(records, output)}"


def _column_number(records: Records, name: str) -> str:
    return str(list(records.fields).index(name) + 1) if name in records.fields else name


def _joined_texts(records: Records, names: list[str]) -> list[str]:
    return list(map(_text, zip(*(records[name] for name in names), strict=True)))


def _text(cell: Cell) -> str:
    return " ".join(filter(None, map(_text, cell))) if isinstance(cell, tuple) else str(cell)
