"""JSON and JSON Lines: which of the layouts a file has."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_altcalc.errors import InputError
from nas_altcalc.files.json_text import Lines, parse_json
from nas_altcalc.tasks.captioning.data.images import CaptionedImage, split_named
from nas_altcalc.tasks.captioning.data.readers.captions import benchmarks
from nas_altcalc.tasks.captioning.data.readers.captions.columns import (
    ColumnChoice,
    Record,
    caption_columns,
    find_columns,
    is_image_column,
)
from nas_altcalc.tasks.captioning.data.readers.captions.records import gather, note_unread

Entries = Iterable[tuple[str, Any]]  # each with its place, for messages
_USUAL_WRAPPERS = ("data", "annotations", "images", "results")
_ABOUT_THE_FILE = ("info", "licenses", "categories")


def read(text: str, path: Path, choice: ColumnChoice) -> list[CaptionedImage] | None:
    if not text.lstrip().startswith(("{", "[")):
        return None
    content = parse_json(text, path)
    if isinstance(content, Lines):
        return _gather(zip(content.places, content, strict=True), str(path), choice)
    return read_content(content, str(path), choice)


def read_content(content: Any, label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    """`content` is parsed JSON, and `label` names it in messages."""
    if not isinstance(content, Mapping):
        return _gather(_numbered(content, label), label, choice)
    lists = {key: value[0] for key, value in content.items() if _is_list_of_objects(value)}
    if (images := _read_benchmark(content, lists, label, choice)) is not None:
        return images
    if lists.keys().isdisjoint(_USUAL_WRAPPERS) and (columns := find_columns(list(map(str, content)), choice)):
        if isinstance(names := content.get(columns.name), list | Mapping):
            return _gather(_numbered(_rows(content, names, label), label), label, choice)
        return _gather([(label, content)], label, choice)  # one line of JSON Lines
    if wrappers := _split_keys(content) or _wrapping_key(content, lists):
        others = [key for key, value in content.items() if isinstance(value, list | Mapping) and key not in wrappers]
        note_unread(label, [str(key) for key in others if key not in _ABOUT_THE_FILE], choice)
        return [
            replace(image, split=image.split or split_named(key))
            for key in wrappers
            for image in read_content(content[key], f"{label}, `{key}`", choice)
        ]
    return _gather(_by_image(content, label, choice), label, choice._replace(image=None))


def _read_benchmark(
    content: Record, lists: Mapping[str, Record], label: str, choice: ColumnChoice
) -> list[CaptionedImage] | None:
    """`lists` has the first object of each of the content's lists."""
    listed = list(lists.get("images", ()))
    has_captions = content.get("annotations") or "sentences" in listed or caption_columns(listed, choice)
    if listed and not has_captions and not choice.caption:
        raise InputError(
            f"{label} lists images but has no captions, like the image_info files of COCO's test sets. To caption "
            "those images for the test server, give it to `caption` as --image-info."
        )
    if isinstance(content.get("annotations"), Mapping):
        return None
    if "annotations" in content and ("images" in content or "image_id" in lists.get("annotations", ["image_id"])):
        return benchmarks.read_coco(content, label, choice)
    if "videos" in content and ("sentences" in content or "videos" not in lists):
        return benchmarks.read_msrvtt(content, label, choice)
    if "sentences" in listed:
        return benchmarks.read_karpathy(content, label, choice)
    return None


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def _split_keys(content: Record) -> list[str]:
    def holds_images(value: Any) -> bool:
        return value == [] or isinstance(value, Mapping) or _is_list_of_objects(value)

    return [key for key, value in content.items() if split_named(str(key)) and holds_images(value)]


def _wrapping_key(content: Record, lists: Mapping[str, Record]) -> list[str]:
    """The key, such as `data`, under which the images stand. There is none where the keys are the images."""
    if usual := [
        key for key in (*_USUAL_WRAPPERS, "captions") if key in lists or isinstance(content.get(key), Mapping)
    ]:
        return usual[:1]
    naming = [key for key, first in lists.items() if any(is_image_column(str(column)) for column in first)]
    return naming if len(naming) == 1 and (len(content) == 1 or len(lists) < len(content)) else []


def _numbered(records: Iterable[Any], label: str) -> Entries:
    return ((f"{label}, entry {number}", record) for number, record in enumerate(records, start=1))


def _rows(columns: Record, names: list[Any] | Record, label: str) -> list[Record]:
    """Of a table that is stored by column: as lists or, as pandas writes it, as objects whose keys are the rows."""
    kept: Record = {key: cells for key, cells in columns.items() if isinstance(cells, type(names))}
    if uneven := [key for key, cells in kept.items() if len(cells) != len(names)]:
        raise InputError(f"{label}: `{uneven[0]}` does not have {len(names):,} entries. Give it one for each image.")
    if isinstance(names, list):
        return [dict(zip(kept, row, strict=True)) for row in zip(*kept.values(), strict=True)]
    return [{key: cells.get(row) for key, cells in kept.items()} for row in names]


def _by_image(content: Record, label: str, choice: ColumnChoice) -> Iterator[tuple[str, Record]]:
    for name, value in content.items():
        for element in value if _is_list_of_objects(value) else [value]:
            record = element if isinstance(element, Mapping) else {choice.caption or "caption": element}
            yield f"{label}, at {name}", {"image": name, **record}


def _gather(entries: Entries, label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    entries = list(entries)
    for place, record in entries:
        if not isinstance(record, Mapping):
            raise InputError(f'{place} is {record!r:.40}. Write an object: {{"image_id": 42, "caption": "A dog."}}.')
    return gather(entries, label, choice)
