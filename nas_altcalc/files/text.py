"""Text files as people save them."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files.containers import open_unpacked

MAX_BYTES = 4 * 2**30  # once unpacked
_ENCODING_ADVICE = "name its encoding with --encoding, such as cp1252, cp1251, gbk or shift_jis"
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with every kind of line end as a line feed. See `decode_text` for `encoding`."""
    content = bytearray()
    with open_unpacked(path) as file:
        for block in iter(partial(file.read, 2**24), b""):
            content += block
            if len(content) > MAX_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB of text. Give it in parts.")
    text = decode_text(bytes(content), path, encoding)
    if "\0" in text:
        raise _not_text(path)
    return re.sub(r"\r+\n|\r", "\n", text)


def decode_text(content: bytes, path: Path, encoding: str | None = None, advice: str = _ENCODING_ADVICE) -> str:
    """Strictly, in the encoding that the file's byte-order mark or else `encoding` names, which is UTF-8 by default."""
    name = _MARKS.get(content[:3]) or _MARKS.get(content[:2]) or encoding or "utf-8"
    try:
        text = content.decode(name)
    except LookupError:
        raise InputError(f"There is no encoding `{name}`. Give one such as utf-8, cp1251 or gbk.") from None
    except UnicodeDecodeError as error:
        if b"\0" in content and name == "utf-8":
            raise _not_text(path) from None
        line = len(re.split(r"\r*\n|\r", content[: error.start].decode(name, "replace")))
        raise InputError(f"{path}, line {line}: this is not {name}. Fix the line, or {advice}.") from None
    # One --encoding serves all of a command's files, and an 8-bit encoding would garble those in UTF-8 unnoticed.
    if not (codecs.lookup(name).name.startswith("utf") or content.isascii()) and _is_utf8(content):
        raise InputError(f"{path} is UTF-8, not {name}. Leave out --encoding, and save any other files as UTF-8 too.")
    return text.removeprefix("\ufeff")


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _not_text(path: Path) -> InputError:
    return InputError(
        f"{path} is not plain text. Save a spreadsheet as .xlsx or CSV, unpack a tar archive, "
        "or give --encoding utf-16-le for UTF-16 without a byte-order mark."
    )


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. `str.splitlines` would also break at a U+2028 inside a caption."""
    for number, line in enumerate(text.split("\n"), start=1):
        if stripped := line.strip():
            yield number, stripped
