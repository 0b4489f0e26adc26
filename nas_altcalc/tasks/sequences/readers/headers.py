"""Telling a header from a pair, and what its names mean."""

import re
from collections.abc import Sequence

_NAME = r"(?i)(?:{})s?(?:[ _.-]?(?:text|sentence|seq|sequence|string|token|word)s?)?"
INPUT = re.compile(
    _NAME.format("input|source|src|word|grapheme|spelling|orthography|lemma|text|entry|headword|question|command")
)
OUTPUT = re.compile(
    _NAME.format(
        "output|target|tgt|trg|phone|phoneme|pronunciation|pron|ipa|transcription|translation|transliteration|form|"
        "inflected|inflection|answer|action"
    )
)
NUMBERING = re.compile(r"(?i)id|idx|index|unnamed: \d+|__index_level_\d+__|.*[ _.]id")
_LANGUAGE = re.compile(
    r"(?i)(?:.*[ _.])?(?:en|eng|fr|fra|de|deu|es|spa|it|pt|nl|ru|zh|ja|ko|ar|hi|cs|ro|pl|tr|vi|fi|sv|english|french|"
    r"german|spanish|italian|portuguese|dutch|russian|chinese|japanese|korean|arabic|hindi)(?:[ _.].*)?"
)
_ENGLISH = re.compile(r"(?i)(?:.*[ _.])?(?:en|eng|english)(?:[ _.].*)?")
_NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?%?|NaN|NA|N/A|-?(?i:inf|infinity)")
_MOST, _ENOUGH_TO_JUDGE = 0.8, 20


def is_number(cell: object) -> bool:
    return isinstance(cell, str) and _NUMBER.fullmatch(cell) is not None


def is_header(first: Sequence[str], rows: Sequence[Sequence[object]]) -> bool:
    """By its names, or because it is unlike the `rows` below it."""
    if any(map(INPUT.fullmatch, first)) and any(map(OUTPUT.fullmatch, first)):
        return True
    languages = {cell for cell in first if _LANGUAGE.fullmatch(cell) and len(cell.split()) <= 2}
    columns = [[row[column] for row in rows if column < len(row) and row[column]] for column in range(len(first))]
    # `en` above `de` is also a word and its translation, or its two phones.
    is_alone = all(name not in cells for name, cells in zip(first, columns, strict=True))
    if len(languages) > 1 and any(map(_ENGLISH.fullmatch, languages)) and is_alone:
        return True
    return any(name and _stands_out(name, cells) for name, cells in zip(first, columns, strict=True))


def _stands_out(name: str, cells: Sequence[object]) -> bool:
    """A word above numbers or lists, or a long one above short symbols between spaces."""
    if len(cells) > 2 and all(map(is_number, cells)):
        return re.fullmatch(r"[^\W\d]\D*", name) is not None and not is_number(name)
    if cells and all(isinstance(cell, tuple) for cell in cells):
        return not name.startswith("(")
    texts = [str(cell).split() for cell in cells]
    longest = max((len(symbol) for symbols in texts for symbol in symbols), default=0)
    is_spaced = len(texts) >= _ENOUGH_TO_JUDGE and sum(len(symbols) > 1 for symbols in texts) > _MOST * len(texts)
    return is_spaced and max(map(len, name.split())) > max(longest, 4)
