"""A table of inputs and outputs, as scripts, editors and spreadsheets save it."""

import re
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files.tabular import MOST_TITLE_LINES, Row, split_rows
from nas_altcalc.files.text import numbered_lines, read_text
from nas_altcalc.notes import note
from nas_altcalc.tasks.sequences.symbols import MAX_LENGTH, normalised

_INPUT = re.compile(r"(?i)(input|source|src|word|grapheme|spelling|orthography|lemma|text|entry|headword)s?")
_OUTPUT = re.compile(r"(?i)(output|target|tgt|trg|phone|phoneme|pronunciation|pron|ipa|transcription|translation)s?")
_HALF, _MOST = 0.5, 0.8
_ENOUGH_TO_JUDGE = 20  # rows


def read_table(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    """Each row's input and output, normalised."""
    rows = [Row(line, [*map(normalised, cells)]) for line, cells in _rows(read_text(path, encoding), path)]
    rows = [row for row in rows if any(row.cells) and not (len(row.cells) == 1 and row.cells[0].startswith("#"))]
    titles = next((n for n, row in enumerate(rows[:MOST_TITLE_LINES]) if sum(map(bool, row.cells)) > 1), None)
    if titles is None:
        raise InputError(f"{path} holds no pairs. Write one a line: the input, a tab, and the output.")
    for line, cells in rows[:titles]:
        note(f"{path}, line {line}: `{''.join(cells)[:60]}` has no output, and was taken for a title.")
    rows = rows[titles:]
    filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    header, columns = rows[0].cells, _named_columns(rows[0].cells)
    if columns or _stands_out(rows):
        columns = columns or filled[:2]
        names = " and ".join(f"`{header[column]}`" for column in columns if column < len(header))
        note(f"{path}, line {rows[0].line} was taken for a header. The input and the output are {names}.")
        rows, width = [row for row in rows if row.cells != header], len(header)
    else:
        columns, width = filled[:2], filled[1] + 1
    if not rows:
        raise InputError(f"{path} has a header and no pairs.")
    return [_pair(row, columns, width, path) for row in rows]


def read_inputs(path: Path, encoding: str | None) -> list[str]:
    """The first cell of each line."""
    text = read_text(path, encoding)
    separator = "," if text.startswith('"') and "\t" not in text else "\t"  # as a workbook is handed over
    rows = split_rows(text, 1, separator, path, lambda line, separator: True)
    if not (inputs := [normalised(row.cells[0]) for row in rows if row.cells and normalised(row.cells[0])]):
        raise InputError(f"{path} holds no inputs. Write one a line.")
    return inputs


def _rows(text: str, path: Path) -> list[Row]:
    """By the separator that most lines have. A lexicon may have none but spaces."""
    text = re.sub(r"(?i)\Asep=.\n", "\n", text)  # Excel's hint
    lines = [(number, line) for number, line in numbered_lines(text) if not re.match(r"# \S|;;;", line)]
    sample = [line for _, line in lines[:1000]]

    def share(separator: str) -> float:
        return sum(separator in line for line in sample) / max(len(sample), 1)

    separator = "\t" if share("\t") >= _HALF else max("\t;,|", key=share)
    if share(separator) >= _HALF or not share(" "):
        return split_rows(text, 1, separator, path, lambda line, separator: separator in line)
    gap, name = (r"\s{2,}|\t", "run of spaces") if share("  ") > _MOST else (r"\s+", "space")
    note(f"{path} is not separated by tabs, so each input was taken to end at its line's first {name}.")
    return [Row(number, re.split(gap, line, maxsplit=1)) for number, line in lines]


def _named_columns(cells: list[str]) -> list[int]:
    found = [[column for column, cell in enumerate(cells) if name.fullmatch(cell)] for name in (_INPUT, _OUTPUT)]
    return [columns[0] for columns in found] if all(found) else []


def _stands_out(rows: list[Row]) -> bool:
    """Whether the first output is a header in some other language: long words, above short symbols between spaces."""
    first, *others = (row.cells[-1].split() for row in rows)
    longest = max((len(symbol) for symbols in others for symbol in symbols), default=0)
    spaced = sum(len(symbols) > 1 for symbols in others) > _MOST * len(others)
    return len(others) >= _ENOUGH_TO_JUDGE and spaced and max(map(len, first), default=0) > max(longest, 4)


def _pair(row: Row, columns: list[int], width: int, path: Path) -> tuple[str, str]:
    place = f"{path}, line {row.line}"
    if len(row.cells) > width:
        raise InputError(
            f"{place} has a cell too many, `{row.cells[-1][:40]}`. Keep the input and the output alone, "
            "or name their columns `input` and `output` in a header."
        )
    input_, output = (row.cells[column] if column < len(row.cells) else "" for column in columns)
    if not (input_ and output):
        lacking = "output" if input_ else "input"
        raise InputError(f"{place}: `{(input_ or output)[:60]}` has no {lacking}. Mend or remove the line.")
    if max(len(input_), len(output)) > MAX_LENGTH:
        raise InputError(f"{place} has a cell of over {MAX_LENGTH:,} characters. Shorten or remove it.")
    return input_, output
