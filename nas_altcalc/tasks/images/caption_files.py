"""From caption files to images with their captions."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_altcalc.files.reading import FILE, find_table, is_list_of_objects, load, records_in
from nas_altcalc.files.records import ROW, Records, is_missing, normalised_name, parse_cell, text_of
from nas_altcalc.memory import gc_paused
from nas_altcalc.messages import InputError, count_and_list, first_few, note
from nas_altcalc.tasks.images.caption_fields import (
    ID_FIELDS,
    ColumnChoice,
    caption_fields,
    image_field,
    key_fields,
    last_part,
    note_unread,
    split_field,
    url_field,
)
from nas_altcalc.tasks.images.caption_formats import CAPTION_NUMBER, benchmark_records, headerless_records, is_row
from nas_altcalc.tasks.images.captioned import Caption, CaptionedImage, split_named
from nas_altcalc.tasks.images.names import image_key, is_file_name, is_url, plain_id

_ANY_COLUMNS = ColumnChoice()
_FLAGS = ("isrejected", "isprecanned", "rejected", "precanned")  # VizWiz's spam, and its stock sentence
_TRUE_VALUES = ("true", "1", "1.0", "yes", "y", "t", "x")
_PROMPTERS = ("human", "user", "prompter", "question", "system", "tool")


@gc_paused()
def read_captions(
    paths: Sequence[Path], choice: ColumnChoice = _ANY_COLUMNS, encoding: str | None = None
) -> list[CaptionedImage]:
    """Return the images of all the files, and check that no two share a name or an id."""
    images = []
    for path in paths:
        for image in images_in(load(path, encoding), str(path), choice):
            image.file = path
            # Hugging Face's names start from each metadata file's folder, and so recur from folder to folder.
            if len(paths) > 1 and path.stem == "metadata":
                image.name = f"{path.absolute().parent.name}/{image.name}"
            images.append(image)
    filled = {image.file for image in images}
    empty = [path for path in paths if path not in filled]
    if filled and empty:
        note(f"Caption files that hold no captions: {count_and_list(empty)}.")
    by_key: dict[str, CaptionedImage] = {}
    for image in images:
        other = by_key.setdefault(image_key(image.name), image)
        if other is not image:
            raise _repeated_error(other, image)
    for image in images:
        other = by_key.setdefault(image_key(image.id), image)
        if other is image:
            continue
        if image_key(other.id) == image_key(image.id):
            raise _repeated_error(other, image)
        if not choice.image:
            raise InputError(
                f"{image.file}: {image.id} could mean either of two images, since it is the id of {image.name} and the "
                f"name of {other.name}. Name the key that your other files go by with --image-column."
            )
        return [replace(image, coco_id=None) for image in images]  # the user chose the names, so the ids are dropped
    return images


def _repeated_error(first: CaptionedImage, second: CaptionedImage) -> InputError:
    if first.split and second.split and first.split != second.split:
        return InputError(
            f"{second.file}: {second.name} is in both `{first.split}` and `{second.split}`. Keep it in one split."
        )
    if first.file != second.file:
        return InputError(f"{second.name} is in both {first.file} and {second.file}. Keep it in one file.")
    return InputError(f"{first.file} repeats images ({first.name}, {second.name}). Give each one entry and one name.")


def images_in(content: Any, label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    """Return the images in `content`, which is what `load` gives, or parsed JSON."""
    if isinstance(content, Mapping):
        parts = {key: part for key, part in content.items() if split_named(str(key)) and _holds_images(part)}
        if parts:
            others = [key for key, value in content.items() if key not in parts and is_list_of_objects(value)]
            if others:
                note(f"{label}: keys left unread, since they name no split: {count_and_list(others)}.")
            return [
                replace(image, split=image.split or split_named(key))
                for key, part in parts.items()
                for image in images_in(part, f"{label}, `{key}`", choice)
            ]
        benchmark = benchmark_records(content, label, choice)
        if benchmark:
            return _from_benchmark(*benchmark, choice)
    if isinstance(content, str):
        rows = find_table(content, label, choice.header_rank, is_row)
        if rows:
            content = Records.of_rows(rows, label).under_header()
            del rows  # they are as large as the file
        else:
            lines = headerless_records(content, label, choice)
            if lines is not None:
                content = lines
                choice = choice._replace(image=ROW if choice.image == ROW else None, caption=None)
    return _from_table(records_in(content, label, choice.header_rank, ("image", "caption")), choice)


def _holds_images(value: Any) -> bool:
    return value == [] or isinstance(value, Mapping) or is_list_of_objects(value)


def _from_benchmark(records: Records, id_field: str, choice: ColumnChoice) -> list[CaptionedImage]:
    """Read a published format, which has a record for each image."""
    chosen = "filename" if normalised_name(choice.image or "") == "imageid" else image_field(records, choice)
    name = chosen
    if id_field == "cocoid":
        # Karpathy's `cocoid` and `imgid` are two numberings of `filename`, between which --image-column chooses.
        if chosen in ("filename", "cocoid", "imgid"):
            name = "filename"
        else:
            id_field = chosen
    names = _image_names(records, name)
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{records.label} repeats images ({first_few(repeated)}). Give each one entry and one name.")
    images = {name: CaptionedImage(str(name)) for name in names}
    absent = [None] * len(records)
    numbers = zip(records.fields.get(id_field, absent), records.fields.get("imgid", absent), strict=True)
    for image, (id_, imgid) in zip(images.values(), numbers, strict=True):
        image.coco_id = None if is_missing(id_) else plain_id(id_)
        image.number = int(imgid) if text_of(imgid).isdecimal() else None
        if choice.image:
            image.choose_numbering(chosen)
    records = replace(records, fields=records.fields | {name: names})
    parent = "annotations" if "annotations" in records.fields else "sentences"
    records, columns = caption_fields(records, choice, name, parent)
    read = _add_captions([images[key] for key in records.fields[name]], records, columns, tidy=str)
    note_unread(records, [name, "filename", *read], choice)
    return list(images.values())


def _from_table(records: Records, choice: ColumnChoice) -> list[CaptionedImage]:
    """Read a table, in which an image may have many records. Images come in the order of their first mention."""
    if records and not records.has_names:
        first = records.first_row()
        if len(first) < 2:
            raise InputError(
                f"{records.label} names no images; it starts with {first[0][:60]!r}. Give a table with the columns "
                "`image` and `caption`, or Karpathy, COCO or MSR-VTT JSON. Other formats are not read."
            )
        if not any(is_file_name(cell) or is_url(cell) or cell.isdecimal() for cell in first):
            records = records.under_header()
    if not records:
        return []
    by_row = choice.image == ROW and not records.find(ROW)
    name = url_field(records) if by_row else image_field(records, choice)
    id_field = None if choice.image else records.find(*ID_FIELDS)
    if records.from_rows:
        _repair_rows(records, name, id_field)
    names = _image_names(records, name)
    ids = _image_names(records, id_field) if id_field not in (None, name) else names
    are_urls = is_url(str(names[0]))
    keys = key_fields(records) if are_urls else ()
    images: dict[int | str, CaptionedImage] = {}
    for index, (key, id_) in enumerate(zip(names, ids, strict=True)):
        if key not in images:
            image = CaptionedImage(str(key), coco_id=None if id_ == str(key) else id_)
            images[key] = image
            if are_urls:
                image.number, image.known_by_number, image.key_fields = index, by_row, keys
        elif images[key].id != id_:
            raise InputError(f"{records.where(index)}: {key} has the ids {images[key].id} and {id_}. Fix one of them.")

    changed: dict[str, list[Any]] = {name: names}
    for field, cells in records.fields.items():
        has_raw = last_part(field) == "tokens" and field.replace("tokens", "raw") in records.fields
        if name == FILE and records.unit == "at" and field in ("txt", "caption"):  # a caption on each line of a file
            changed[field] = [text and re.split(r"\s*\n", text) for text in cells]
        elif records.unit == "row" and has_raw:
            changed[field] = [None] * len(records)  # as in any table, the tokeniser cuts a Parquet file's `raw`
    records, columns = caption_fields(replace(records, fields=records.fields | changed), choice, name)
    read = _add_captions([images[key] for key in records.fields[name]], records, columns, tidy=str.strip)
    note_unread(records, [name, id_field, *read], choice)
    return list(images.values())


def _repair_rows(records: Records, name: str, id_field: str | None) -> None:
    """Refuse stray lines, and fill in the names that a spreadsheet gives only on an image's first row."""
    names, columns = records[name], list(records.fields.values())
    if list(map(normalised_name, records.fields))[1:] == ["commentnumber", "comment"]:
        for index, number in enumerate(columns[1]):  # one row of Kaggle's Flickr30k has spaces for its second pipe
            columns[2][index] = columns[2][index] or text_of(number).partition(" ")[2].strip()
    for index, cell in enumerate(map(text_of, columns[0])):
        is_alone = " " in cell and not is_file_name(cell) and all(cells[index] == "" for cells in columns[1:])
        is_further_caption = index > 0 and len(columns) == 2 and names is columns[1]  # of the image above
        if is_alone and not is_further_caption:
            raise InputError(
                f"{records.where(index)}: {cell[:60]!r} is not a row of the table. Fix or remove the line."
            )
    ids, filled = records[id_field or name], []
    for index in range(1, len(records)):
        if names[index] == "" and ids[index] == "" and not is_url(text_of(names[index - 1])):
            names[index], ids[index] = names[index - 1], ids[index - 1]
            filled.append(names[index])
    if filled and filled[0]:
        note(
            f"{records.label}: rows that name no image, and were given to the image above them: "
            f"{count_and_list(filled)}."
        )


def _image_names(records: Records, field: str) -> list[int | str]:
    """Return the name or id of each record's image."""
    cells = (cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in records[field])
    texts = [str(cell) if type(cell) in (str, int, float) else "" for cell in cells]
    plain = {}
    for text in dict.fromkeys(texts):
        if is_missing(text) or not text.strip():
            index = texts.index(text)
            raise InputError(
                f"{records.where(index)}: `{field}` is {records[field][index]!r:.40}. Name the image there."
            )
        # `photo.jpg#0` and `42#0` name a caption of an image, whereas `issue#3` may be the image's whole name.
        stem = CAPTION_NUMBER.sub("", text) if "#" in text else ""
        plain[text] = plain_id(stem if stem and (is_file_name(stem) or stem[-1].isdigit()) else text)
    return [plain[text] for text in texts]


def _add_captions(
    images: list[CaptionedImage], records: Records, columns: list[str], tidy: Callable[[str], str]
) -> list[str | None]:
    """Give each record's captions and split to its entry in `images`, and return the fields that were read."""
    split = split_field(records)
    _add_splits(images, records, split)
    left_out, flag_fields = _left_out(records, images, columns)
    leaf, is_series = last_part(columns[0]), len(columns) > 1
    missing = []
    # Karpathy's `tokens` are trained on as they are.
    tokens = records.fields.get(columns[0].removesuffix(leaf) + "tokens") if leaf in ("raw", "tokens") else None
    has_texts = any(isinstance(cell, str) for column in columns for cell in records[column])
    for index, cells in enumerate(zip(*(records[column] for column in columns), strict=True)):
        if index in left_out:
            continue
        items = [item for cell in cells for item in _captions_in(cell, leaf) if not is_series or item not in (None, "")]
        if tokens and len(items) == 1 and tokens[index] and _are_strings(tokens[index]):
            text = items[0] if isinstance(items[0], str) and items[0].strip() and not is_missing(items[0]) else ""
            images[index].captions.append(Caption(tidy(text) or " ".join(tokens[index]), tokens[index]))
            continue
        for item in items:
            if is_missing(item):
                missing.append(images[index].name)
            elif isinstance(item, str) or (has_texts and not isinstance(item, list | dict)):
                images[index].captions.append(Caption("" if str(item).isspace() else tidy(str(item))))
            elif item and _are_strings(item):
                images[index].captions.append(Caption(tidy(" ".join(item))))
            else:
                raise InputError(f"{records.where(index)}: `{columns[0]}` is {item!r:.40}. Write a caption there.")
    if missing:
        note(
            f"{records.label}: captions that are absent, or are such as NaN or #N/A, and were taken as empty: "
            f"{len(missing):,} (of {first_few(missing)})."
        )
    return [split, *columns, *flag_fields]


def _captions_in(cell: Any, field: str) -> Sequence[Any]:
    """Return the captions in a cell. A list holds several, unless it holds the tokens of one."""
    cell = parse_cell(cell)
    if not isinstance(cell, list | tuple):
        return [cell]
    are_tokens = "token" in field.lower() and _are_strings(cell) and " " not in "".join(cell)
    return [" ".join(cell)] if are_tokens else cell


def _add_splits(images: list[CaptionedImage], records: Records, field: str | None) -> None:
    texts = list(map(text_of, records[field])) if field else []
    splits = {text: split_named(text) for text in set(texts) if text and not is_missing(text)}
    for index, (image, text) in enumerate(zip(images, texts, strict=False)):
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


def _left_out(records: Records, images: list[CaptionedImage], columns: list[str]) -> tuple[set[int], list[str]]:
    """Return the records that are flagged or are a conversation's prompts, and the fields that say so."""
    left_out, flag_fields = set(), []
    # Beside a `caption`, `from: human` says who wrote it, and marks no prompt.
    parent = columns[0].partition(".")[0] if "caption" not in columns[0].lower() else ""
    for name, cells in records.fields.items():
        is_speaker = name in (f"{parent}.from", f"{parent}.role")
        if is_speaker or normalised_name(last_part(name)) in _FLAGS:
            flag_fields.append(name)
            values, reason = (_PROMPTERS, "prompts, by") if is_speaker else (_TRUE_VALUES, "flagged")
            found = [index for index, cell in enumerate(cells) if str(cell).lower() in values]
            if found:
                count = f"{len(found):,} (of {first_few(images[index].name for index in found[:4])})"
                note(f"{records.label}: texts left out because they are {reason} `{name}`: {count}.")
                left_out.update(found)
    return left_out, flag_fields


def _are_strings(value: object) -> bool:
    return isinstance(value, list | tuple) and set(map(type, value)) <= {str}
