"""From caption files to images with their captions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_altcalc.errors import InputError
from nas_altcalc.files.delimited import find_table
from nas_altcalc.files.reading import FILE, is_list_of_objects, load, records_in
from nas_altcalc.files.records import ROW, Records, bare, is_missing, text_of, unpack
from nas_altcalc.notes import counted, examples, note
from nas_altcalc.tasks.captioning.data.images import Caption, CaptionedImage, split_named
from nas_altcalc.tasks.captioning.data.names import image_key, is_file_name, is_url, plain_id
from nas_altcalc.tasks.captioning.data.readers import caption_fields as fields
from nas_altcalc.tasks.captioning.data.readers.caption_fields import ColumnChoice, last_part
from nas_altcalc.tasks.captioning.data.readers.caption_formats import (
    CAPTION_NUMBER,
    is_row,
    listed_images,
    without_header,
)

__all__ = ["ColumnChoice", "images_in", "read_caption_file", "read_captions"]

_ANY_COLUMNS = ColumnChoice()
_FLAGS = ("isrejected", "isprecanned", "rejected", "precanned")  # VizWiz's spam, and its stock sentence
_SET = ("true", "1", "1.0", "yes", "y", "t", "x")
_PROMPTERS = ("human", "user", "prompter", "question", "system", "tool")


def read_captions(
    paths: Sequence[Path], choice: ColumnChoice = _ANY_COLUMNS, encoding: str | None = None
) -> list[CaptionedImage]:
    """The images of all the files, each under names that no other has."""
    images = [image for path in paths for image in read_caption_file(path, choice, encoding)]
    for image in images:
        # Hugging Face's names start from each metadata file's own folder, and so recur from folder to folder.
        if len(paths) > 1 and image.file.stem == "metadata":
            image.name = f"{image.file.absolute().parent.name}/{image.name}"
    owners: dict[str, CaptionedImage] = {}
    for image in images:
        if (other := owners.setdefault(image_key(image.name), image)) is not image:
            raise _repeated(other, image)
    for image in images:
        if (other := owners.setdefault(image_key(image.id), image)) is image:
            continue
        if image_key(other.id) == image_key(image.id):
            raise _repeated(other, image)
        if not choice.image:
            raise InputError(
                f"{image.file}: {image.id} could mean either of two images, since it is the id of {image.name} and the "
                f"name of {other.name}. Name the key that your other files go by with --image-column."
            )
        return [replace(image, coco_id=None) for image in images]
    return images


def _repeated(first: CaptionedImage, second: CaptionedImage) -> InputError:
    if first.split and second.split and first.split != second.split:
        return InputError(
            f"{second.file}: {second.name} is in both `{first.split}` and `{second.split}`. Keep it in one split."
        )
    if first.file != second.file:
        return InputError(f"{second.name} is in both {first.file} and {second.file}. Keep it in one file.")
    return InputError(f"{first.file} repeats images ({first.name}, {second.name}). Give each one entry and one name.")


def read_caption_file(
    path: Path, choice: ColumnChoice = _ANY_COLUMNS, encoding: str | None = None
) -> list[CaptionedImage]:
    images = images_in(load(path, encoding), str(path), choice)
    for image in images:
        image.file = path
    return images


def images_in(content: Any, label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    """`content` is what `load` gives, or parsed JSON."""
    if isinstance(content, Mapping):
        parts = {key: part for key, part in content.items() if split_named(str(key)) and _holds_images(part)}
        if parts:
            if others := [key for key, value in content.items() if key not in parts and is_list_of_objects(value)]:
                note(f"{label}: keys left unread, since they name no split: {counted(others)}.")
            return [
                replace(image, split=image.split or split_named(key))
                for key, part in parts.items()
                for image in images_in(part, f"{label}, `{key}`", choice)
            ]
        if listed := listed_images(content, label, choice):
            return _from_benchmark(*listed, choice)
    if isinstance(content, str):
        if rows := find_table(content, label, choice.header_rank, is_row):
            content = Records.of_rows(rows, label).under_header()
            del rows  # which are as large as the file
        elif (lines := without_header(content, label, choice)) is not None:
            content, choice = lines, choice._replace(image=ROW if choice.image == ROW else None, caption=None)
    return _from_table(records_in(content, label, choice.header_rank, ("image", "caption")), choice)


def _holds_images(value: Any) -> bool:
    return value == [] or isinstance(value, Mapping) or is_list_of_objects(value)


def _from_benchmark(records: Records, id_field: str, choice: ColumnChoice) -> list[CaptionedImage]:
    """Its captions stay as they are published, spaces and all."""
    chosen = "filename" if bare(choice.image or "") == "imageid" else fields.image_field(records, choice)
    is_numbering = id_field == "cocoid" and chosen in ("filename", "cocoid", "imgid")
    name = "filename" if is_numbering else chosen
    names = _names(records, name, choice)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{records.label} repeats images ({examples(repeated)}). Give each one entry and one name.")
    ids = records.fields.get(id_field if is_numbering or id_field != "cocoid" else name, [None] * len(records))
    ids = [None if id_ is None else plain_id(id_) for id_ in ids]
    images = {name: CaptionedImage(str(name), coco_id=id_) for name, id_ in zip(names, ids, strict=True)}
    for image, number in zip(images.values(), records.fields.get("imgid", ()), strict=False):
        image.place = number if isinstance(number := plain_id(number), int) else None
        if choice.image:
            image.choose_numbering(chosen)
    holder = "annotations" if id_field == "id" else "sentences"
    records = replace(records, fields=records.fields | {name: names})
    _add_captions(images, *fields.with_caption_fields(records, choice, name, holder), name, choice, {"filename"})
    return list(images.values())


def _from_table(records: Records, choice: ColumnChoice) -> list[CaptionedImage]:
    """Images in the order of their first mention."""
    if not records:
        return []
    by_row = choice.image == ROW and not records.find(ROW)
    if not records.has_names:
        first = records.first_row()
        if len(first) < 2:
            raise InputError(
                f"{records.label} names no images; it starts with {first[0][:60]!r}. Give a table with the columns "
                "`image` and `caption`, or Karpathy, COCO or MSR-VTT JSON. Other formats are not read."
            )
        if not any(is_file_name(cell) or is_url(cell) or cell.isdecimal() for cell in first):
            records = records.under_header()
    name = fields.image_field(records, choice._replace(image=None) if by_row else choice)
    id_field = None if choice.image else records.find(*fields.IDS)
    if records.from_rows:
        records = _mended(records, name, id_field)
    names = _names(records, name, choice)
    images: dict[int | str, CaptionedImage] = {}
    for index, (key, id_) in enumerate(
        zip(names, _names(records, id_field, choice) if id_field else names, strict=True)
    ):
        if key not in images:
            place = index if is_url(str(key)) else None
            images[key] = CaptionedImage(
                str(key), [], None if id_ == str(key) else id_, place=place, goes_by_place=by_row
            )
        elif images[key].id != id_:
            raise InputError(f"{records.where(index)}: {key} has the ids {images[key].id} and {id_}. Fix one of them.")
    if is_url(str(names[0])) and not by_row:
        keys = fields.could_be_keys(records)
        for image in images.values():
            image.key_fields = keys
    records = replace(records, fields=records.fields | {name: names})
    _add_captions(images, *fields.with_caption_fields(records, choice, name), name, choice, {id_field})
    for image in images.values():
        # Beside an image, a text file holds a caption on each line.
        texts = [text for caption in image.captions for text in caption.text.split("\n") if text.strip()]
        if name == FILE and records.unit == "at":
            image.captions = [Caption(text.strip()) for text in texts]
        else:
            image.captions = [
                c if c.text == c.text.strip() else c._replace(text=c.text.strip()) for c in image.captions
            ]
    return list(images.values())


def _mended(records: Records, name: str, id_field: str | None) -> Records:
    """A spreadsheet may name an image on its first row only, or in a merged cell."""
    names, columns, filled = records[name], list(records.fields.values()), []
    if list(map(bare, records.fields))[1:] == ["commentnumber", "comment"]:
        for index, number in enumerate(columns[1]):  # one row of Kaggle's Flickr30k has spaces for its second pipe
            columns[2][index] = columns[2][index] or text_of(number).partition(" ")[2].strip()
    for index, cell in enumerate(map(text_of, columns[0])):
        is_alone = " " in cell and not is_file_name(cell) and all(cells[index] == "" for cells in columns[1:])
        if is_alone and not (index and len(columns) == 2 and names is columns[1]):
            raise InputError(
                f"{records.where(index)}: {cell[:60]!r} is not a row of the table. Fix or remove the line."
            )
    naming = [names, records[id_field or name]]
    for index in range(1, len(records)):
        if names[index] == "" and naming[1][index] == "" and not is_url(text_of(names[index - 1])):
            for cells in naming:
                cells[index] = cells[index - 1]
            filled.append(names[index])
    if filled and filled[0]:
        note(f"{records.label}: rows that name no image, and were given to the image above them: {counted(filled)}.")
    return records


def _names(records: Records, field: str, choice: ColumnChoice) -> list[int | str]:
    """`photo.jpg#0` and `42#0` name a caption of an image, whereas `issue#3` may be the image's whole name."""
    plain: dict[Any, int | str] = {}
    cells = records[field]
    for index, cell in enumerate(cells):
        if isinstance(cell, bool | list | dict) or (cell not in plain and (is_missing(cell) or not str(cell).strip())):
            raise InputError(
                f"{records.where(index)}: `{field}` is {cell!r:.40}. Write the image's file name or id there."
            )
        if cell not in plain:
            stem = CAPTION_NUMBER.sub("", str(cell))
            plain[cell] = plain_id(stem if is_file_name(stem) or stem[-1:].isdigit() else cell)
    return [plain[cell] for cell in cells]


def _add_captions(
    images: Mapping[int | str, CaptionedImage],
    records: Records,
    columns: list[str],
    name: str,
    choice: ColumnChoice,
    read: set[str | None],
) -> None:
    label, owners = records.label, [images[key] for key in records.fields[name]]
    split = fields.split_field(records)
    _add_splits(owners, records, split)
    left_out, marks = _left_out(records, owners, columns)
    missing = []
    captions = [_captions_in(records, column, is_only=len(columns) == 1) for column in columns]
    for index, (image, *cells) in enumerate(zip(owners, *captions, strict=True)):
        for caption in () if index in left_out else (caption for cell in cells for caption in cell):
            if caption is None:
                missing.append(image.name)
            elif caption.text or len(columns) == 1:  # in a series, an image with fewer captions leaves cells empty
                image.captions.append(caption)
    if missing:
        count = f"{len(missing):,} (of {examples(missing)})"
        note(f"{label}: captions that are absent, or are such as NaN or #N/A, and were taken as empty: {count}.")
    fields.note_unread(records, {name, split, *columns, *marks, *read}, choice)


def _add_splits(owners: list[CaptionedImage], records: Records, field: str | None) -> None:
    texts = list(map(text_of, records[field])) if field else []
    splits = {text: split_named(text) for text in set(texts) if text and not is_missing(text)}
    for index, (image, text) in enumerate(zip(owners, texts, strict=False)):
        if text not in splits:
            continue
        if not splits[text]:
            raise InputError(f"{records.where(index)}: `{text[:40]}` is not a split. Write train, val or test.")
        if image.split not in (None, splits[text]):
            raise InputError(
                f"{records.where(index)}: {image.name} is in both `{image.split}` and `{splits[text]}`. "
                "Keep it in one split."
            )
        image.split = splits[text]


def _left_out(records: Records, owners: list[CaptionedImage], columns: list[str]) -> tuple[set[int], list[str]]:
    """The records that are flagged, or are a conversation's prompts, and the fields that say so."""
    left_out, marks = set(), []
    are_turns = "." in columns[0] and last_part(columns[0]) in ("value", "content", "text")
    for name, cells in records.fields.items():
        is_speaker = are_turns and last_part(name) in ("from", "role")
        if is_speaker or bare(last_part(name)) in _FLAGS:
            marks.append(name)
            values, reason = (_PROMPTERS, "prompts, by") if is_speaker else (_SET, "flagged")
            if found := [index for index, cell in enumerate(cells) if str(cell).lower() in values]:
                count = f"{len(found):,} (of {examples(owners[index].name for index in found[:4])})"
                note(f"{records.label}: texts left out because they are {reason} `{name}`: {count}.")
                left_out.update(found)
    return left_out, marks


def _captions_in(records: Records, column: str, is_only: bool) -> list[list[Caption | None]]:
    """Each record's. None stands for a value that is marked as missing."""
    cells, leaf = records[column], last_part(column)
    has_texts = any(isinstance(cell, str) for cell in cells)

    def caption_of(item: Any, index: int) -> Caption | None:
        if is_missing(item):
            return None
        if item and _are_strings(item):
            return Caption(" ".join(item))
        if isinstance(item, list | dict) or not (isinstance(item, str) or has_texts):
            raise InputError(f"{records.where(index)}: `{column}` is {item!r:.40}. Write a caption or a list of them.")
        return Caption("" if str(item).isspace() else str(item))

    found: list[list[Caption | None]] = []
    for index, cell in enumerate(map(unpack, cells)):
        are_tokens = "token" in leaf.lower() and _are_strings(cell) and " " not in "".join(cell)
        items = (
            []
            if cell is None and not is_only
            else cell
            if isinstance(cell, list | tuple) and not are_tokens
            else [cell]
        )
        found.append([caption_of(item, index) for item in items])
    if leaf in ("raw", "tokens"):  # Karpathy's, which are trained on as they are
        for captions, tokens in zip(found, records.fields.get(column.removesuffix(leaf) + "tokens", ()), strict=False):
            if len(captions) < 2 and tokens and _are_strings(tokens):
                captions[:] = [Caption((captions and captions[0] and captions[0].text) or " ".join(tokens), tokens)]
    return found


def _are_strings(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
