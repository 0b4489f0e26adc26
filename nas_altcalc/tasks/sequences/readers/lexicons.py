"""What dictionaries write besides a word and one answer: `word(2)`, `# a comment`, and `/a/, /b/`."""

import re
from pathlib import Path

from nas_altcalc.notes import note

Rows = list[tuple[str, str]]

_VARIANT = re.compile(r"([^\s]+?) ?\(\d{1,2}\)")
_ANSWER = re.compile(r"/[^/]+/|\[[^\[\],]+\]")
_ANSWERS = re.compile(rf"(?:{_ANSWER.pattern})(?: ?[,;~] ?(?:{_ANSWER.pattern}))+")
_PHONE = 3  # characters, for all but a few
_NEARLY_ALL = 0.9


def plain_entries(rows: Rows, path: Path) -> Rows:
    symbols = [symbol for _, output in rows for symbol in output.partition(" #")[0].split()]
    has_phones = len(symbols) > 2 * len(rows) and sum(len(s) <= _PHONE for s in symbols) > _NEARLY_ALL * len(symbols)
    words, phones = {word for word, _ in rows}, set(symbols)
    variants = [match for word, _ in rows if (match := _VARIANT.fullmatch(word))]
    # Elsewhere, `f(2)` is just an input.
    headwords = {m[0]: m[1] for m in variants if m[1] in words or (has_phones and 2 * len(variants) < len(rows))}

    def uncommented(output: str) -> str:
        """Between phones, a `#` marks a boundary."""
        before, _, after = output.partition(" #")
        return before if has_phones and not phones.issuperset(after.replace("#", " ").split()) else output

    comments = [word for word, output in rows if uncommented(output) != output]
    if headwords:
        note(f"{path}: numbered entries, such as `{next(iter(headwords))}`, are further answers for their word.")
    if comments:
        note(f"{path}: comments after `#`, such as that of `{comments[0]}`, were left out.")
    return [(headwords.get(word, word), answer) for word, output in rows for answer in _answers(uncommented(output))]


def _answers(output: str) -> list[str]:
    return _ANSWER.findall(output) if _ANSWERS.fullmatch(output) else [output]
