"""Which of a table's columns, or of an object's keys, hold what."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nas_altcalc.errors import InputError
from nas_altcalc.tasks.captioning.data.images import split_named

# As `bare` spells them, the most telling first.
_NAME_COLUMNS = (
    *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "filepath", "imgpath"),
    *("image", "images", "img", "photo", "picture", "file", "path", "video"),
)
_ID_COLUMNS = ("cocoid", "imageid", "imgid", "videoid")
# Taken for want of a better one.
_VAGUE_COLUMNS = ("name", "id", "imgname", "imagekey", "imageurl", "imageurls", "imgurl", "url")
_SPLIT_COLUMNS = ("split", "subset")
_LIKELY_SPLIT_COLUMNS = ("set", "setname", "splitname", "partition", "phase", "fold")
_FLAG_COLUMNS = ("isrejected", "isprecanned", "rejected", "precanned")  # VizWiz's spam, and its stock sentence
_CAPTION = "(caption|comment|sentence|text|description|raw|reference|prediction)s?"
_PREDICTED = "(pred|predicted|predictions?|generated|hypothesis)"
# For columns such as `caption_str` and `report`, as `_spaced` spells them.
_LIKELY_CAPTIONS = (
    *(rf"(\w+ )?{word}( \w+)?" for word in ("captions?", _CAPTION, _PREDICTED)),
    *(r"(cap|ref)s?( \d+)?", "paragraph", "report", "title"),
)
_ABOUT_A_CAPTION = re.compile(r"\b(ids?|idx|index|no|num|number|count|len|length|tokens|detected|score|and)\b")
_BOOKKEEPING = re.compile(
    r"|(unnamed:)?\d+|index|(sen|sent|sentence|caption|img|image|coco)?ids?|(comment|caption)(number|no)|\w*url"
    r"|license|height|width|datecaptured|filepath|textdetected|category|starttime|endtime|conf|objects|boxes|tokens"
)

Record = Mapping[str, Any]


class ColumnChoice(NamedTuple):
    """The columns that the user named, if any."""

    image: str | None = None
    caption: str | None = None  # several stand between commas
    predicted: bool = False  # whether the file holds a system's captions, perhaps beside their references

    @property
    def names_any(self) -> bool:
        return bool(self.image or self.caption)


class Columns(NamedTuple):
    name: str
    id: str | None
    captions: list[str]


def bare(column: str) -> str:
    return re.sub(r"[\s_.\-#()]", "", column.lower())


def _spaced(column: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W_A-Za-z]+", column)).lower()


def column_named(header: Iterable[str], *names: str) -> str | None:
    columns = {bare(column): column for column in header}
    return next((columns[bare(name)] for name in names if bare(name) in columns), None)


def find_columns(header: Sequence[str], choice: ColumnChoice, likely: bool = True) -> Columns | None:
    """None unless there is a column for images and one for captions."""
    if choice.image:
        name, id_ = column_named(header, choice.image), None
    else:
        name = column_named(header, *_NAME_COLUMNS, *_ID_COLUMNS, *_VAGUE_COLUMNS)
        id_ = column_named(header, *_ID_COLUMNS)
    captions = caption_columns([column for column in header if column != name], choice, likely)
    return Columns(name, id_, captions) if name and captions else None


def caption_columns(header: Sequence[str], choice: ColumnChoice, likely: bool = True) -> list[str]:
    """With `likely`, a name that merely suggests captions will do where none is sure."""

    def matching(pattern: str) -> list[str]:
        return [column for column in header if re.fullmatch(pattern, _spaced(column))]

    if choice.caption:
        names = [choice.caption] if column_named(header, choice.caption) else choice.caption.split(",")
        found = [column_named(header, name) for name in names]
        return list(dict.fromkeys(filter(None, found))) if all(found) else []
    if choice.predicted and (predicted := matching(f"({_CAPTION} )?{_PREDICTED}( {_CAPTION})?")):
        return predicted
    # Without a `b`, a letter more likely names a language, as in `caption_e` and `caption_j`.
    lettered = matching(f"{_CAPTION} [a-j]") if matching(f"{_CAPTION} b") else []
    if sure := [column for column in header if column in lettered or re.fullmatch(rf"{_CAPTION}\d*", bare(column))]:
        return sure
    for pattern in _LIKELY_CAPTIONS if likely else ():
        if found := [column for column in matching(pattern) if not _ABOUT_A_CAPTION.search(_spaced(column))]:
            return found
    return []


def require_unambiguous(header: Sequence[str], used: Iterable[str | None], place: str) -> None:
    spellings = [bare(column) for column in header]
    for column in filter(None, (*used, column_named(header, *_SPLIT_COLUMNS))):
        if spellings.count(bare(column)) > 1:
            raise InputError(f"{place}: there are two columns named `{column}`. Rename or remove one.")


def require_one_series(captions: Sequence[str], choice: ColumnChoice, place: str) -> None:
    """Unless the user names them, several columns hold captions only as a series: caption_1 or caption_a, and so on."""
    stems = {bare(re.sub(r" [a-j]$| ?\d+$", "", _spaced(column))) for column in captions}
    if len(stems) > 1 and not choice.caption:
        advice = "Keep one of them." if choice.predicted else "Choose with --caption-column."
        raise InputError(f"{place}: the captions could be in `{'` or `'.join(captions)}`. {advice}")


def split_column(header: Iterable[str]) -> str | None:
    return column_named(header, *_SPLIT_COLUMNS)


def split_column_by_values(records: Sequence[Record]) -> str | None:
    """A column of any name in which every value is a split, such as `set` or `partition`."""
    for column in records[0] if records else ():
        splits = set()
        for value in filter(None, (record.get(column) for record in records)):
            splits.add(split_named(value) if isinstance(value, str) else None)
            if None in splits:
                break
        if splits and None not in splits and ({"train"} < splits or suggests_splits(column)):
            return column
    return None


def suggests_splits(column: str) -> bool:
    return bare(column) in _LIKELY_SPLIT_COLUMNS


def flag_columns(header: Iterable[str]) -> list[str]:
    return [column for column in header if bare(column) in _FLAG_COLUMNS]


def is_image_column(text: str) -> bool:
    return bare(text) in (*_NAME_COLUMNS, *_ID_COLUMNS, *_VAGUE_COLUMNS)


def is_bookkeeping(column: str) -> bool:
    """Whether nobody would miss it: a row number, an image's size, a licence."""
    return _BOOKKEEPING.fullmatch(bare(column)) is not None
