"""An image with its captions, which is what every caption reader returns, and how other files refer to it."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nas_altcalc.messages import InputError, first_few, note
from nas_altcalc.tasks.images.names import NameIndex, is_url, number_in, plain_id

_SPLIT_OF = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Caption(NamedTuple):
    text: str  # the reference for scoring
    words: Sequence[str] = ()  # the training target; a reader fills it only if the file has tokens


@dataclass
class CaptionedImage:
    name: str
    captions: list[Caption] = field(default_factory=list)
    coco_id: int | str | None = None
    split: str | None = None
    file: Path = Path()  # the caption file that it was read from
    number: int | None = None  # its `imgid` or the row of its URL, by which other files may refer to it
    known_by_number: bool = False  # whether the user has said that they do
    key_fields: Sequence[str] = ()  # other numeric columns of the caption file that they could refer to

    def choose_numbering(self, column: str) -> None:
        """Follow --image-column on whether a bare number is this image's `imgid`."""
        self.known_by_number = column == "imgid"
        if not self.known_by_number:
            self.number = None

    @property
    def id(self) -> int | str:
        return self.name if self.coco_id is None else self.coco_id

    @property
    def names(self) -> tuple[str, int | str]:
        return self.name, self.id


def index_images(images: Iterable[CaptionedImage]) -> NameIndex[CaptionedImage]:
    return NameIndex((name, image) for image in images for name in image.names)


def split_named(word: str) -> str | None:
    """Return the split that a word such as `restval`, `Validation` or `val2014` stands for."""
    return _SPLIT_OF.get(re.sub(r"20\d\d$", "", word.strip().lower()))


_Matches = dict[str, CaptionedImage]


def match_by_number(names: Collection[str], images: Sequence[CaptionedImage], label: object) -> _Matches | None:
    """Return the image for each of `names` if they are `imgid`s or rows, and None if they are ordinary names.

    Bare numbers can be read either way, so the reading that finds more images wins. A tie is reported.
    """
    numbered = {image.number: image for image in images if image.number is not None}
    if not numbered or len(numbered) < len(images):
        return None
    are_rows = is_url(images[0].name)
    # Downloaders call a row's photograph 00000042.jpg, whereas an `imgid` stands alone.
    parsed = {name: number_in(name) if are_rows else plain_id(name) for name in names}
    numbers = {name: number for name, number in parsed.items() if isinstance(number, int)}
    if len(numbers) < len(parsed):
        return None
    counts_from_one = are_rows and 0 not in numbers.values() and max(numbered) + 1 in numbers.values()
    first = 1 if counts_from_one else 0
    by_number = {name: numbered[number - first] for name, number in numbers.items() if number - first in numbered}
    if images[0].known_by_number:
        return by_number

    by_name = _match_by_name(names, images)
    if len(by_number) > len(by_name):
        keys = images[0].key_fields
        if keys:
            raise InputError(
                f"The numbers in {label} could be the rows of {images[0].file}, or its `{'` or `'.join(keys)}`. "
                f"Choose with --image-column {keys[0]} or --image-column row."
            )
        meaning = f"rows of {images[0].file}, counted from {first}" if are_rows else "`imgid`, not as file names"
        note(f"The numbers in {label} were taken as {meaning}.")
        return by_number
    if len(by_number) == len(by_name) and not are_rows:
        _report_tie(by_number, by_name, label)
    return None


def _match_by_name(names: Collection[str], images: Sequence[CaptionedImage]) -> _Matches:
    index, matches = index_images(images), {}
    for name in names:
        with suppress(InputError):  # a name that could mean several images
            image = index.find(name)
            if image:
                matches[name] = image
    return matches


def _report_tie(by_number: _Matches, by_name: _Matches, label: object) -> None:
    ambiguous = [name for name in by_number if by_number[name] is not by_name.get(name)]
    if not ambiguous:
        return
    name = next((name for name in ambiguous if name in by_name), ambiguous[0])
    other = by_name[name].name if name in by_name else "no image"
    problem = (
        f"The ids in {label} ({first_few(ambiguous)}) could mean either of two things: "
        f"{name} is {by_number[name].name} by `imgid`, but {other} by"
    )
    if not isinstance(by_number[name].coco_id, int):
        raise InputError(f"{problem} file name. Choose with --image-column imgid or --image-column filename.")
    note(f"{problem} `cocoid`, which was taken. For the first, give --image-column imgid.")
