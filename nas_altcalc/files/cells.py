"""What a cell holds besides plain text: a list, or a program's mark for a missing value."""

import ast
import json
import math
import re
from contextlib import suppress

# The marks of pandas, R and databases, and then a spreadsheet's errors in any language: #N/A, #VALUE!, #NAME?, #Н/Д.
_MISSING = re.compile(r"(?i:-?nan|n/a|<na>|null|#n/?a)|NA|NaT|None|\\N|#N/A N/A|#NV|#[A-ZА-Я]/[A-ZА-Я]|#[^\sa-z]+[!?]")
_ITEM = re.compile(r"""'(?:[^'\\]|\\[\\'"ntxu])*'|"(?:[^"\\]|\\[\\'"ntxu])*"|nan|None""")
_PRINTED_LIST = re.compile(rf"\[(?:(?:{_ITEM.pattern})[\s,]*)+\]")


def is_marked_missing(value: object) -> bool:
    if isinstance(value, str):
        return _MISSING.fullmatch(value.strip()) is not None
    return isinstance(value, float) and math.isnan(value)


def unpack(cell: str) -> object:
    """A list in one cell is JSON, or as Python prints it or, without commas, as NumPy does."""
    if not cell.startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        content = json.loads(cell)
        if isinstance(content, dict) or not any(type(item) in (int, bool) for item in content):
            json.dumps(content, ensure_ascii=False).encode()  # refuses half of a surrogate pair
            return content
    if _PRINTED_LIST.fullmatch(cell):
        with suppress(SyntaxError, ValueError):
            return [item if is_marked_missing(item) else ast.literal_eval(item) for item in _ITEM.findall(cell)]
    return cell
