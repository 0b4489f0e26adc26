"""Finding the fields of a caption file that hold the image, its captions and its split."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nas_altcalc.files.reading import is_list_of_objects
from nas_altcalc.files.records import Records, field_named, normalised_name, parse_cell, text_of, words_of
from nas_altcalc.messages import note
from nas_altcalc.tasks.images.captioned import split_named
from nas_altcalc.tasks.images.names import is_file_name, is_url

# Field names as `bare` spells them, in order of preference.
_NAME_FIELDS = (
    *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "filepath", "imgpath"),
    *("image", "images", "img", "photo", "picture", "file", "path", "video"),
)
ID_FIELDS = ("cocoid", "imageid", "imgid", "videoid")
_IMAGE_FIELDS = (
    *_NAME_FIELDS,
    *ID_FIELDS,
    *("name", "id", "imgname", "imagekey", "key", "imageurl", "imageurls", "imgurl", "url"),
)
_LIKELY_SPLITS = ("set", "setname", "splitname", "partition", "phase", "fold")
_CAPTION = "(caption|comment|sentence|text|description|raw|reference|prediction)s?"
_PREDICTED = "(pred|predicted|predictions?|generated|hypothesis)"
# For fields such as `caption_str` and `report`, as `words_of` spells them.
_LIKELY_CAPTIONS = (
    "txt",
    *(rf"(\w+ )?{word}( \w+)?" for word in ("captions?", _CAPTION, _PREDICTED)),
    *(r"(cap|ref)s?( \d+)?", "paragraph", "report", "title", "conversations?|messages"),
)
_ABOUT_A_CAPTION = re.compile(r"\b(ids?|idx|index|no|num|number|count|len|length|tokens|detected|score|and)\b")
_BOOKKEEPING = re.compile(
    r"|(unnamed:)?\d+|index|(sen|sent|sentence|caption|img|image|coco|video)?ids?|(comment|caption)(number|no)|\w*url"
    r"|license|height|width|datecaptured|filepath|textdetected|category|starttime|endtime|conf|objects|boxes|tokens"
)


class ColumnChoice(NamedTuple):
    """The columns that the user named, if any."""

    image: str | None = None
    caption: str | None = None  # several stand between commas
    predicted: bool = False  # whether the file holds a system's captions, perhaps beside their references

    def header_rank(self, cells: list[str]) -> int:
        """Return how surely these cells are a caption file's header, from 0 to 3."""
        if len(cells) < 2 or any("://" in cell for cell in cells):
            return 0
        has_named_image = self.image and not self.image.isdecimal() and field_named(cells, self.image)
        if not (has_named_image or field_named(cells, *_IMAGE_FIELDS)):
            return 0
        has_named_caption = self.caption and field_named(cells, self.caption, *self.caption.split(","))
        if has_named_caption or _certain_caption_fields(cells):
            return 3
        return 2 if usual_caption_fields(cells, self.predicted) else 0

    def advice(self, option: str, usual_name: str) -> str:
        """Say how to choose a column. The options of `score` apply to its references, and not to its predictions."""
        return f"Call the right one `{usual_name}`, and no other." if self.predicted else f"Choose with {option}."


def is_image_column(text: str) -> bool:
    return normalised_name(text) in _IMAGE_FIELDS


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def image_field(records: Records, choice: ColumnChoice) -> str:
    if choice.image:
        return records.named(choice.image, "--image-column")[0]
    advice = choice.advice("--image-column", "image_id")
    name, key = records.find(*_IMAGE_FIELDS), records.find("key")
    if not name:
        raise records.question(f"{records.label} has no column that is known to name the image. {advice}")
    if _url_fields(records) and key not in (None, name):  # img2dataset names its files by `key`
        raise records.question(f"{records.label}: the images could be named by `{key}` or `{name}`. {advice}")
    return name


def url_field(records: Records) -> str:
    urls = _url_fields(records)
    if not urls:
        raise records.question(f"--image-column row is for a list of URLs, and {records.label} has none.")
    return field_named(urls, *_IMAGE_FIELDS) or urls[0]


def _url_fields(records: Records) -> list[str]:
    return [name for name, cells in records.fields.items() if is_url(text_of(cells[0]))]


def key_fields(records: Records) -> list[str]:
    """Return the fields of distinct whole numbers, other than row numbers. A downloader may name files by them."""
    keys, rows = [], list(map(str, range(len(records))))
    for name, cells in records.fields.items():
        numbers = [text_of(cell).rpartition("/")[2].partition(".")[0] for cell in cells if not is_url(text_of(cell))]
        is_size = normalised_name(name).endswith(("width", "height"))
        are_ids = len(set(numbers)) == len(records) > 1 and all(map(str.isdecimal, numbers))
        if are_ids and not is_size and [number.lstrip("0") or "0" for number in numbers] != rows:
            keys.append(name)
    return keys


def caption_fields(
    records: Records, choice: ColumnChoice, image: str, parent: str | None = None
) -> tuple[Records, list[str]]:
    """Return the records and their caption fields. `parent` is the field in which a published format keeps captions.

    Captions inside a list of objects get a record each, and so a dotted field, such as `sentences.raw`.
    """
    names = [name for name in records.fields if name != image]
    if choice.caption:
        parts = choice.caption.split(",")
        if not records.matches(choice.caption) and not any(map(records.matches, parts)):
            inner = [part.split(".")[1] if "." in part else part for part in parts]
            parent = next((name for name in names if field_named(_nested_keys(records, name), *inner)), parent)
            if parent and parent in names:
                records = records.exploded(parent)
        fields = records.named(choice.caption, "--caption-column")
    elif parent:
        fields = [parent]
    else:
        fields = usual_caption_fields(dict.fromkeys(map(_parent_field, names)), choice.predicted)
        if not fields and "tokens" in names:
            fields = ["tokens"]
        fields = _require_one_series(records, fields, choice)
        if not _certain_caption_fields(fields) and fields != ["tokens"]:
            note(f"{records.label}: the captions were taken from `{'`, `'.join(fields)}`.")
    return _descend(records, fields, choice)


def _parent_field(name: str) -> str:
    """`sentences.raw` is a caption inside `sentences`, whereas `caption.1` and `caption.en` are only names."""
    outer, _, inner = name.partition(".")
    return outer if _certain_caption_fields([outer]) and usual_caption_fields([inner]) else name


def _descend(records: Records, fields: list[str], choice: ColumnChoice) -> tuple[Records, list[str]]:
    """If the caption field holds objects, look for the captions in their usual fields."""
    outer = fields[0]
    if len(fields) > 1 or (outer in records.fields and not _nested_keys(records, outer)):
        return records, fields
    if outer in records.fields:
        records = records.exploded(outer)
    inner = [name.removeprefix(f"{outer}.") for name in records.fields if name.startswith(f"{outer}.")]
    if not inner:
        return records, fields
    usual = usual_caption_fields(inner, choice.predicted)
    if "caption" in usual:  # it is meant, whatever `text` or `description` stands beside it
        usual = [name for name in usual if name.startswith("caption")]
    for last_resorts in (("value", "content"), ("tokens",)):
        usual = usual or [name for name in inner if name in last_resorts]
    plain_texts = [outer] if outer in records.fields else []  # strings among the objects
    nested = _require_one_series(records, [f"{outer}.{name}" for name in usual], choice)
    records, nested = _descend(records, nested, choice)
    return records, plain_texts + nested


def _nested_keys(records: Records, name: str) -> list[str]:
    """Return the keys of the objects that a field holds, if it holds any."""
    for cell in map(parse_cell, records.fields[name][:1000]):
        items = cell if isinstance(cell, list | tuple) else [cell]
        if is_list_of_objects(items[-1:]):
            return list(map(str, items[-1]))
    return []


def _require_one_series(records: Records, fields: list[str], choice: ColumnChoice) -> list[str]:
    """Unless the user names them, several fields hold captions only as a series: caption_1 or caption_a, and so on."""
    advice = choice.advice("--caption-column", "prediction")
    if not fields:
        if "bbox" in map(last_part, records.fields):
            advice = "These are boxes, for --boxes."
        elif not any(_is_prose(cell) for cells in records.fields.values() for cell in cells[:100]):
            advice = "None holds text. Check that it is the right file."
        raise records.question(f"{records.label} has no column that is known to hold the captions. {advice}")
    stems = {normalised_name(re.sub(r" [a-j]$| ?\d+$", "", words_of(name))) for name in fields}
    if len(stems) > 1:
        raise records.question(f"{records.label}: the captions could be in `{'` or `'.join(fields)}`. {advice}")
    return list({normalised_name(name): name for name in fields}.values())


def _is_prose(cell: object) -> bool:
    text = text_of(cell)
    return any(map(str.isalpha, text)) and not (is_file_name(text) or is_url(text) or split_named(text))


def _certain_caption_fields(names: Iterable[str]) -> list[str]:
    # Without a `b`, a letter more likely names a language, as in `caption_e` and `caption_j`.
    letters = "a-j" if any(re.fullmatch(f"{_CAPTION} b", words_of(name)) for name in names) else "0"
    return [
        name
        for name in names
        if re.fullmatch(rf"{_CAPTION}\d*", normalised_name(name))
        or re.fullmatch(f"{_CAPTION} [{letters}]", words_of(name))
    ]


def usual_caption_fields(names: Iterable[str], predicted: bool = False) -> list[str]:
    """Return the names that fit the first pattern that any fits: predictions, certain captions, then likely ones."""

    def matching(pattern: str) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, words_of(name))]

    fields = matching(f"({_CAPTION} )?{_PREDICTED}( {_CAPTION})?") if predicted else []
    fields = fields or _certain_caption_fields(names)
    for pattern in _LIKELY_CAPTIONS:
        fields = fields or [name for name in matching(pattern) if not _ABOUT_A_CAPTION.search(words_of(name))]
    return fields


def split_field(records: Records) -> str | None:
    """Find it by its name, or else as a field in which every value is a split, such as `set` or `partition`."""
    usual = records.find("split", "subset", "annotations.split")
    if usual:
        return usual
    for name, cells in records.fields.items():
        is_nested = "." in name.removeprefix("annotations.")
        if not is_nested and split_named(text_of(next(filter(None, cells), ""))):
            splits = {split_named(text) for text in set(map(text_of, cells)) if text}
            if None not in splits and ({"train"} < splits or normalised_name(name) in _LIKELY_SPLITS):
                note(f"{records.label}: the splits were taken from `{name}`.")
                return name
    return None


def note_unread(records: Records, read: Iterable[str | None], choice: ColumnChoice) -> None:
    spellings = {normalised_name(name) for name in read if name}
    unread = [name for name in records.fields if normalised_name(name) not in spellings]
    unread = [name for name in unread if not _BOOKKEEPING.fullmatch(normalised_name(last_part(name)))]
    if not unread:
        return
    shown = ", ".join(f"`{name[:40]}`" for name in unread[:20]) + (", ..." if len(unread) > 20 else "")
    message = f"{records.label}: left unread: {shown}."
    if not choice.predicted:
        message += " If captions are among them, name all their columns with --caption-column."
        if field_named(unread, *_LIKELY_SPLITS):
            message += " A column of splits is read if all its values are train, val or test."
    note(message)
