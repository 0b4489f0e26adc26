"""Telling when two files mean the same image: 42, "42", "42.jpg" and "val/COCO_val2014_000000000042.jpg"."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Generic, TypeVar

from nas_altcalc.messages import InputError, examples

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
_SUFFIX = re.compile("(?i)(" + "|".join(map(re.escape, (*PHOTO_SUFFIXES, ".mp4", ".avi", ".webm"))) + ")$")
_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)(?:\.0)?")

T = TypeVar("T")
_Parts = tuple[str, ...]


def image_key(id_: int | str) -> str:
    """A name without its extension, spelt alike on every system."""
    name = unicodedata.normalize("NFC", str(id_).strip()).replace("\\", "/")
    return _SUFFIX.sub("", name.removeprefix("./"))


def is_file_name(text: str) -> bool:
    return _SUFFIX.search(text.strip()) is not None


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def number_in(name: int | str) -> int | None:
    """42, of `photos/COCO_test2014_000000000042.jpg` and the like."""
    last = _parts(image_key(name))[0]
    return int(last) if last.isascii() and last.isdigit() and len(last) < 19 else None


def plain_id(id_: int | str) -> int | str:
    """A whole number as an int, also where a program has quoted it or written 42.0."""
    text = str(id_).strip()
    return int(number[1]) if (number := re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:\.0)?", text)) else text


class NameIndex(Generic[T]):
    """Finds things by an image's name, spelt exactly or else with other leading folders or zeros."""

    def __init__(self, named: Iterable[tuple[int | str, T]]) -> None:
        self._exact = {image_key(name): thing for name, thing in named}

    def find(self, *names: int | str) -> T | None:
        """`names` are all of one image, the most telling first."""
        keys = [image_key(name) for name in names]
        for key in keys:
            if key in self._exact:
                return self._exact[key]
        for key in keys:
            alike = self._alike(_parts(key))
            if any(self._exact[other] is not self._exact[alike[0]] for other in alike):
                raise InputError(f"`{key}` could mean several images ({examples(alike)}). Write its name in full.")
            if alike:
                return self._exact[alike[0]]
        return None

    def _alike(self, parts: _Parts) -> list[str]:
        """The keys that end as this name does, or as which it ends: train/1 may be data/train/1, but never test/1."""
        whole, ending = self._by_parts
        shorter = [key for count in range(1, len(parts)) for key in whole.get(parts[:count], ())]
        return shorter + ending.get(parts, [])

    @cached_property
    def _by_parts(self) -> tuple[dict[_Parts, list[str]], dict[_Parts, list[str]]]:
        """The keys by all their parts, and by each of their endings."""
        whole, ending = defaultdict(list), defaultdict(list)
        for key in self._exact:
            whole[parts := _parts(key)].append(key)
            for count in range(1, len(parts) + 1):
                ending[parts[:count]].append(key)
        return whole, ending


def _parts(key: str) -> _Parts:
    """The last part first, as a plain number where it is one, and then the folders from the innermost."""
    last, *folders = reversed(key.split("/"))
    return (number[1] if (number := _NUMBER.fullmatch(last)) else last, *folders)
