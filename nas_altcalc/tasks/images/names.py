"""Telling when two files mean the same image: 42, "42", "42.jpg" and "val/COCO_val2014_000000000042.jpg"."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Generic, TypeVar

from nas_altcalc.messages import InputError, first_few

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
_SUFFIX = re.compile("(?i)(" + "|".join(map(re.escape, (*PHOTO_SUFFIXES, ".mp4", ".avi", ".webm"))) + ")$")
_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)(?:\.0)?")

T = TypeVar("T")
_Parts = tuple[str, ...]


def image_key(id_: int | str) -> str:
    """Return a name without its extension, spelt alike on every system."""
    name = unicodedata.normalize("NFC", str(id_).strip()).replace("\\", "/")
    return _SUFFIX.sub("", name.removeprefix("./"))


def is_file_name(text: str) -> bool:
    return _SUFFIX.search(text.strip()) is not None


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def number_in(name: int | str) -> int | None:
    """Return 42 for a name such as `photos/COCO_test2014_000000000042.jpg`."""
    last = _parts(image_key(name))[0]
    return int(last) if last.isascii() and last.isdigit() and len(last) < 19 else None


def plain_id(id_: int | str) -> int | str:
    """Return a whole number as an int, also where a program has quoted it or written 42.0."""
    text = str(id_).strip()
    number = re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:\.0)?", text)
    return int(number[1]) if number else text


class NameIndex(Generic[T]):
    """Finds values by an image's name, spelt exactly or else with other leading folders or zeros."""

    def __init__(self, named: Iterable[tuple[int | str, T]]) -> None:
        self._exact = {image_key(name): value for name, value in named}

    def find(self, *names: int | str) -> T | None:
        """Look up one image, trying its `names` in order."""
        keys = [image_key(name) for name in names]
        for key in keys:
            if key in self._exact:
                return self._exact[key]
        for key in keys:
            similar = self._similar_keys(_parts(key))
            if any(self._exact[other] is not self._exact[similar[0]] for other in similar):
                raise InputError(f"`{key}` could mean several images ({first_few(similar)}). Write its name in full.")
            if similar:
                return self._exact[similar[0]]
        return None

    def _similar_keys(self, parts: _Parts) -> list[str]:
        """Two names match if one ends with the other: train/1 may be data/train/1, but never test/1."""
        by_whole, by_ending = self._by_parts
        shorter = [key for count in range(1, len(parts)) for key in by_whole.get(parts[:count], ())]
        return shorter + by_ending.get(parts, [])

    @cached_property
    def _by_parts(self) -> tuple[dict[_Parts, list[str]], dict[_Parts, list[str]]]:
        by_whole, by_ending = defaultdict(list), defaultdict(list)
        for key in self._exact:
            parts = _parts(key)
            by_whole[parts].append(key)
            for count in range(1, len(parts) + 1):
                by_ending[parts[:count]].append(key)
        return by_whole, by_ending


def _parts(key: str) -> _Parts:
    """Return the file name, as a plain number where it is one, and then the folders from the innermost."""
    file_name, *folders = reversed(key.split("/"))
    number = _NUMBER.fullmatch(file_name)
    return (number[1] if number else file_name, *folders)
