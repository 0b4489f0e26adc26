"""Text files as people save them: packed or not, in any encoding, with any line ends."""

import bz2
import codecs
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from nas_altcalc.messages import InputError

MAX_BYTES = 4 * 2**30  # once unpacked
UTF8_ONLY = "utf-8"  # as the `encoding` of a file that no --encoding applies to, so that no message advises one
_USUAL_ENCODINGS = ("cp1252", "cp1251", "gbk", "shift_jis")
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,  # the level, then a block or the end
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}. Check the path.")


def not_read(path: object, kind: str) -> InputError:
    return InputError(
        f"{path} is {kind}, which is not read. Save it as .xlsx, CSV or JSON Lines, with a row for each record."
    )


@contextmanager
def open_unpacked(path: Path) -> Iterator[Any]:
    """A file's bytes, or those of the one file in an archive, as a stream that can `peek`."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            start = file.peek()
            opens = [decompress for magic, decompress in _DECOMPRESSORS.items() if re.match(magic, start)]
            if start.startswith(b"PK\x03\x04"):
                yield stack.enter_context(_zip_member(file, path))
            else:
                yield stack.enter_context(opens[0](file)) if opens else file
    except (*_DAMAGE, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise unreadable(path, error) from error
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


def _zip_member(file: IO[bytes], path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    if "xl/workbook.xml" in archive.namelist():  # which stays whole
        file.seek(0)
        return file
    if "content.xml" in archive.namelist():
        raise not_read(path, "an OpenDocument file")
    # macOS adds a hidden file beside each one that it packs.
    members = [one for one in archive.infolist() if one.file_size and PurePosixPath(one.filename).name[:1] != "."]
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
    """The lines of files that match line by line. A blank line counts, unless it is at the end of them all."""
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
    return unix_lines(decode_text(content, path, encoding), lone_return).replace("\n\ufeff", "\n")  # of joined files


def unix_lines(text: str, lone_return: str = "\n") -> str:
    """Where lines are counted, a lone carriage return should be a space. It ends lines where nothing else does."""
    if "\r" not in text:
        return text
    text = re.sub(r"\r+\n", "\n", text)
    return text.replace("\r", lone_return if "\n" in text.strip() else "\n")


def decode_text(content: bytes | bytearray, path: Path, encoding: str | None) -> str:
    """Strictly, in the encoding that the file's byte-order mark or else `encoding` names, which is UTF-8 by default."""
    mark = _MARKS.get(bytes(content[:3])) or _MARKS.get(bytes(content[:2]))
    name = mark or encoding or "utf-8"
    try:
        text = content.decode(name)
    except LookupError:
        raise InputError(f"There is no encoding `{name}`. Give one such as utf-8, cp1251 or gbk.") from None
    except UnicodeDecodeError as error:
        if b"\0" in content and not name.startswith("utf-16"):
            raise _not_text(content, path, encoding) from None
        line = len(re.split(r"\r*\n|\r", content[: error.start].decode(name, "replace")))
        fitting = [] if mark or encoding == UTF8_ONLY else [e for e in _USUAL_ENCODINGS if _decoded(content, e)]
        advice = f"name its encoding, as in --encoding {' or '.join(fitting)}" if fitting else "save the file as UTF-8"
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
    for name in ("utf-16-le", "utf-16-be") if encoding != UTF8_ONLY else ():
        text = _decoded(content, name)
        if "\n" in text and "\0" not in text:
            return InputError(f"{path} seems to be UTF-16 without a byte-order mark. Give --encoding {name}.")
    return InputError(f"{path} is not a text file, and its format is not read. Save a table as .xlsx or CSV.")


def numbered_lines(text: str, strip: bool = True) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. `str.splitlines` would also break at a U+2028 inside a caption."""
    for number, match in enumerate(re.finditer(r"(?m)^.*", text), start=1):
        if stripped := match[0].strip():
            yield number, stripped if strip else match[0]
