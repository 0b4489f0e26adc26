"""Records that each name an image and give captions: the rows of a table, or the objects of a JSON file."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from nas_altcalc.errors import InputError
from nas_altcalc.files.cells import is_marked_missing, unpack
from nas_altcalc.notes import counted, examples, note
from nas_altcalc.tasks.captioning.data.images import Caption, CaptionedImage, split_named
from nas_altcalc.tasks.captioning.data.names import is_file_name, plain_id
from nas_altcalc.tasks.captioning.data.readers.captions import columns as naming
from nas_altcalc.tasks.captioning.data.readers.captions.columns import ColumnChoice, Columns, Record

CAPTION_NUMBER = re.compile(r"(#[A-Za-z_-]{1,8})?#\d+$")  # of `photo.jpg#0`, or with a language, `photo.jpg#enc#0`
_SET = ("true", "1", "1.0", "yes", "y", "t", "x")

Header = tuple[str, ...]


class RecordReader:
    """Takes values out of one file's records, and keeps count of all that it passes over."""

    def __init__(self, label: str, choice: ColumnChoice, images: Sequence[Record]) -> None:
        """`images` are the records that may give a split."""
        self._label, self._choice = label, choice
        self._split = None if images and naming.split_column(images[0]) else naming.split_column_by_values(images)
        self._headers: dict[Header, None] = {}
        self._read: set[str | None] = {self._split}
        self._flagged: list[object] = []
        self._flags_set: set[str] = set()
        self._missing: list[object] = []
        # A file has few kinds of record, and may have millions of each.
        self._split_column, self._flag_columns = cache(naming.split_column), cache(naming.flag_columns)
        self._caption_columns: dict[tuple[Header, bool], list[str]] = {}

    def saw(self, record: Record, *read: str | None) -> Header:
        self._headers[header := tuple(record)] = None
        self._read.update(read)
        return header

    def name(self, record: Record, column: str, place: str) -> int | str:
        self._read.add(column)
        value = record.get(column)
        if type(value) not in (int, float, str) or not str(value).strip() or is_marked_missing(value):
            raise InputError(
                f"{place}: `{column}` is {value!r:.40}. Write the image's file name or id there, "
                "or name another column with --image-column."
            )
        return plain_id(value)  # type: ignore[arg-type]

    def split(self, record: Record, place: str) -> str | None:
        self._read.add(column := self._split_column(self.saw(record)) or self._split)
        value = record.get(column) if column else None
        if value is None or value == "" or is_marked_missing(value):
            return None
        if split := split_named(str(value)):
            return split
        raise InputError(f"{place}: `{str(value)[:40]}` is not a split. Write train, val or test.")

    def captions(self, record: Record, image: object, place: str, nested: bool = False) -> list[Caption]:
        """`nested` is for an object inside a caption column, which is the one that the user may have named."""
        columns = self._find_captions(header := self.saw(record), nested, place)
        self._read.update(columns, flags := self._flag_columns(header))
        if raised := [flag for flag in flags if str(record[flag]).lower() in _SET]:
            self._flagged.append(image)
            self._flags_set.update(raised)
            return []
        captions = [text for column in columns for text in self._captions_in(record[column], column, image, place)]
        tokens = record.get("tokens")
        if columns in (["raw"], ["tokens"]) and len(captions) == 1 and tokens and _are_strings(tokens):  # Karpathy's
            return [Caption(captions[0].text or " ".join(tokens), tokens)]
        # In a series of columns, an image with fewer captions leaves cells empty.
        return [caption for caption in captions if caption.text or len(columns) == 1]

    def _find_captions(self, header: Header, nested: bool, place: str) -> list[str]:
        if (header, nested) not in self._caption_columns:
            choice = ColumnChoice() if nested else self._choice
            columns = naming.caption_columns(header, choice)
            if not columns and "tokens" in header and not choice.caption:
                columns = ["tokens"]
            if not columns:
                wanted = f"`{choice.caption}`" if choice.caption else "captions"
                advice = "These are boxes, for --boxes." if "bbox" in header else "Name theirs with --caption-column."
                raise InputError(f"{place} has the keys {list(header)!r:.200}, and none for {wanted}. {advice}")
            naming.require_one_series(columns, choice, place)
            if columns != ["tokens"] and not naming.caption_columns(header, choice, likely=False):
                note(f"{self._label}: the captions were taken from `{'`, `'.join(columns)}`.")
            self._caption_columns[header, nested] = columns
        return self._caption_columns[header, nested]

    def _captions_in(self, value: Any, column: str, image: object, place: str) -> Iterator[Caption]:
        value = unpack(value) if isinstance(value, str) else value
        is_list = isinstance(value, list | tuple)
        are_tokens = is_list and "token" in column.lower() and _are_strings(value) and " " not in "".join(value)
        for item in [" ".join(value)] if are_tokens else value if is_list else [value]:
            if is_marked_missing(item):
                self._missing.append(image)
                yield from () if is_list else [Caption("")]
            elif item is None or isinstance(item, str):
                yield Caption(item if item and not item.isspace() else "")
            elif isinstance(item, Mapping):
                yield from self.captions(item, image, place, nested=True)
            elif item and _are_strings(item):
                yield Caption(" ".join(item))
            else:
                raise InputError(f"{place}: `{column}` is {value!r:.40}. Write a caption or a list of captions there.")

    def report(self) -> None:
        label = self._label
        if self._split:
            note(f"{label}: the splits were taken from `{self._split}`.")
        if self._flagged:
            flags = "` or `".join(sorted(self._flags_set))
            count = f"{len(self._flagged):,} (of {examples(self._flagged)})"
            note(f"{label}: captions left out because they are flagged `{flags}`: {count}.")
        if self._missing:
            count = f"{len(self._missing):,} (of {examples(self._missing)})"
            note(f"{label}: values such as NaN or #N/A that were taken as empty: {count}.")
        seen = dict.fromkeys(column for header in self._headers for column in header)
        note_unread(label, [column for column in seen if column not in self._read], self._choice)


def note_unread(label: str, columns: Iterable[str], choice: ColumnChoice) -> None:
    columns = [column for column in columns if not naming.is_bookkeeping(column)]
    if unread := [f"`{column[:40]}`" for column in columns]:
        names = ", ".join(unread) if len(unread) <= 20 else counted(unread)
        advice = (
            "" if choice.predicted else " If captions are among them, name all their columns with --caption-column."
        )
        if not choice.predicted and any(map(naming.suggests_splits, columns)):
            advice += " A column of splits is read if all its values are train, val or test."
        note(f"{label}: left unread: {names}.{advice}")


def gather(records: Sequence[tuple[str, Record]], label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    """Images in the order of first mention. Each record comes with its place, for messages."""
    reader = RecordReader(label, choice, [record for _, record in records])
    images: dict[int | str, CaptionedImage] = {}
    found: dict[Header, Columns] = {}
    for place, record in records:
        columns = found.get(header := tuple(record)) or found.setdefault(header, require_columns(header, choice, place))
        name = unnumbered(reader.name(record, columns.name, place))
        image = images.setdefault(name, CaptionedImage(str(name)))
        id_ = unnumbered(reader.name(record, columns.id, place)) if columns.id else name
        if image.captions and image.id != id_:
            raise InputError(f"{place}: {name} has the ids {image.id} and {id_}. Fix one, or use --image-column.")
        image.coco_id = None if id_ == image.name else id_
        image.captions += [Caption(text.strip(), words) for text, words in reader.captions(record, name, place)]
        if split := reader.split(record, place):
            if image.split not in (None, split):
                raise InputError(f"{place}: {name} is in both `{image.split}` and `{split}`. Keep it in one split.")
            image.split = split
    reader.report()
    return list(images.values())


def require_columns(header: Sequence[str], choice: ColumnChoice, place: str) -> Columns:
    if not (columns := naming.find_columns(header, choice)):
        named = [
            f"`{name}`" for name in (choice.image, choice.caption) if name and not naming.column_named(header, name)
        ]
        lacking = " or ".join(named) or ("the caption" if any(map(naming.is_image_column, header)) else "the image")
        advice = "" if choice.predicted else ", or name them with --image-column and --caption-column"
        raise InputError(
            f"{place} has the keys or columns {list(header)!r:.200}, and none for {lacking}. "
            f"Call them `image_id` and `caption`{advice}."
        )
    naming.require_unambiguous(header, (columns.name, columns.id, *columns.captions), place)
    return columns


def unnumbered(name: int | str) -> int | str:
    """`photo.jpg#0` and `42#0` name a caption of an image, whereas `issue#3` may be the image's whole name."""
    if isinstance(name, int) or "#" not in name:
        return name
    stem = CAPTION_NUMBER.sub("", name)
    return plain_id(stem) if is_file_name(stem) or stem[-1:].isdigit() else name


def _are_strings(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
