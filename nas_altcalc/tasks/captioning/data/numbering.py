"""Bare numbers that could be images' names, or their places in a caption file: Karpathy's `imgid`, or a URL's row."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from nas_altcalc.messages import InputError, examples, note
from nas_altcalc.tasks.captioning.data.images import CaptionedImage, index_images
from nas_altcalc.tasks.captioning.data.names import is_url, number_in, plain_id

Found = dict[str, CaptionedImage]


def by_place(names: Collection[str], images: Sequence[CaptionedImage], label: object) -> Found | None:
    """The image that each of `names` means, if they are places. None if they are to be looked up as names.

    The reading that finds more images is taken. A tie between two readings that differ is reported.
    """
    at_place = {image.place: image for image in images if image.place is not None}
    if not at_place or len(at_place) < len(images):
        return None
    are_rows = is_url(images[0].name)
    # Downloaders call a row's photograph 00000042.jpg, whereas an `imgid` stands alone.
    read = number_in if are_rows else plain_id
    numbers = {name: number for name in names if isinstance(number := read(name), int)}
    if len(numbers) < len(set(names)):
        return None
    first = int(are_rows and 0 not in numbers.values() and max(at_place) + 1 in numbers.values())
    placed = {name: at_place[number - first] for name, number in numbers.items() if number - first in at_place}
    if images[0].goes_by_place:
        return placed
    named = _by_name(names, images)
    if len(placed) > len(named):
        if keys := images[0].key_fields:
            raise InputError(
                f"The numbers in {label} could be the rows of {images[0].file}, or its `{'` or `'.join(keys)}`. "
                f"Choose with --image-column {keys[0]} or --image-column row."
            )
        meaning = f"rows of {images[0].file}, counted from {first}" if are_rows else "`imgid`, not as file names"
        note(f"The numbers in {label} were taken as {meaning}.")
        return placed
    if len(placed) == len(named) and not are_rows:
        _report_doubt(placed, named, label)
    return None


def _by_name(names: Collection[str], images: Sequence[CaptionedImage]) -> Found:
    index, found = index_images(images), {}
    for name in names:
        with suppress(InputError):  # a name that could mean several images
            if image := index.find(name):
                found[name] = image
    return found


def _report_doubt(placed: Found, named: Found, label: object) -> None:
    if not (doubtful := [name for name in placed if placed[name] is not named.get(name)]):
        return
    name = next((name for name in doubtful if name in named), doubtful[0])
    other = named[name].name if name in named else "no image"
    doubt = (
        f"The ids in {label} ({examples(doubtful)}) could mean either of two things: "
        f"{name} is {placed[name].name} by `imgid`, but {other} by"
    )
    if not isinstance(placed[name].coco_id, int):
        raise InputError(f"{doubt} file name. Choose with --image-column imgid or --image-column filename.")
    note(f"{doubt} `cocoid`, which was taken. For the first, give --image-column imgid.")
