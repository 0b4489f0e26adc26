"""JSON and JSON Lines, with mistakes that name their place."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from nas_altcalc.files.text import numbered_lines
from nas_altcalc.messages import InputError

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Lines(list[Any]):
    """The records of JSON Lines."""

    numbers: list[int]  # of their lines


def parse_json(text: str, path: Path) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        lines = list(numbered_lines(text))
        if not any(line.startswith("{") and line.endswith("}") for _, line in lines[:3]) or lines[0][1][0] == "[":
            raise InputError(f"{path}: invalid JSON ({error}). Fix it, or copy it again if it is cut off.") from None
    records = Lines(_parse_line(line, path, number) for number, line in lines)
    records.numbers = [number for number, _ in lines]
    return records


def _parse_line(line: str, path: Path, number: int) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        raise InputError(f"{path}, line {number}: invalid JSON ({cause}). Fix or remove the line.") from None


def validated(layout: type[T], content: Any, label: str, expected: str) -> T:
    try:
        return _adapter(layout).validate_python(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        keys = first["loc"]
        if isinstance(content, Lines) and keys and isinstance(keys[0], int):
            label, keys = f"{label}, line {content.numbers[keys[0]]}", keys[1:]
        place = f", at {'.'.join(map(str, keys))}" if keys else ""
        raise InputError(f"{label}{place}: {first['msg']}. It should be {expected}.") from None
