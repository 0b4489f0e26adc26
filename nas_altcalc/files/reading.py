"""The one way from a user's file to records.

`load` opens a file, whose format it recognises by the content. `records_in` makes records of what that holds. Between
the two, a command may recognise a published format of its task.

Delimited text is split here too, since csv.Sniffer is misled by titles, decimal commas and the commas in captions.
"""

import csv
import io
import re
import tarfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from nas_altcalc.files import files_under
from nas_altcalc.files.records import Records, Row, flattened, text_of
from nas_altcalc.files.text import (
    JsonLines,
    numbered_lines,
    open_unpacked,
    parse_json,
    text_from,
    unix_lines,
    unsupported_format,
)
from nas_altcalc.messages import InputError, count_and_list, note

MAX_TITLE_LINES = 30  # above a table's header
SAMPLE_LINES = 1000  # from which a table's layout is worked out
SEPARATORS = "\t|;,"
FILE = "file"  # the field that names a record of a folder or a tar archive
_SMALL_FILES = (".txt", ".caption", ".json")
# Objects may follow a stray line or two, which the parser then names.
_JSON = re.compile(r'(?:.*\n){0,2}?\s*(?:(?:\[\s*)?\{|\[\s*\[)\s*"|\s*[\[{]\s*[\]}]\s*\Z')
_JSON_LIST = re.compile(r'\s*\[(?:[\[\]\d \n.,eE+-]*|\s*"[^\t]*)\]\s*\Z')  # of numbers or of strings
# These would pass for tables, though their lines are no records.
_UNSUPPORTED = {
    "XML or HTML": re.compile(r"(?i)\A\s*<(?:\?xml|!doctype|html)\b"),
    "CoNLL-U": re.compile(r"(?m)^1\t[^\t\n]+\t[^\t\n]+\t(?:[A-Z]+|_)(?:\t[^\t\n]+){6}\n2\t"),
    "a fairseq log": re.compile(r"(?m)^S-(\d+)\t.*\n[THW]-\1\t"),
}
_WRAPPERS = ("data", "annotations", "images", "results", "captions", "imgToEval")
_METADATA_KEYS = ("info", "licenses", "categories", "overall")

HeaderScore = Callable[[list[str]], int]  # how surely these cells are a table's first row; 0 or False if they are not
IsRow = Callable[[str, str], bool]  # whether a line inside a quoted cell is really a row, given the separator


class Sheet(list[Row]):
    """The rows of a workbook, of which any may be the header."""


def load(path: Path, encoding: str | None, lone_return: str = "\n", as_text: bool = False) -> Any:
    """Return text as a str, JSON parsed, a workbook as a `Sheet`, and Parquet, a folder or a tar as `Records`.

    `as_text` keeps text that looks like JSON or another format from being taken for that.
    """
    if path.is_dir():
        files = files_under(path, _SMALL_FILES)
        return _small_files(((file.relative_to(path), partial(open_unpacked, file)) for file in files), path, encoding)
    with open_unpacked(path) as file:
        start = file.peek(512)
        if start.startswith(b"PAR1\x15"):
            return _parquet(file, path)
        if start.startswith(b"PK\x03\x04"):
            return _workbook(file, path)
        if start[257:263] in (b"ustar\0", b"ustar "):
            return _tar(file, path, encoding)
        text = text_from(file, path, encoding, lone_return)
    for kind, pattern in _UNSUPPORTED.items():
        if not as_text and pattern.search(text, 0, 10**5):
            raise unsupported_format(path, kind)
    if not as_text and (_JSON.match(text) or _JSON_LIST.match(text)):
        return parse_json(text, path)
    return re.sub(r'(?i)\A"?sep=."?\n', "\n", text)  # Excel's hint


def records_in(content: Any, label: str, is_header: HeaderScore, keyed: tuple[str, str] = ("key", "value")) -> Records:
    """Make records of what `load` gave. A table's fields are named by the header that `is_header` finds, if any.

    `keyed` names the two fields of a JSON object that has a key for each record, as in `{"a.jpg": "A dog"}`.
    """
    if isinstance(content, Records):
        return content
    if isinstance(content, str):
        rows = find_table(content, label, is_header)
        if rows:
            return Records.of_rows(rows, label).under_header()
        separators = separators_of([line for _, line in islice(numbered_lines(content), SAMPLE_LINES)])
        return without_titles(split_rows(content, label, separators[0] if separators else "\t"), label)
    if isinstance(content, Sheet):
        scores = [is_header(list(map(text_of, row.cells))) for row in content[:MAX_TITLE_LINES]]
        if not any(scores):
            return without_titles(content, label)
        return _from_row(scores.index(max(scores)), content, label).under_header()
    if isinstance(content, Mapping):
        return _from_object(content, label, is_header, keyed)
    return _from_list(content, label, keyed[1])


def without_titles(rows: list[Row], label: str) -> Records:
    """Make records of the rows below any titles. A title is a row of one cell, above rows of several."""
    filled = [sum(cell != "" for cell in row.cells) for row in rows[:MAX_TITLE_LINES]]
    first = next((index for index, count in enumerate(filled) if count > 1), 0)
    return _from_row(first, rows, label)


def _from_row(first: int, rows: list[Row], label: str) -> Records:
    note_titles(label, [" ".join(map(text_of, row.cells)) for row in rows[:first]])
    return Records.of_rows(rows[first:], label)


def is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _from_list(content: Iterable[Any], label: str, value_field: str) -> Records:
    entries = list(content)
    positions: Sequence[int]
    if isinstance(content, JsonLines):
        positions, unit = content.line_numbers, "line"
    else:
        positions, unit = range(1, len(entries) + 1), "entry"
    if entries and all(isinstance(entry, list) for entry in entries):
        entries = [dict(enumerate(entry, start=1)) for entry in entries]
    elif not any(isinstance(entry, Mapping) for entry in entries):
        entries = [{value_field: entry} for entry in entries]
    for position, entry in zip(positions, entries, strict=True):
        if not isinstance(entry, dict | Mapping):  # the test for dict is the faster
            raise InputError(f"{label}, {unit} {position} is {entry!r:.40}. Write an object there, like the others.")
    return Records.of_objects(entries, label, positions, unit)


def _from_object(content: Mapping[Any, Any], label: str, is_header: HeaderScore, keyed: tuple[str, str]) -> Records:
    """Read a JSON object, which may wrap the records, hold them by column, be the only one, or have a key for each."""
    lists = [key for key, value in content.items() if is_list_of_objects(value)]
    is_table = is_header(list(map(str, content))) and not set(lists) & set(_WRAPPERS[:4])
    wrappers = [key for key in _WRAPPERS if key in lists or isinstance(content.get(key), Mapping)]
    if len(lists) == 1 and re.fullmatch(r"[^\d.]+", str(lists[0])):
        wrappers += lists
    if wrappers and not is_table:
        others = [key for key, value in content.items() if isinstance(value, list | Mapping) and key != wrappers[0]]
        unread = [f"`{key}`" for key in others if key not in _METADATA_KEYS]
        if unread:
            note(f"{label}: `{wrappers[0]}` is read. Keys left unread: {count_and_list(unread)}.")
        return records_in(content[wrappers[0]], label, is_header, keyed)
    if is_table:
        columns = {str(key): cells for key, cells in content.items() if isinstance(cells, list | Mapping)}
        if is_header(list(columns)) and len(columns) > 1:
            return _by_column(columns, label)
        return _from_list([content], label, "")
    key_field, value_field = keyed
    entries, keys = [], []
    for key, value in content.items():
        items = value if is_list_of_objects(value) else [value]
        for item in items:
            entry = item if isinstance(item, Mapping) else {value_field: item}
            entries.append({"key" if key_field in entry else key_field: key, **entry})
            keys.append(key)
    return Records.of_objects(entries, label, keys, "at")


def _by_column(columns: Mapping[str, Any], label: str) -> Records:
    """Read columns that are lists or, as pandas writes them, objects with a key for each row."""
    longest = max(columns.values(), key=len)
    fields = {}
    for name, cells in columns.items():
        if isinstance(cells, list) == isinstance(longest, list):
            if len(cells) != len(longest):
                raise InputError(f"{label}: `{name}` does not have {len(longest):,} entries, as the other keys do.")
            fields[name] = cells if isinstance(cells, list) else [cells.get(row) for row in longest]
    return Records(label, flattened(fields), range(1, len(longest) + 1), "entry")


@contextmanager
def _parsing(path: Path, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl remarks on styles that it does not know
            yield
    except Exception as error:  # the parsers raise whatever a damaged file leads them into
        raise InputError(f"{path} is cut off or not {kind} ({error!s:.200}). Copy or save it again.") from error


def _tidied(cell: Any) -> Any:
    return unix_lines(cell).strip() if isinstance(cell, str) else cell


def _parquet(file: IO[bytes], path: Path) -> Records:
    """Read a Parquet file. Hugging Face's `image` column gives `image.path`; its bytes are never loaded."""
    from pyarrow import Table
    from pyarrow.parquet import ParquetFile

    def flat(table: Table) -> Table:
        flatter = table.flatten()
        return table if flatter.schema == table.schema else flat(flatter)

    with _parsing(path, "a Parquet file"):
        parquet = ParquetFile(file)
        schema = flat(parquet.schema_arrow.empty_table()).schema
        names = [field.name for field in schema if "binary" not in str(field.type)]
        table = flat(parquet.read(names))
        fields = {name: list(map(_tidied, table[name].to_pylist())) for name in names}
    return Records(str(path), fields, range(1, len(table) + 1), "row")


def _workbook(file: IO[bytes], path: Path) -> Sheet:
    """Read the first sheet that holds a table, and not only a title or a few lines of text."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def cell_of(value: Any) -> Any:
        if isinstance(value, str):
            return _tidied(unescape(value))
        return "" if value is None else value

    with _parsing(path, "an Excel workbook"):
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs record a wrong size
        filled = [sheet for sheet in sheets if any(any(row) for row in sheet.values)]
        filled.sort(key=lambda sheet: not any(sum(cell is not None for cell in row) > 1 for row in sheet.values))
        values = filled[0].values if filled else []
        rows = [Row(number, list(map(cell_of, row))) for number, row in enumerate(values, start=1)]
    if len(filled) > 1:
        others = ", ".join(f"`{sheet.title}`" for sheet in filled[1:])
        note(f"{path}: the sheet `{filled[0].title}` is read. Left unread: {others}. Save those as files of their own.")
    return Sheet(row for row in rows if any(cell != "" for cell in row.cells))


def _tar(file: IO[bytes], path: Path, encoding: str | None) -> Records:
    with tarfile.open(fileobj=file, mode="r|") as archive:
        members = ((Path(info.name), partial(archive.extractfile, info)) for info in archive if info.isfile())
        records = _small_files(members, path, encoding)
        if not archive.fileobj.read(tarfile.BLOCKSIZE):  # tarfile takes a cut between members for the end
            raise EOFError("the archive has no end")
    file.read()  # so that a compressed file's checksum is checked
    return records


def _small_files(files: Iterable[tuple[Path, Callable[[], Any]]], path: Path, encoding: str | None) -> Records:
    """Make one record of the files that differ only in their suffix, with a field for each, as WebDataset does."""
    entries: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, opened in files:
        suffix = name.suffix.lower()
        if suffix in _SMALL_FILES and not name.name.startswith("."):
            with opened() as file:
                text = text_from(file, path / name, encoding)
            value = parse_json(text, path / name) if suffix == ".json" else text.strip()
            entries[name.with_suffix("").as_posix()][suffix[1:]] = value
    if not entries:
        raise InputError(
            f"{path} holds no {', '.join(_SMALL_FILES)} files, one for each record. For a table in it, give that file."
        )
    names = sorted(entries)
    return Records.of_objects([{FILE: name, **entries[name]} for name in names], str(path), names, "at")


def holds_separator(line: str, separator: str) -> bool:
    return separator in line


def find_table(text: str, label: str, score: HeaderScore, is_row: IsRow = holds_separator) -> list[Row]:
    """Split the text from the line, and by the separator, with the highest `score`. Return no rows if all score 0."""
    opening = list(islice(numbered_lines(text, strip=False), MAX_TITLE_LINES))
    readings = [(number, separator, cells_of(line, separator)) for number, line in opening for separator in SEPARATORS]
    first, separator, cells = max(readings, key=lambda reading: score(reading[2]), default=(0, "", []))
    if not (cells and score(cells)):
        return []
    note_titles(label, [line for number, line in opening if number < first])
    return split_rows(text.split("\n", first - 1)[-1], label, separator, is_row, first)


def note_titles(label: str, lines: list[str]) -> None:
    titles = [line.strip() for line in lines if line.strip(' \t,;|"')]
    if titles:
        note(f"{label}: lines above the table that were left unread: {count_and_list(titles)}.")


def separators_of(lines: list[str]) -> list[str]:
    """Return the separators that split most lines into equally many cells. Several mean that the file is ambiguous."""
    common = [sep for sep in SEPARATORS if lines and 2 * sum(sep in line for line in lines) >= len(lines)]
    if "\t" in common:
        return ["\t"]
    if len(common) < 2:
        return common
    lines = [re.sub(r"(?<=[;|])(-?\d+),(?=\d+(?:[;|]|$))", r"\1.", line) for line in lines]  # decimal commas
    widths = {sep: [len(cells_of(line, sep)) for line in lines] for sep in common}
    # The number of lines that have each separator's most frequent width.
    agreeing = {sep: max(Counter(width for width in widths[sep] if width > 1).values(), default=0) for sep in common}
    fitting = [sep for sep in common if agreeing[sep] >= 0.9 * max(agreeing.values())]
    # The first line that any of them splits may be a header, which holds only the true separator.
    first = next((index for index in range(len(lines)) if any(widths[sep][index] > 1 for sep in fitting)), 0)
    return [sep for sep in fitting if widths[sep][first] > 1] or fitting[:1]


def split_rows(text: str, label: str, separator: str, is_row: IsRow = holds_separator, first: int = 1) -> list[Row]:
    """Return the rows that are not empty, numbered from `first`.

    Two stray quotation marks would make one cell of all the rows between them, which `is_row` detects.
    """
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, number = [], first
    try:
        for cells in reader:
            following = first + reader.line_num
            if following > number + 1:
                quoted_lines = [line for cell in cells for line in cell.split("\n")[1:]]
                if any(is_row(line, separator) for line in quoted_lines):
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
