"""The files that text comes in: archives, Excel workbooks and Parquet. Each is known by its content."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from nas_altcalc.errors import InputError
from nas_altcalc.notes import note

_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,  # the level, then a block or the end
    rb"\xfd7zXZ": lzma.open,
}
_ZIP, _PARQUET = b"PK\x03\x04", b"PAR1\x15"
_WORKBOOK = "xl/workbook.xml"
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError)


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}. Check the path.")


@contextmanager
def open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    """A file's bytes, or those of the one file in an archive. A workbook or a Parquet file comes as CSV."""
    try:
        with ExitStack() as stack:
            yield _unpacked(stack.enter_context(path.open("rb")), path, stack)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise unreadable(path, error) from error
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


def is_parquet(path: Path) -> bool:
    """Such a file's first row is always a header."""
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def _unpacked(file: io.BufferedReader, path: Path, stack: ExitStack) -> IO[bytes]:
    start = file.peek()
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, start):
            return stack.enter_context(decompress(file))
    if start.startswith(_PARQUET):
        return _as_csv(_parquet_rows(file), path, "a Parquet file")
    if not start.startswith(_ZIP):
        return file
    archive = stack.enter_context(zipfile.ZipFile(file))
    if _WORKBOOK in archive.namelist():
        return _as_csv(_sheet_rows(file, path), path, "an Excel workbook")
    if "content.xml" in archive.namelist():
        raise InputError(f"{path} is an OpenDocument file. Save it as .xlsx or CSV.")
    # macOS adds a hidden file beside each one that it packs.
    members = [
        entry for entry in archive.infolist() if entry.file_size and PurePosixPath(entry.filename).name[:1] != "."
    ]
    if len(members) != 1:
        names = ", ".join(member.filename for member in members[:5])
        raise InputError(f"{path} is an archive of {len(members):,} files ({names}). Unpack it, and give one of them.")
    if members[0].flag_bits & 1:
        raise InputError(f"{path} is locked with a password. Unpack it, and give the file inside.")
    return stack.enter_context(archive.open(members[0]))


def _sheet_rows(file: IO[bytes], path: Path) -> Iterator[Iterable[Any]]:
    """Of the first sheet that holds a table, and not only a title or a few lines of text."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    filled = []
    for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # some programs record a wrong size
        if any(any(row) for row in sheet.values):
            filled.append(sheet)
    if len(filled) > 1:
        filled.sort(key=lambda sheet: not any(sum(cell is not None for cell in row) > 1 for row in sheet.values))
        others = ", ".join(f"`{sheet.title}`" for sheet in filled[1:])
        note(f"{path}: the sheet `{filled[0].title}` is read. Left unread: {others}. Save those as files of their own.")
    for row in filled[0].values if filled else ():
        yield [unescape(cell) if isinstance(cell, str) else cell for cell in row]  # Excel writes a return as _x000D_


def _parquet_rows(file: IO[bytes]) -> Iterator[Iterable[Any]]:
    """Hugging Face's `image` column gives `image.path`; the photographs' bytes are never loaded."""
    from pyarrow import Table
    from pyarrow.parquet import ParquetFile

    def flat(table: Table) -> Table:
        return table if (flatter := table.flatten()).schema == table.schema else flat(flatter)

    parquet = ParquetFile(file)
    columns = flat(parquet.schema_arrow.empty_table()).schema
    yield (names := [column.name for column in columns if "binary" not in str(column.type)])
    for batch in parquet.iter_batches(columns=names):
        table = flat(Table.from_batches([batch]))
        yield from zip(*(table[name].to_pylist() for name in names), strict=True)


def _as_csv(rows: Iterable[Iterable[Any]], path: Path, kind: str) -> IO[bytes]:
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl remarks on styles that it does not know
            for row in rows:
                writer.writerow(json.dumps(cell, default=str) if isinstance(cell, list) else cell for cell in row)
    except ImportError as error:
        raise InputError(f"{path} is {kind}, which needs {error.name}. Install it, or save the file as CSV.") from None
    except Exception as error:  # the parsers raise whatever a damaged file leads them into
        raise InputError(f"{path} is cut off or not {kind} ({error!s:.200}). Copy or save it again.") from error
    return io.BytesIO(text.getvalue().encode("utf-8-sig"))  # marked, so that no --encoding applies to it
