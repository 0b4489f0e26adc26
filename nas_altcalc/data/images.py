"""What every reader of captions or features hands to `prepare`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

_EXTENSION = re.compile(r"\.(jpe?g|png|gif|bmp|webp|tiff?)$", re.IGNORECASE)


class Caption(NamedTuple):
    text: str  # scored against
    words: list[str]  # trained on


@dataclass
class CaptionedImage:
    name: str
    captions: list[Caption] = field(default_factory=list)
    coco_id: int | None = None
    split: str | None = None

    @property
    def id(self) -> int | str:
        return self.name if self.coco_id is None else self.coco_id

    @property
    def keys(self) -> list[str]:
        """The keys under which another file may refer to this image."""
        return [image_key(self.name), image_key(self.id)]

    def key_in(self, source: "FeatureSource") -> str | None:
        """The key of this image's features, if `source` has any."""
        return next((key for key in self.keys if key in source.region_counts), None)


class FeatureSource(Protocol):
    """Features that can be sized up first and then read once, so that they need not fit in memory."""

    region_counts: Mapping[str, int]  # by image key
    size: int
    dtype: np.dtype

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each image's key and its [regions, size] features, in any order."""


def image_key(id_: int | str) -> str:
    """One spelling for 42, "42" and "42.jpg"."""
    return _EXTENSION.sub("", str(id_).strip())


def examples(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
