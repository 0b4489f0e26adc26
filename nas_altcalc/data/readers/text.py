"""Text files as people save them."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from nas_altcalc.errors import InputError


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. `str.splitlines` would also break at a U+2028 inside a caption."""
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        if stripped := line.strip():
            yield number, stripped
