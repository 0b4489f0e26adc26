"""The integer ids that COCO's test server wants in place of file names."""

from collections.abc import Sequence
from pathlib import Path

from typing_extensions import TypedDict

from nas_altcalc.files.json_text import parse_json, validated
from nas_altcalc.files.text import UTF8_ONLY, read_text
from nas_altcalc.messages import InputError, counted, examples, note
from nas_altcalc.tasks.captioning.data.names import NameIndex, number_in


class _Image(TypedDict):
    id: int
    file_name: str


class _ImageInfo(TypedDict):
    images: list[_Image]


def ids_in_names(names: Sequence[str]) -> dict[str, int]:
    ids = {name: number for name in names if (number := number_in(name)) is not None}
    if unnumbered := [name for name in names if name not in ids]:
        raise InputError(
            f"Images whose names hold no COCO id: {counted(unnumbered)}. List their ids with --image-info."
        )
    return _distinct(ids)


def ids_listed(names: Sequence[str], path: Path) -> dict[str, int]:
    """Of those of `names` that an image_info file lists. COCO's test-dev is a part of a larger folder."""
    expected = "COCO's image_info_*.json, whose `images` each have `id` and `file_name`"
    images = validated(_ImageInfo, parse_json(read_text(path, UTF8_ONLY), path), str(path), expected)["images"]
    files = NameIndex((image["file_name"], image["id"]) for image in images)
    numbers = {str(image["id"]): image["id"] for image in images}  # features may go by these
    ids = {name: id_ for name in names if (id_ := numbers.get(name, files.find(name))) is not None}
    if not ids:
        raise InputError(f"{path} lists none of the images ({examples(names)}). Give the file of their set.")
    if unlisted := [name for name in names if name not in ids]:
        note(f"Images left out because {path} does not list them: {counted(unlisted)}.")
    if absent := sorted(set(numbers.values()) - set(ids.values())):
        note(f"Images of {path} that were not given, and that a test server will ask for: {counted(absent)}.")
    return _distinct(ids)


def _distinct(ids: dict[str, int]) -> dict[str, int]:
    owners: dict[int, str] = {}
    for name, id_ in ids.items():
        if owners.setdefault(id_, name) != name:
            raise InputError(f"{owners[id_]} and {name} would both have the id {id_}. Caption one set at a time.")
    return ids
