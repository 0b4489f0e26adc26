"""What every reader of captions hands on."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nas_altcalc.tasks.captioning.data.names import NameIndex

_SPLIT_OF = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Caption(NamedTuple):
    text: str  # scored against
    words: Sequence[str] = ()  # trained on; as it is read, a caption has only the tokens that its file gives


@dataclass
class CaptionedImage:
    name: str
    captions: list[Caption] = field(default_factory=list)
    coco_id: int | str | None = None
    split: str | None = None
    file: Path = Path()  # where it was read
    place: int | None = None  # in that file, where other files may go by it: its `imgid`, or a URL's row
    goes_by_place: bool = False  # whether the user has said that they do
    key_fields: Sequence[str] = ()  # of that file, whose numbers they could go by instead

    def choose_numbering(self, column: str) -> None:
        """Follow --image-column on whether a bare number is this image's `imgid`."""
        self.goes_by_place = column == "imgid"
        self.place = self.place if self.goes_by_place else None

    @property
    def id(self) -> int | str:
        return self.name if self.coco_id is None else self.coco_id

    @property
    def names(self) -> tuple[str, int | str]:
        """All that another file may call this image."""
        return self.name, self.id


def index_images(images: Iterable[CaptionedImage]) -> NameIndex[CaptionedImage]:
    return NameIndex((name, image) for image in images for name in image.names)


def split_named(word: str) -> str | None:
    """The split that a word such as `restval`, `Validation` or `val2014` stands for."""
    return _SPLIT_OF.get(re.sub(r"20\d\d$", "", word.strip().lower()))
