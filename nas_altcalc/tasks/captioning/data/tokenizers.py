"""The ways to cut a caption into tokens. A data file keeps one, so a model learns the tokens that it is scored on."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nas_altcalc.messages import InputError, suggest
from nas_altcalc.tasks.captioning.data.words import split_words, tokenize

# The letters of the scripts that put no spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
UNSPACED = re.compile(
    r"(?=\w)[\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    r"\U00020000-\U000323af]"
)
_LONGEST_WORD = 6  # in such letters, on average over a caption
_SAMPLE = 1000  # captions that a tokeniser's fit is judged on


class Tokenizer(NamedTuple):
    name: str
    tokens: Callable[[str], list[str]]  # what is scored
    words: Callable[[str], list[str]]  # what a model learns to write
    separator: str  # between the words of a written caption


def _characters(text: str) -> list[str]:
    """Lower-cased letters, digits and symbols, each with its accents and vowel signs, and the spaces between words."""
    characters: list[str] = []
    for character in unicodedata.normalize("NFC", text.lower()):
        kind = unicodedata.category(character)[0]
        if kind == "M" and characters and characters[-1] != " ":
            characters[-1] += character
        elif kind in "LNS":
            characters.append(character)
        elif character.isspace() and characters and characters[-1] != " ":
            characters.append(" ")
    # A space beside Chinese or Thai was put there by a segmenter, or for looks. Korean and English need theirs.
    return [
        this
        for before, this, after in zip(["", *characters], characters, [*characters[1:], ""], strict=False)
        if this != " " or (after and not UNSPACED.search(before + after))
    ]


def _between_spaces(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()


BUILTIN = Tokenizer("builtin", tokenize, split_words, " ")
CHARACTERS = Tokenizer(
    "characters", lambda text: [character for character in _characters(text) if character != " "], _characters, ""
)
NONE = Tokenizer("none", _between_spaces, _between_spaces, " ")
TOKENIZERS = {tokenizer.name: tokenizer for tokenizer in (BUILTIN, CHARACTERS, NONE)}


def tokenizer_named(name: str) -> Tokenizer:
    if name not in TOKENIZERS:
        raise InputError(f"There is no tokeniser `{name}` for a data file. {suggest(name, TOKENIZERS)}")
    return TOKENIZERS[name]


def lacks_spaces(text: str) -> bool:
    """Whether cutting it at spaces would leave whole phrases."""
    if text.isascii():
        return False
    lengths = [length for word in text.split() if (length := len(UNSPACED.findall(word)))]
    return sum(lengths) > _LONGEST_WORD * len(lengths) or (len(lengths) == 1 and lengths[0] > 3)


def misfit(name: str, texts: Sequence[str], what: str = "captions") -> str | None:
    """Why the tokeniser of this name plainly does not suit `texts`, and which one does."""
    sample = texts[:: len(texts) // _SAMPLE + 1]

    def example(test: Callable[[str], object], share: float) -> str:
        found = list(filter(test, sample))
        return f"`{found[0][:30]}`" if len(found) > share * len(sample) else ""

    if found := example(lacks_spaces, 0.1):
        if name == CHARACTERS.name:  # whatever else there is, since no other would do
            return None
        return (
            f"The {what} have no spaces between words, as in {found}, so the tokeniser `{name}` takes whole phrases "
            "for words, and scores would be near 0. Use --tokenizer characters."
        )
    if name == CHARACTERS.name and (found := example(lambda text: text.isascii() and " " in text, 0.5)):
        return f"The {what} have words, as in {found}, but are cut into letters. Use --tokenizer builtin."
    if name == NONE.name and (found := example(re.compile(r"\w[.,!?]( |$)").search, 0.5)):
        return f"The {what} are not tokenised, as in {found}: punctuation sticks to words. Use --tokenizer builtin."
    return None
