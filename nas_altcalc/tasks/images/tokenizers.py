"""The ways to cut a caption into tokens.

A data file records its tokeniser, which training and scoring share, so a model learns the tokens that it is scored on.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from nas_altcalc.messages import InputError, count_and_list, did_you_mean, first_few, note
from nas_altcalc.tasks.images.captioned import Caption, CaptionedImage

# pycocoevalcap means to drop brackets, but looks for their names in upper case after lower-casing them.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}

# `_simplify` parts every other character from its neighbours, so beyond ASCII anything may count as a letter.
# Unlike \w, this takes in the vowel signs of Indic scripts.
_LETTER = r"[^\x00-/:-`{-\x7f]"
_ENDS = rf"(?!{_LETTER})"
_CLITIC = rf"(?:n't|'(?:s|re|ve|ll|d|m)){_ENDS}"
_PIECE = rf"(?:[dlo]'(?={_LETTER}{{2}}))?(?:(?!n't{_ENDS}){_LETTER})+"
_TOKEN = re.compile(
    rf"""
      {_CLITIC}
    | -[lr][rsc]b-
    | (?:can(?=not{_ENDS}) | (?:gon|wan)(?=na{_ENDS}) | got(?=ta{_ENDS}))
    | (?:mrs?|ms|dr|st|mt|jr|sr|vs|etc|inc|co|corp|bros|ave|blvd|rd|ft)\.{_ENDS}
    | [a-z](?:\.[a-z])+\.?{_ENDS}             # u.s.
    | [a-z]\.(?=\s+\S)                        # an initial
    | 'n' | '(?:n|em|\d0s){_ENDS}
    | \d*(?:[.,:]\d+)+(?:-{_PIECE})*          # 1,000  3.5-inch  10:30
    | {_PIECE}(?:(?:[-/_]|\.(?=[a-z])){_PIECE})*  # t-shirt  and/or  example.com
    | [#$%&*+/<=>@\\^_|~()\[\]{{}}]
    """,
    re.VERBOSE,
)
_ASCII_FORMS = {"’": "'", "\u2010": "-", "\u2011": "-"}

# The letters of the scripts that put no spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile(
    r"(?=\w)[\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    r"\U00020000-\U000323af]"
)
_LONGEST_WORD = 6  # in such letters, on average over a caption
_SAMPLE = 1000  # captions that a tokeniser's fit is judged on


def tokenize(text: str) -> list[str]:
    """Split by the Penn Treebank's rules into lower-cased tokens, less the punctuation that pycocoevalcap drops."""
    text = text.lower()
    if not text.isascii():
        text = "".join(map(_simplify, unicodedata.normalize("NFC", text)))
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(text)]


def split_words(text: str) -> list[str]:
    """Return the tokens that a model should learn to write, which are all but the names of brackets."""
    return [token for token in tokenize(text) if token not in _BRACKETS.values()]


@cache
def _simplify(character: str) -> str:
    """Keep letters, marks and digits; set symbols apart; turn other scripts' punctuation into space."""
    if character.isascii() or character in "\u200c\u200d":  # joiners are part of Persian and Indic spelling
        return character
    if character in _ASCII_FORMS:
        return _ASCII_FORMS[character]
    category = unicodedata.category(character)[0]
    if category == "S":
        return f" {character} "
    return character if category in "LMN" else " "


def _characters(text: str) -> list[str]:
    """Return lower-cased letters, digits and symbols, each with its marks, and the spaces between words."""
    characters: list[str] = []
    for character in unicodedata.normalize("NFC", text.lower()):
        category = unicodedata.category(character)[0]
        if category == "M" and characters and characters[-1] != " ":
            characters[-1] += character
        elif category in "LNS":
            characters.append(character)
        elif character.isspace() and characters and characters[-1] != " ":
            characters.append(" ")
    # A space beside Chinese or Thai was put there by a segmenter, or for looks. Korean and English need theirs.
    return [
        character
        for before, character, after in zip(["", *characters], characters, [*characters[1:], ""], strict=False)
        if character != " " or (after and not _UNSPACED.search(before + after))
    ]


def _characters_without_spaces(text: str) -> list[str]:
    return [character for character in _characters(text) if character != " "]


def _split_at_spaces(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()


class Tokenizer(NamedTuple):
    name: str
    tokens: Callable[[str], list[str]]  # what is scored
    words: Callable[[str], list[str]]  # what a model learns to write
    separator: str  # between the words of a generated caption


BUILTIN = Tokenizer("builtin", tokenize, split_words, " ")
CHARACTERS = Tokenizer("characters", _characters_without_spaces, _characters, "")
NONE = Tokenizer("none", _split_at_spaces, _split_at_spaces, " ")
TOKENIZERS = {tokenizer.name: tokenizer for tokenizer in (BUILTIN, CHARACTERS, NONE)}


def tokenizer_named(name: str) -> Tokenizer:
    if name not in TOKENIZERS:
        raise InputError(f"There is no tokeniser `{name}` for a data file. {did_you_mean(name, TOKENIZERS)}")
    return TOKENIZERS[name]


def tokenizer_problem(name: str, texts: Sequence[str], what: str = "captions") -> str | None:
    """Return a message if the named tokeniser plainly does not suit `texts`. It names the one that does."""
    sample = texts[:: len(texts) // _SAMPLE + 1]

    def example(test: Callable[[str], object], share: float) -> str:
        matching = list(filter(test, sample))
        return f"`{matching[0][:30]}`" if len(matching) > share * len(sample) else ""

    unspaced = example(_lacks_spaces, 0.1)
    if name == CHARACTERS.name:
        spaced = example(lambda text: text.isascii() and " " in text, 0.5)
        if spaced and not unspaced:  # with any unspaced text, no other tokeniser would do
            return f"The {what} have words, as in {spaced}, but are cut into letters. Use --tokenizer builtin."
    elif unspaced:
        return (
            f"The {what} have no spaces between words, as in {unspaced}, so the tokeniser `{name}` takes whole "
            "phrases for words, and scores would be near 0. Use --tokenizer characters."
        )
    elif name == NONE.name:
        raw = example(re.compile(r"\w[.,!?]( |$)").search, 0.5)
        if raw:
            return f"The {what} are not tokenised, as in {raw}: punctuation sticks to words. Use --tokenizer builtin."
    return None


def _lacks_spaces(text: str) -> bool:
    """Return whether cutting the text at spaces would leave whole phrases."""
    if text.isascii():
        return False
    lengths = [len(letters) for letters in map(_UNSPACED.findall, text.split()) if letters]
    return sum(lengths) > _LONGEST_WORD * len(lengths) or (len(lengths) == 1 and lengths[0] > 3)


def use_given_tokens(images: Sequence[CaptionedImage], tokenizer: str) -> None:
    """Replace a caption's raw text by its file's tokens, where the tokeniser could not cut it as they are cut."""
    if tokenizer == CHARACTERS.name:
        return
    changed_file = None
    for image in images:
        for index, (text, words) in enumerate(image.captions):
            if words and (tokenizer == NONE.name or (len(words) > len(text.split()) and _UNSPACED.search(text))):
                image.captions[index] = Caption(" ".join(words), words)
                changed_file = changed_file or image.file
    if changed_file and tokenizer != NONE.name:
        note(f"{changed_file}: `raw` has no spaces between words, so captions are scored against `tokens`.")


def tokenize_captions(images: Sequence[CaptionedImage], tokenizer: Tokenizer) -> list[CaptionedImage]:
    """Give each caption its words. One without any is dropped, since a batch could not tell it from padding."""
    use_given_tokens(images, tokenizer.name)
    kept, with_blanks, uncaptioned = [], [], []
    for image in images:
        captions = []
        for text, given_words in image.captions:
            words = given_words if given_words and tokenizer != CHARACTERS else tokenizer.words(text)
            if words:
                captions.append(Caption(text, words))
            else:
                with_blanks.append(image.name)
        if captions:
            kept.append(replace(image, captions=captions))
        else:
            uncaptioned.append(image.name)
    if with_blanks:
        note(f"Captions left out because they have no words: {len(with_blanks):,} (of {first_few(with_blanks)}).")
    if uncaptioned:
        note(f"Images left out because they have no caption: {count_and_list(uncaptioned)}.")
    problem = tokenizer_problem(tokenizer.name, [caption.text for image in kept for caption in image.captions])
    if problem:
        raise InputError(problem)
    return kept
