"""From files of pairs to inputs and outputs: which fields they are, and whether the others can be left unread."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nas_altcalc.files.delimited import SAMPLE, split_rows
from nas_altcalc.files.reading import Sheet, load, records_in, without_titles
from nas_altcalc.files.records import Records, collector_paused, text_of, unpack
from nas_altcalc.messages import InputError, in_series, note
from nas_altcalc.tasks.sequences.formats import PARALLEL_ADVICE, Pairs, checked, plain_entries, rows_in
from nas_altcalc.tasks.sequences.symbols import normalised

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
_MOST, _NEARLY_ALL, _ENOUGH_TO_JUDGE = 0.8, 0.9, 20


class PairColumns(NamedTuple):
    """By name, or by number from 1. Several input columns stand between commas."""

    input: str | None = None
    output: str | None = None
    separator: str | None = None


_ANY_COLUMNS = PairColumns()


@collector_paused()
def read_table(path: Path, encoding: str | None = None, choice: PairColumns = _ANY_COLUMNS) -> Pairs:
    records = _records(load(path, encoding, as_text=bool(choice.separator)), path, choice)
    if not records and records.has_names and records.fields:
        raise InputError(f"{path} has a header and no pairs.")
    if len(records.fields) < 2:
        raise InputError(f"{path} holds no pairs. Write one a line: the input, a tab and the output. {PARALLEL_ADVICE}")
    inputs, output = _roles(records, choice)
    has_answers = _has_answers(records, output)
    rows = []
    for index, (text, cell) in enumerate(zip(_joined(records, inputs), records[output], strict=True)):
        for answer in cell if has_answers and cell and isinstance(cell, tuple) else [cell]:
            rows.append(checked(text, _text(answer), records.where(index)))
    cut = [isinstance(records[name][0], tuple) for name in (*inputs, output)]
    return Pairs(plain_entries(rows, path), (all(cut[:-1]), cut[-1] and not has_answers))


def read_inputs(path: Path, encoding: str | None = None, choice: PairColumns = _ANY_COLUMNS) -> list[str]:
    """Each line up to any tab, or else a table's input columns."""
    content = load(path, encoding, lone_return=" ", as_text=bool(choice.separator))
    if isinstance(content, str) and not (choice.input or choice.separator):
        inputs = [normalised(row.cells[0]) for row in split_rows(content, str(path), "\t", lambda *_: True)]
    elif records := _records(content, path, choice):
        usual = [name for name in records.fields if _INPUT.fullmatch(name)]
        if not (choice.input or usual) and records.has_names and len(records.fields) > 1:
            raise records.question(f"{path} has no column that is known to hold inputs. Choose with --input-column.")
        names = records.named(choice.input, "--input-column") if choice.input else [*usual, *records.fields][:1]
        inputs = _joined(records, names)
    else:
        inputs = []
    if not any(inputs):
        raise InputError(f"{path} holds no inputs. Write one a line.")
    return list(filter(None, inputs))


def _records(content: Any, path: Path, choice: PairColumns) -> Records:
    """With normalised cells. Only a table's first row may be its header, since any word may be an input."""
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
    is_named = any(not part.strip().isdecimal() for text in choice[:2] if text for part in text.split(","))
    below = [list(filter(None, cells[1 : SAMPLE + 1])) for cells in records.fields.values()]
    if records and (is_named or _is_header(records.first_row(), below)):
        note(f"{records.where(0)} was taken for a header.")
        return records.under_header()
    return records


def _cells(cells: list[Any], may_be_printed: bool) -> list[Cell]:
    """A column of text holds lists if all its cells below the first do. In any other, a bracket is a symbol."""

    def cell_of(value: Any) -> Cell:
        if isinstance(value, dict):
            return _OBJECT
        return tuple(filter(None, map(cell_of, value))) if isinstance(value, list) else normalised(text_of(value))

    def unpacked(text: Cell) -> Cell:
        value = re.findall(r"-?\d+", str(text)) if re.fullmatch(r"\[(-?\d+,?\s*)*+\]", str(text)) else unpack(text)
        return cell_of(value) if isinstance(value, list) else text

    found = list(map(cell_of, cells))
    filled = list(filter(None, found))
    if may_be_printed and all(isinstance(unpacked(cell), tuple) for cell in filled[1:] or filled):
        return list(map(unpacked, found))
    return found


def _is_header(first: list[str], below: Sequence[Sequence[Cell]]) -> bool:
    """By its names, or because it is unlike the cells `below` each."""
    if any(map(_INPUT.fullmatch, first)) and any(map(_OUTPUT.fullmatch, first)):
        return True
    languages = {name: _LANGUAGE.fullmatch(name) for name in first if len(name.split()) <= 2}
    english = [bool(match[1]) for match in languages.values() if match]
    # `en` above `de` is also a word and its translation, or its two phones.
    if len(english) > 1 and any(english) and all(name not in cells for name, cells in zip(first, below, strict=False)):
        return True
    return any(name and _stands_out(name, cells) for name, cells in zip(first, below, strict=False))


def _stands_out(name: str, cells: Sequence[Cell]) -> bool:
    """A word above numbers or lists, or a long one above short symbols between spaces."""
    if len(cells) > 2 and all(map(_is_number, cells)):
        return re.fullmatch(r"[^\W\d]\D*", name) is not None and not _is_number(name)
    if cells and all(isinstance(cell, tuple) for cell in cells):
        return not name.startswith("(")
    texts = [str(cell).split() for cell in cells]
    longest = max((len(symbol) for symbols in texts for symbol in symbols), default=0)
    is_spaced = len(texts) >= _ENOUGH_TO_JUDGE and sum(len(symbols) > 1 for symbols in texts) > _MOST * len(texts)
    return is_spaced and max(map(len, name.split())) > max(longest, 4)


def _is_number(cell: Cell) -> bool:
    return isinstance(cell, str) and _NUMBER.fullmatch(cell) is not None


def _roles(records: Records, choice: PairColumns) -> tuple[list[str], str]:
    """An option decides, then a usual name, then the order. Counts, probabilities and ids are seldom learned."""
    inputs = records.named(choice.input, "--input-column") if choice.input else []
    outputs = records.named(choice.output, "--output-column") if choice.output else []
    if len(outputs) > 1 or set(inputs) & set(outputs):
        raise InputError("--output-column takes one column, which is not among those of --input-column.")
    filled = {name: list(filter(None, cells)) for name, cells in records.fields.items() if any(cells)}
    texts = [name for name, cells in filled.items() if not (_NUMBERING.fullmatch(name) or all(map(_is_number, cells)))]
    likely = texts if len(texts) > 1 else list(filled)
    usual = [list(filter(pattern.fullmatch, filled)) for pattern in (_INPUT, _OUTPUT)]
    for chosen, names in zip((inputs, outputs, inputs, outputs), (*usual, likely, likely), strict=True):
        chosen += [] if chosen else [name for name in names if name not in inputs + outputs][:1]
    if not (inputs and outputs):
        raise records.question(f"{records.label} has no column left for the {'output' if inputs else 'input'}.")

    for name in inputs + outputs:
        if any(isinstance(cell, tuple) and _OBJECT in cell for cell in records[name]):
            raise records.question(f"{records.label}: `{name}` holds lists of objects, which are not read as pairs.")

    unread = [name for name in filled if name not in inputs + outputs]
    is_explicit = bool(choice.input and choice.output)
    for name in unread:
        if not (records.has_names or is_explicit) and 2 * len(filled[name]) <= len(records):
            index = records[name].index(filled[name][0])
            # Where many rows have more cells, they are of several kinds, and the shorter ones may be no pairs either.
            is_rare = len(filled[name]) <= max(2, (1 - _NEARLY_ALL) * len(records))
            fix = f", or leave it unread with {_options(records, inputs, outputs[0])}" if is_rare else ""
            raise InputError(
                f"{records.where(index)} has a cell too many, `{_text(filled[name][0])[:40]}`. Put a text that holds "
                f"the separator in quotation marks{fix}. A format with several lines for each pair is not read."
            )
        if name in texts:
            _refuse_merging(records, inputs, outputs[0], name, is_explicit)
    if records.has_names or unread:
        left = f" Not read: {_labels(records, unread)}." if unread else ""
        used = f"the input is {_labels(records, inputs)}, and the output is {_labels(records, outputs)}"
        note(f"{records.label}: {used}.{left}")
    return inputs, outputs[0]


def _refuse_merging(records: Records, inputs: list[str], output: str, other: str, is_explicit: bool) -> None:
    """Tags recur, and say which output an input has. An attribution is new in each row, and says nothing of that."""
    if len(set(records[other])) > _NEARLY_ALL * len(records):
        return
    groups: dict[str, set[tuple[Cell, Cell]]] = defaultdict(set)
    for text, tag, answer in zip(_joined(records, inputs), records[other], records[output], strict=True):
        groups[text].add((tag, answer))
    merged = [text for text, rows in groups.items() if all(len(set(cells)) > 1 for cells in zip(*rows, strict=True))]
    # Naming both columns vouches for a few inputs that have answers from several sources, but not for most.
    is_general = 2 * len(merged) > len(groups)
    if is_general or (merged and not is_explicit):
        otherwise = "delete the column" if is_general else f"give {_options(records, inputs, output)}"
        raise InputError(
            f"{records.label}: only {_labels(records, [other])} tells apart the outputs of {len(merged):,} inputs, "
            f"such as `{merged[0]}`. Make it part of the input with {_options(records, [*inputs, other], output)}. "
            f"If all those outputs are right whatever it holds, {otherwise}."
        )


def _has_answers(records: Records, output: str) -> bool:
    """Whether the lists of a field give several answers, rather than the symbols of one."""
    lists = [cell for cell in records[output] if isinstance(cell, tuple)]
    items = [item for cell in lists for item in cell]
    spaced = [item for item in items if isinstance(item, tuple) or " " in item]
    if not spaced:
        return False
    if 2 * len(spaced) >= len(items) or 2 * sum(len(cell) == 1 for cell in lists) > len(lists):
        return True
    if len(spaced) > max(1, (1 - _NEARLY_ALL) * len(items)):
        raise InputError(
            f"{records.label}: the lists in `{output}` could hold an output's symbols or, like `{_text(spaced[0])}`, "
            "several outputs. Write each output as one text, or several as a list of lists."
        )
    note(f"{records.label}: each list in `{output}` was taken for the symbols of one output, `{_text(spaced[0])}` too.")
    return False


def _labels(records: Records, names: list[str]) -> str:
    numbers = [list(records.fields).index(name) + 1 if name in records.fields else name for name in names]
    pairs = zip(numbers, names, strict=True)
    return in_series(f"column {number} (`{name}`)" if records.has_names else f"column {name}" for number, name in pairs)


def _options(records: Records, inputs: list[str], output: str) -> str:
    numbers = {name: str(number) for number, name in enumerate(records.fields, start=1)}
    *first, last = (numbers.get(name, name) for name in (*inputs, output))
    return f"--input-column {','.join(first)} --output-column {last}"


def _joined(records: Records, names: list[str]) -> list[str]:
    return list(map(_text, zip(*(records[name] for name in names), strict=True)))


def _text(cell: Cell) -> str:
    return " ".join(filter(None, map(_text, cell))) if isinstance(cell, tuple) else str(cell)
