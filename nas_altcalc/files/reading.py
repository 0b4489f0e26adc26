"""The one way from a user's file to records.

`load` opens a container, which it knows by its content. `records_in` makes records of what that holds. Between the two,
a command may recognise a published format of its own.
"""

import re
import tarfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from nas_altcalc.files.delimited import (
    MOST_TITLE_LINES,
    SAMPLE,
    Rank,
    find_table,
    note_titles,
    separators_of,
    split_rows,
)
from nas_altcalc.files.json_text import Lines, parse_json
from nas_altcalc.files.paths import files_under
from nas_altcalc.files.records import Records, Row, flattened, text_of
from nas_altcalc.files.text import not_read, numbered_lines, open_unpacked, text_from, unix_lines
from nas_altcalc.messages import InputError, counted, note

FILE = "file"  # the field that names a record of a folder or a tar archive
_SMALL_FILES = (".txt", ".caption", ".json")
# Objects may follow a stray line or two, which the parser then names.
_JSON = re.compile(r'(?:.*\n){0,2}?\s*(?:(?:\[\s*)?\{|\[\s*\[)\s*"|\s*[\[{]\s*[\]}]\s*\Z')
_JSON_LIST = re.compile(r'\s*\[(?:[\[\]\d \n.,eE+-]*|\s*"[^\t]*)\]\s*\Z')  # of numbers or of strings
# These would pass for tables, though their lines are no records.
_NOT_READ = {
    "XML or HTML": re.compile(r"(?i)\A\s*<(?:\?xml|!doctype|html)\b"),
    "CoNLL-U": re.compile(r"(?m)^1\t[^\t\n]+\t[^\t\n]+\t(?:[A-Z]+|_)(?:\t[^\t\n]+){6}\n2\t"),
    "a fairseq log": re.compile(r"(?m)^S-(\d+)\t.*\n[THW]-\1\t"),
}
_WRAPPERS = ("data", "annotations", "images", "results", "captions", "imgToEval")
_ABOUT_THE_FILE = ("info", "licenses", "categories", "overall")


class Sheet(list[Row]):
    """The rows of a workbook, of which any may be the header."""


def load(path: Path, encoding: str | None, lone_return: str = "\n", as_text: bool = False) -> Any:
    """Text as a str, JSON as it is parsed, a workbook as a `Sheet`, and Parquet, a folder or a tar as `Records`.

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
            with tarfile.open(fileobj=file, mode="r|") as archive:
                members = ((Path(one.name), partial(archive.extractfile, one)) for one in archive if one.isfile())
                records = _small_files(members, path, encoding)
                if not archive.fileobj.read(tarfile.BLOCKSIZE):  # tarfile takes a cut between members for the end
                    raise EOFError("the archive has no end")
            file.read()  # so that a packed file's checksum is checked
            return records
        text = text_from(file, path, encoding, lone_return)
    for kind, pattern in _NOT_READ.items():
        if not as_text and pattern.search(text, 0, 10**5):
            raise not_read(path, kind)
    if not as_text and (_JSON.match(text) or _JSON_LIST.match(text)):
        return parse_json(text, path)
    return re.sub(r'(?i)\A"?sep=."?\n', "\n", text)  # Excel's hint


def records_in(content: Any, label: str, is_header: Rank, keyed: tuple[str, str] = ("key", "value")) -> Records:
    """Rows stand under the header that `is_header` finds, or else have no names.

    `keyed` names the two fields of a JSON object that has a key for each record, as in `{"a.jpg": "A dog"}`.
    """
    if isinstance(content, Records):
        return content
    if isinstance(content, str):
        if rows := find_table(content, label, is_header):
            return Records.of_rows(rows, label).under_header()
        lines = [line for _, line in islice(numbered_lines(content), SAMPLE)]
        return without_titles(split_rows(content, label, [*separators_of(lines), "\t"][0]), label)
    if isinstance(content, Sheet):
        ranks = [is_header(list(map(text_of, row.cells))) for row in content[:MOST_TITLE_LINES]]
        if not any(ranks):
            return without_titles(content, label)
        first = ranks.index(max(ranks))
        note_titles(label, [" ".join(map(text_of, row.cells)) for row in content[:first]])
        return Records.of_rows(content[first:], label).under_header()
    if isinstance(content, Mapping):
        return _from_object(content, label, is_header, keyed)
    return _from_list(content, label, keyed[1])


def without_titles(rows: list[Row], label: str) -> Records:
    """A title is a row of one cell, above rows of several."""
    filled = [sum(cell != "" for cell in row.cells) for row in rows[:MOST_TITLE_LINES]]
    first = next((index for index, count in enumerate(filled) if count > 1), 0)
    note_titles(label, [" ".join(map(text_of, row.cells)) for row in rows[:first]])
    return Records.of_rows(rows[first:], label)


def is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _from_list(content: Iterable[Any], label: str, value: str) -> Records:
    entries = list(content)
    positions, unit = (content.numbers, "line") if isinstance(content, Lines) else (range(1, len(entries) + 1), "entry")
    if entries and all(isinstance(entry, list) for entry in entries):
        entries = [dict(enumerate(entry, start=1)) for entry in entries]
    elif not any(isinstance(entry, Mapping) for entry in entries):
        entries = [{value: entry} for entry in entries]
    for position, entry in zip(positions, entries, strict=True):
        if not isinstance(entry, dict | Mapping):
            raise InputError(f"{label}, {unit} {position} is {entry!r:.40}. Write an object there, like the others.")
    return Records.of_objects(entries, label, positions, unit)


def _from_object(content: Mapping[Any, Any], label: str, is_header: Rank, keyed: tuple[str, str]) -> Records:
    """An object may wrap the records, hold them by column, be the only one, or have a key for each."""
    lists = [key for key, value in content.items() if is_list_of_objects(value)]
    is_table = is_header(list(map(str, content))) and not set(lists) & set(_WRAPPERS[:4])
    wrappers = [key for key in _WRAPPERS if key in lists or isinstance(content.get(key), Mapping)]
    if len(lists) == 1 and re.fullmatch(r"[^\d.]+", str(lists[0])):
        wrappers += lists
    if wrappers and not is_table:
        others = [key for key, value in content.items() if isinstance(value, list | Mapping) and key != wrappers[0]]
        if unread := [f"`{key}`" for key in others if key not in _ABOUT_THE_FILE]:
            note(f"{label}: `{wrappers[0]}` is read. Keys left unread: {counted(unread)}.")
        return records_in(content[wrappers[0]], label, is_header, keyed)
    if is_table:
        columns = {str(key): cells for key, cells in content.items() if isinstance(cells, list | Mapping)}
        return (
            _by_column(columns, label)
            if is_header(list(columns)) and len(columns) > 1
            else _from_list([content], label, "")
        )
    key_field, value_field = keyed
    entries, keys = [], []
    for key, value in content.items():
        for item in value if is_list_of_objects(value) else [value]:
            entry = item if isinstance(item, Mapping) else {value_field: item}
            entries.append({"key" if key_field in entry else key_field: key, **entry})
            keys.append(key)
    return Records.of_objects(entries, label, keys, "at")


def _by_column(columns: Mapping[str, Any], label: str) -> Records:
    """As lists or, as pandas writes them, as objects whose keys are the rows."""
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
    """Hugging Face's `image` column gives `image.path`; the photographs' bytes are never loaded."""
    from pyarrow import Table
    from pyarrow.parquet import ParquetFile

    def flat(table: Table) -> Table:
        flatter = table.flatten()
        return table if flatter.schema == table.schema else flat(flatter)

    with _parsing(path, "a Parquet file"):
        parquet = ParquetFile(file)
        names = [
            field.name for field in flat(parquet.schema_arrow.empty_table()).schema if "binary" not in str(field.type)
        ]
        table = flat(parquet.read(names))
        fields = {name: list(map(_tidied, table[name].to_pylist())) for name in names}
    return Records(str(path), fields, range(1, len(table) + 1), "row")


def _workbook(file: IO[bytes], path: Path) -> Sheet:
    """The first sheet that holds a table, and not only a title or a few lines of text."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def cell_of(value: Any) -> Any:
        return _tidied(unescape(value)) if isinstance(value, str) else "" if value is None else value

    with _parsing(path, "an Excel workbook"):
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs record a wrong size
        filled = [sheet for sheet in sheets if any(any(row) for row in sheet.values)]
        filled.sort(key=lambda sheet: not any(sum(cell is not None for cell in row) > 1 for row in sheet.values))
        rows = [Row(n, list(map(cell_of, row))) for sheet in filled[:1] for n, row in enumerate(sheet.values, start=1)]
    if others := ", ".join(f"`{sheet.title}`" for sheet in filled[1:]):
        note(f"{path}: the sheet `{filled[0].title}` is read. Left unread: {others}. Save those as files of their own.")
    return Sheet(row for row in rows if any(cell != "" for cell in row.cells))


def _small_files(files: Iterable[tuple[Path, Callable[[], Any]]], path: Path, encoding: str | None) -> Records:
    """As in WebDataset, files that differ only in their suffix are one record, with a field for each suffix."""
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
