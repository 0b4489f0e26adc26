"""Text and JSON files as people save them: compressed or not, in any encoding, with any line ends."""

import bz2
import codecs
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from nas_altcalc.messages import InputError

MAX_BYTES = 4 * 2**30  # once unpacked
UTF8_ONLY = "utf-8"  # as the `encoding` of a file that no --encoding applies to, so that no message advises one
_USUAL_ENCODINGS = ("cp1252", "cp1251", "gbk", "shift_jis")
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,  # the level, then a block or the end
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def read_error(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}. Check the path.")


def unsupported_format(path: object, kind: str) -> InputError:
    return InputError(
        f"{path} is {kind}, which is not read. Save it as .xlsx, CSV or JSON Lines, with a row for each record."
    )


@contextmanager
def open_unpacked(path: Path) -> Iterator[Any]:
    """Open a file, or the only file in an archive, as a stream of decompressed bytes that can `peek`."""
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            start = file.peek()
            if start.startswith(b"PK\x03\x04"):
                file = stack.enter_context(_zip_member(file, path))
            for magic, decompress in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    file = stack.enter_context(decompress(file))
            yield file
    except (*_DAMAGE, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise read_error(path, error) from error
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


def _zip_member(file: IO[bytes], path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    if "xl/workbook.xml" in archive.namelist():  # an Excel workbook, which is read whole
        file.seek(0)
        return file
    if "content.xml" in archive.namelist():
        raise unsupported_format(path, "an OpenDocument file")
    # macOS adds a hidden file beside each one that it packs.
    members = [info for info in archive.infolist() if info.file_size and PurePosixPath(info.filename).name[:1] != "."]
    if len(members) != 1:
        names = ", ".join(member.filename for member in members[:5])
        raise InputError(f"{path} is an archive of {len(members):,} files ({names}). Unpack it first.")
    if members[0].flag_bits & 1:
        raise InputError(f"{path} is locked with a password. Unpack it, and give the file inside.")
    return archive.open(members[0])


def read_text(path: Path, encoding: str | None = None, lone_return: str = "\n") -> str:
    with open_unpacked(path) as file:
        return text_from(file, path, encoding, lone_return)


def aligned_lines(texts: Sequence[str], paths: Sequence[Path]) -> list[list[str]]:
    """Return the lines of files that match line by line. A blank line counts, unless it is at the end of them all."""
    files = [text.removesuffix("\n").split("\n") for text in texts]
    lengths = [text.rstrip().count("\n") + 1 for text in texts]
    for path, lines in zip(paths, files, strict=True):
        if len(lines) < max(lengths):
            longest = paths[lengths.index(max(lengths))]
            raise InputError(f"{longest} has {max(lengths):,} lines, and {path} has {len(lines):,}. They must pair up.")
    return [lines[: max(lengths)] for lines in files]


def text_from(file: IO[bytes], path: Path, encoding: str | None, lone_return: str = "\n") -> str:
    content = bytearray()
    while block := file.read(2**20):
        content += block
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB of text. Give it in parts.")
    text = unix_lines(decode_text(content, path, encoding), lone_return)
    return text.replace("\n\ufeff", "\n")  # the byte-order marks of files that were concatenated


def unix_lines(text: str, lone_return: str = "\n") -> str:
    """End each line with a line feed, and replace any other carriage return by `lone_return`.

    Where lines are counted, that should be a space. In a text without line feeds, carriage returns end the lines.
    """
    if "\r" not in text:
        return text
    text = re.sub(r"\r+\n", "\n", text)
    return text.replace("\r", lone_return if "\n" in text.strip() else "\n")


def decode_text(content: bytes | bytearray, path: Path, encoding: str | None) -> str:
    """Decode strictly, by the file's byte-order mark, or else as `encoding`, or else as UTF-8."""
    mark = _BYTE_ORDER_MARKS.get(bytes(content[:3])) or _BYTE_ORDER_MARKS.get(bytes(content[:2]))
    name = mark or encoding or "utf-8"
    try:
        text = content.decode(name)
    except LookupError:
        raise InputError(f"There is no encoding `{name}`. Give one such as utf-8, cp1251 or gbk.") from None
    except UnicodeDecodeError as error:
        if b"\0" in content and not name.startswith("utf-16"):
            raise _not_text(content, path, encoding) from None
        line = len(re.split(r"\r*\n|\r", content[: error.start].decode(name, "replace")))
        fitting = [other for other in _USUAL_ENCODINGS if _decoded(content, other)]
        advice = "save the file as UTF-8"
        if fitting and not mark and encoding != UTF8_ONLY:
            advice = f"name its encoding, as in --encoding {' or '.join(fitting)}"
        raise InputError(f"{path}, line {line}: this is not {name}. Fix the line, or {advice}.") from None
    if "\0" in text:
        raise _not_text(content, path, encoding)
    # One --encoding serves all of a command's files, and an 8-bit encoding would garble those in UTF-8 unnoticed.
    if not (codecs.lookup(name).name.startswith("utf") or content.isascii()) and _decoded(content, "utf-8"):
        raise InputError(f"{path} is UTF-8, not {name}. Leave out --encoding, and save any other files as UTF-8 too.")
    return text.removeprefix("\ufeff")


def _decoded(content: bytes | bytearray, encoding: str) -> str:
    with suppress(UnicodeDecodeError):
        return content.decode(encoding)
    return ""


def _not_text(content: bytes | bytearray, path: Path, encoding: str | None) -> InputError:
    for name in ("utf-16-le", "utf-16-be"):
        text = _decoded(content, name)
        if encoding != UTF8_ONLY and "\n" in text and "\0" not in text:
            return InputError(f"{path} seems to be UTF-16 without a byte-order mark. Give --encoding {name}.")
    return InputError(f"{path} is not a text file, and its format is not read. Save a table as .xlsx or CSV.")


def numbered_lines(text: str, strip: bool = True) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank. `str.splitlines` would also break at a U+2028 inside a caption."""
    for number, match in enumerate(re.finditer(r"(?m)^.*", text), start=1):
        stripped = match[0].strip()
        if stripped:
            yield number, stripped if strip else match[0]


class JsonLines(list[Any]):
    """The records of a JSON Lines file."""

    line_numbers: list[int]


def parse_json(text: str, path: Path) -> Any:
    """Parse JSON or JSON Lines."""
    try:
        return from_json(text)
    except ValueError as error:
        lines = list(numbered_lines(text))
        opening = [line for _, line in lines[:3]]
        if not any(line.startswith("{") and line.endswith("}") for line in opening) or opening[0].startswith("["):
            raise InputError(f"{path}: invalid JSON ({error}). Fix it, or copy it again if it is cut off.") from None
    records = JsonLines(_parse_line(line, path, number) for number, line in lines)
    records.line_numbers = [number for number, _ in lines]
    return records


def _parse_line(line: str, path: Path, number: int) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        raise InputError(f"{path}, line {number}: invalid JSON ({cause}). Fix or remove the line.") from None


def validated(layout: type[T], content: Any, label: str, expected: str) -> T:
    """Check parsed JSON against the type `layout`. An error names the first mistake, and says what is `expected`."""
    try:
        return _adapter(layout).validate_python(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        keys = first["loc"]
        if isinstance(content, JsonLines) and keys and isinstance(keys[0], int):
            label, keys = f"{label}, line {content.line_numbers[keys[0]]}", keys[1:]
        location = f", at {'.'.join(map(str, keys))}" if keys else ""
        raise InputError(f"{label}{location}: {first['msg']}. It should be {expected}.") from None
