"""JSON and JSON Lines, with mistakes that name their place."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from nas_altcalc.errors import InputError
from nas_altcalc.files.text import numbered_lines

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Lines(list[Any]):
    """The records of JSON Lines."""

    places: list[str]  # of each, for messages


def parse_json(text: str, path: Path) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        lines = list(numbered_lines(text))
        if not (len(lines) > 1 and lines[0][1].startswith("{") and lines[0][1].endswith("}")):
            raise InputError(f"{path}: invalid JSON ({error}). Fix it, or copy it again if it is cut off.") from None
    places = [f"{path}, line {number}" for number, _ in lines]
    records = Lines(_parse_line(line, place) for place, (_, line) in zip(places, lines, strict=True))
    records.places = places
    return records


def _parse_line(line: str, place: str) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        raise InputError(f"{place}: invalid JSON ({cause}). Fix or remove the line.") from None


def validated(layout: type[T], content: Any, label: str, expected: str) -> T:
    try:
        return _adapter(layout).validate_python(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        keys = first["loc"]
        if isinstance(content, Lines) and keys and isinstance(keys[0], int):
            label, keys = content.places[keys[0]], keys[1:]
        place = f", at {'.'.join(map(str, keys))}" if keys else ""
        raise InputError(f"{label}{place}: {first['msg']}. It should be {expected}.") from None
