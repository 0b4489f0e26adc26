"""Which fields of a caption file hold the image, its captions and its split."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nas_altcalc.files.reading import is_list_of_objects
from nas_altcalc.files.records import Records, bare, field_named, text_of, unpack, words_of
from nas_altcalc.messages import note
from nas_altcalc.tasks.captioning.data.images import split_named
from nas_altcalc.tasks.captioning.data.names import is_file_name, is_url

# As `bare` spells them, the most telling first.
_NAMES = (
    *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "filepath", "imgpath"),
    *("image", "images", "img", "photo", "picture", "file", "path", "video"),
)
IDS = ("cocoid", "imageid", "imgid", "videoid")
_IMAGES = (*_NAMES, *IDS, "name", "id", "imgname", "imagekey", "key", "imageurl", "imageurls", "imgurl", "url")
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
        """How surely these are the names of a caption file's fields, from 0 to 3."""
        if len(cells) < 2 or any("://" in cell for cell in cells):
            return 0
        image = field_named(cells, self.image) if self.image and not self.image.isdecimal() else None
        if not (image or field_named(cells, *_IMAGES)):
            return 0
        if self.caption and field_named(cells, self.caption, *self.caption.split(",")):
            return 3
        return 3 if _sure_captions(cells) else 2 if usual_captions(cells, self.predicted) else 0

    def advice(self, option: str, usual: str) -> str:
        """The options of `score` are for its references."""
        return f"Call the right one `{usual}`, and no other." if self.predicted else f"Choose with {option}."


def is_image_column(text: str) -> bool:
    return bare(text) in _IMAGES


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def image_field(records: Records, choice: ColumnChoice) -> str:
    advice = choice.advice("--image-column", "image_id")
    if choice.image:
        return records.named(choice.image, "--image-column")[0]
    if not (name := records.find(*_IMAGES)):
        raise records.question(f"{records.label} has no column that is known to name the image. {advice}")
    key = records.find("key")
    if _urls(records) and key not in (None, name):  # img2dataset names its files by `key`
        raise records.question(f"{records.label}: the images could be named by `{key}` or `{name}`. {advice}")
    return name


def url_field(records: Records) -> str:
    if not (urls := _urls(records)):
        raise records.question(f"--image-column row is for a list of URLs, and {records.label} has none.")
    return field_named(urls, *_IMAGES) or urls[0]


def _urls(records: Records) -> list[str]:
    return [name for name, cells in records.fields.items() if is_url(text_of(cells[0]))]


def could_be_keys(records: Records) -> list[str]:
    """The fields of distinct whole numbers, other than the rows' own. A downloader may have named files by them."""
    keys, rows = [], list(map(str, range(len(records))))
    for name, cells in records.fields.items():
        numbers = [text_of(cell).rpartition("/")[2].partition(".")[0] for cell in cells if not is_url(text_of(cell))]
        is_size = bare(name).endswith(("width", "height"))
        are_ids = len(set(numbers)) == len(records) > 1 and all(map(str.isdecimal, numbers))
        if are_ids and not is_size and [number.lstrip("0") or "0" for number in numbers] != rows:
            keys.append(name)
    return keys


def with_caption_fields(
    records: Records, choice: ColumnChoice, image: str, holder: str | None = None
) -> tuple[Records, list[str]]:
    """Captions inside a list of objects get a record each, and so a dotted field, such as `sentences.raw`.

    `holder` is the field in which a published format keeps them.
    """
    names = [name for name in records.fields if name != image]
    if choice.caption:
        parts = choice.caption.split(",")
        if not records.matches(choice.caption) and not any(map(records.matches, parts)):
            inner = [part.split(".")[1] if "." in part else part for part in parts]
            holders = [name for name in names if field_named(_keys_inside(records, name), *inner)]
            holder = holders[0] if holders else holder
            records = records.exploded(holder) if holder and holder in names else records
        fields = records.named(choice.caption, "--caption-column")
    elif holder:
        fields = [holder]
    else:
        fields = usual_captions(dict.fromkeys(map(_holder_of, names)), choice.predicted)
        fields = _one_series(records, fields or [name for name in names if name == "tokens"], choice)
        if not _sure_captions(fields) and fields != ["tokens"]:
            note(f"{records.label}: the captions were taken from `{'`, `'.join(fields)}`.")
    return _inside(records, fields, choice)


def _holder_of(name: str) -> str:
    """`sentences.raw` is a caption inside `sentences`, whereas `caption.1` and `caption.en` are only names."""
    outer, _, inner = name.partition(".")
    return outer if _sure_captions([outer]) and usual_captions([inner]) else name


def _inside(records: Records, fields: list[str], choice: ColumnChoice) -> tuple[Records, list[str]]:
    """Where a field holds objects, the captions are in the usual fields of those."""
    if len(fields) > 1 or (fields[0] in records.fields and not _keys_inside(records, fields[0])):
        return records, fields
    outer = fields[0]
    records = records.exploded(outer) if outer in records.fields else records
    inner = [name.removeprefix(f"{outer}.") for name in records.fields if name.startswith(f"{outer}.")]
    if not inner:
        return records, fields
    # `caption` is meant, whatever `text` or `description` stands beside it.
    usual = usual_captions(inner, choice.predicted)
    usual = [name for name in usual if name.startswith("caption")] if "caption" in usual else usual
    usual = usual or [name for name in inner if name in ("value", "content")] or [n for n in inner if n == "tokens"]
    plain = [outer] if outer in records.fields else []  # texts among the objects
    records, found = _inside(records, _one_series(records, [f"{outer}.{name}" for name in usual], choice), choice)
    return records, plain + found


def _keys_inside(records: Records, name: str) -> list[str]:
    cells = (unpack(cell) for cell in records.fields[name][:1000])
    lists = (cell if isinstance(cell, list | tuple) else [cell] for cell in cells)
    return next((list(map(str, items[-1])) for items in lists if is_list_of_objects(items[-1:])), [])


def _one_series(records: Records, fields: list[str], choice: ColumnChoice) -> list[str]:
    """Unless the user names them, several fields hold captions only as a series: caption_1 or caption_a, and so on."""
    advice = choice.advice("--caption-column", "prediction")
    if not fields:
        if "bbox" in map(last_part, records.fields):
            advice = "These are boxes, for --boxes."
        elif not any(_is_wording(cell) for cells in records.fields.values() for cell in cells[:100]):
            advice = "None holds text. Check that it is the right file."
        raise records.question(f"{records.label} has no column that is known to hold the captions. {advice}")
    if len({bare(re.sub(r" [a-j]$| ?\d+$", "", words_of(name))) for name in fields}) > 1:
        raise records.question(f"{records.label}: the captions could be in `{'` or `'.join(fields)}`. {advice}")
    return list({bare(name): name for name in fields}.values())


def _is_wording(cell: object) -> bool:
    text = text_of(cell)
    return any(map(str.isalpha, text)) and not (is_file_name(text) or is_url(text) or split_named(text))


def _sure_captions(names: Iterable[str]) -> list[str]:
    # Without a `b`, a letter more likely names a language, as in `caption_e` and `caption_j`.
    letters = "a-j" if any(re.fullmatch(f"{_CAPTION} b", words_of(name)) for name in names) else "0"
    return [
        name
        for name in names
        if re.fullmatch(rf"{_CAPTION}\d*", bare(name)) or re.fullmatch(f"{_CAPTION} [{letters}]", words_of(name))
    ]


def usual_captions(names: Iterable[str], predicted: bool = False) -> list[str]:
    def matching(pattern: str) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, words_of(name))]

    found = (matching(f"({_CAPTION} )?{_PREDICTED}( {_CAPTION})?") if predicted else []) or _sure_captions(names)
    for pattern in _LIKELY_CAPTIONS:
        found = found or [name for name in matching(pattern) if not _ABOUT_A_CAPTION.search(words_of(name))]
    return found


def split_field(records: Records) -> str | None:
    """By its name, or else any field in which every value is a split, such as `set` or `partition`."""
    if name := records.find("split", "subset", "annotations.split"):
        return name
    for name, cells in records.fields.items():
        if "." not in name.removeprefix("annotations.") and split_named(text_of(next(filter(None, cells), ""))):
            splits = set(map(split_named, set(map(text_of, cells)) - {""}))
            if None not in splits and ({"train"} < splits or bare(name) in _LIKELY_SPLITS):
                note(f"{records.label}: the splits were taken from `{name}`.")
                return name
    return None


def note_unread(records: Records, read: Iterable[str | None], choice: ColumnChoice) -> None:
    spellings = {bare(name) for name in read if name}
    names = [n for n in records.fields if bare(n) not in spellings and not _BOOKKEEPING.fullmatch(bare(last_part(n)))]
    if not names:
        return
    shown = ", ".join(f"`{name[:40]}`" for name in names[:20]) + (", ..." if len(names) > 20 else "")
    advice = " If captions are among them, name all their columns with --caption-column."
    if field_named(names, *_LIKELY_SPLITS):
        advice += " A column of splits is read if all its values are train, val or test."
    note(f"{records.label}: left unread: {shown}.{'' if choice.predicted else advice}")
