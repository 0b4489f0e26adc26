"""Building the classes from lists of names, with the lemmas and plurals of English nouns."""

import re
from collections.abc import Sequence
from pathlib import Path

from nas_altcalc.files.text import numbered_lines, read_text
from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes, Name
from nas_altcalc.tasks.captioning.data.words import split_words

MAX_CLASSES = 5000


def plain_name(text: str) -> str:
    """As a caption would have it: `Traffic_Light` is `traffic light`."""
    return " ".join(split_words(text.replace("_", " ")))


def read_class_names(path: Path, encoding: str | None = None) -> list[list[str]]:
    """A line for each class: its own name, then finer ones, between commas, semicolons or tabs."""
    lines: dict[str, list[str]] = {}
    for number, line in numbered_lines(read_text(path, encoding)):
        if line.startswith("#"):
            continue
        if line.startswith(("{", "[")):
            raise InputError(f"{path} is not a class-name file. Write a line for each class, as in `dog, puppy`.")
        names = [name for part in re.split("[,;\t]", line) if (name := plain_name(part))]
        if names and lines.setdefault(names[0], names) is not names:
            raise InputError(f"{path}, line {number}: `{names[0]}` starts an earlier line too. Join the two lines.")
    if not lines:
        raise InputError(f"{path} names no class. Write a line for each class, as in `dog, puppy`.")
    return list(lines.values())


def classes_of(lines: Sequence[Sequence[str]]) -> Classes:
    """A finer name that several lines list belongs to the last of them, unless it is a class's own name."""
    if len(lines) > MAX_CLASSES:
        raise InputError(f"{len(lines):,} object classes are over the limit of {MAX_CLASSES:,}. Keep fewer.")
    own = [inflected(line[0], owner) for owner, line in enumerate(lines)]
    listed = (inflected(text, owner) for owner, line in enumerate(lines) for text in line[1:])
    taken = {name.singular for name in own}
    finer = {name.singular: name for name in listed if name.singular not in taken}
    return Classes(labels=tuple(line[0] for line in lines), names=(*own, *finer.values()))


def inflected(text: str, owner: int = 0) -> Name:
    """Only a name's last word is inflected."""
    from lemminflect import getAllLemmas, getInflection  # loads its tables, which only `prepare` needs

    *before, last = text.split(" ")
    lemmas = getAllLemmas(last, "NOUN").get("NOUN", (last,))
    lemma = last if last in lemmas else lemmas[0]
    plurals = [last] * (last != lemma) + list(getInflection(lemma, "NNS"))
    return Name(
        owner=owner,
        singular=" ".join([*before, lemma]),
        plurals=tuple(" ".join([*before, plural]) for plural in dict.fromkeys(plurals)),
    )
