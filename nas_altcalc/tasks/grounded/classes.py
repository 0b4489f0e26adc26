"""Object classes, the names that captions call them by, and finding those names in a caption."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, model_validator

from nas_altcalc.files.text import numbered_lines, read_text
from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.routing.parts import NAME_WIDTH
from nas_altcalc.tasks.images.tokenizers import split_words
from nas_altcalc.tasks.images.vocabulary import Vocabulary

MAX_CLASSES = 5000


class Name(BaseModel):
    model_config = ConfigDict(frozen=True)

    owner: NonNegativeInt  # the id of its class
    singular: str
    plurals: tuple[str, ...] = ()  # the usual one first

    def written(self, plural: bool) -> str:
        return self.plurals[0] if plural and self.plurals else self.singular


class Mention(NamedTuple):
    start: int
    stop: int
    name: int  # an index into `Classes.names`
    plural: bool


class Classes(BaseModel):
    """Name `k` is the main name of class `k`, and the finer names follow. Each lists all its inflected forms."""

    model_config = ConfigDict(frozen=True)

    labels: tuple[str, ...]
    names: tuple[Name, ...]
    stand_ins: dict[NonNegativeInt, NonNegativeInt] = {}  # for a held-out class, the known class that replaces it

    @classmethod
    def numbered(cls, count: int) -> Self:
        labels = tuple(f"object{number}" for number in range(count))
        return cls(labels=labels, names=tuple(Name(owner=k, singular=label) for k, label in enumerate(labels)))

    @model_validator(mode="after")
    def _refer_to_labels(self) -> Self:
        named = {name.owner for name in self.names}
        if named != set(range(len(self.labels))) or not named >= {*self.stand_ins, *self.stand_ins.values()}:
            raise ValueError("the names and the classes do not match")
        return self

    def id_of(self, text: str, subject: str) -> int:
        """Find a class by its label or any of its names, since detectors' labels differ: `motorbike`, `sofa`."""
        name = plain_name(text)
        if name in self.labels:
            return self.labels.index(name)
        for listed in self.names:
            if name == listed.singular or name in listed.plurals:
                return listed.owner
        hint = f" {did_you_mean(name, self.labels)}" if len(self.labels) <= 100 else ""
        raise InputError(f"{subject} `{text[:80]}`, which is not a class. Add a line for it to --classes.{hint}")

    def mentions(self, words: Sequence[str]) -> list[Mention]:
        """Return the mentions in order. Longer names are matched first, so that a hot dog is no dog."""
        mentions: list[Mention] = []
        covered: set[int] = set()
        for mention in sorted(self._matches(words), key=lambda match: match.start - match.stop):
            span = range(mention.start, mention.stop)
            if covered.isdisjoint(span):
                covered.update(span)
                mentions.append(mention)
        return sorted(mentions)

    def mentioned(self, words: Sequence[str]) -> set[int]:
        """Return the ids of the classes that `words` name."""
        return {self.names[mention.name].owner for mention in self.mentions(words)}

    def encode_steps(self, words: Sequence[str], pointable: Set[int], vocabulary: Vocabulary) -> list[int]:
        """Return the grounded head's targets: word ids, and one visual step for each mention of a `pointable` class.

        A visual step has the id `len(vocabulary) + 2 * name + plural`.
        """
        steps = vocabulary.encode(words)
        for start, stop, name, plural in reversed(self.mentions(words)):
            if self.names[name].owner in pointable:
                steps[start:stop] = [len(vocabulary) + 2 * name + int(plural)]
        return steps

    def _matches(self, words: Sequence[str]) -> Iterator[Mention]:
        for start, word in enumerate(words):
            for form, (name, plural) in self._forms_by_first_word.get(word, {}).items():
                if tuple(words[start : start + len(form)]) == form:
                    yield Mention(start, start + len(form), name, plural)

    @cached_property
    def _forms_by_first_word(self) -> dict[str, dict[tuple[str, ...], tuple[int, bool]]]:
        """A form that is both a singular and a plural, as "sheep" is, counts as singular."""
        singulars = [(name.singular, index, False) for index, name in enumerate(self.names)]
        plurals = [(form, index, True) for index, name in enumerate(self.names) for form in name.plurals]
        forms: dict[str, dict[tuple[str, ...], tuple[int, bool]]] = {}
        for text, index, plural in singulars + plurals:
            words = tuple(text.split(" "))
            forms.setdefault(words[0], {}).setdefault(words, (index, plural))
        return forms


class Lexicon(NamedTuple):
    """The classes, with a frozen vector for each of their names."""

    classes: Classes
    vectors: np.ndarray  # [names, 300]

    @classmethod
    def of(cls, classes: Classes, pretrained: Mapping[str, np.ndarray]) -> Self:
        """A name's vector is the mean of its words'. A word with no `pretrained` vector gets a seeded random one."""

        def vector(word: str) -> np.ndarray:
            if word in pretrained:
                return np.pad(pretrained[word], (0, NAME_WIDTH))[:NAME_WIDTH]
            return np.random.RandomState(zlib.crc32(word.encode())).uniform(-1, 1, NAME_WIDTH)

        means = [np.mean([vector(word) for word in name.singular.split(" ")], axis=0) for name in classes.names]
        return cls(classes, np.array(means, dtype=np.float32))


def plain_name(text: str) -> str:
    """Spell a label as a caption would: `Traffic_Light` is `traffic light`."""
    return " ".join(split_words(text.replace("_", " ")))


def read_class_names(path: Path, encoding: str | None = None) -> list[list[str]]:
    """Read a line for each class: its main name, then finer ones, between commas, semicolons or tabs."""
    lines: dict[str, list[str]] = {}
    for number, line in numbered_lines(read_text(path, encoding)):
        if line.startswith("#"):
            continue
        if line.startswith(("{", "[")):
            raise InputError(f"{path} is not a class-name file. Write a line for each class, as in `dog, puppy`.")
        names = [name for name in map(plain_name, re.split("[,;\t]", line)) if name]
        if names and lines.setdefault(names[0], names) is not names:
            raise InputError(f"{path}, line {number}: `{names[0]}` starts an earlier line too. Join the two lines.")
    if not lines:
        raise InputError(f"{path} names no class. Write a line for each class, as in `dog, puppy`.")
    return list(lines.values())


def classes_of(lines: Sequence[Sequence[str]]) -> Classes:
    """Build a class from each line. A finer name on several lines belongs to the last, unless it is a main name."""
    if len(lines) > MAX_CLASSES:
        raise InputError(f"{len(lines):,} object classes are over the limit of {MAX_CLASSES:,}. Keep fewer.")
    main = [inflect(line[0], class_id) for class_id, line in enumerate(lines)]
    listed = (inflect(text, class_id) for class_id, line in enumerate(lines) for text in line[1:])
    taken = {name.singular for name in main}
    finer = {name.singular: name for name in listed if name.singular not in taken}
    return Classes(labels=tuple(line[0] for line in lines), names=(*main, *finer.values()))


def inflect(text: str, class_id: int = 0) -> Name:
    """Return an English name's singular and plurals. Only its last word is inflected."""
    from lemminflect import getAllLemmas, getInflection  # loads its tables, which only `prepare` needs

    *before, last = text.split(" ")
    lemmas = getAllLemmas(last, "NOUN").get("NOUN", (last,))
    lemma = last if last in lemmas else lemmas[0]
    plurals = list(getInflection(lemma, "NNS"))
    if last != lemma:  # the name was given as a plural, which is then the usual one
        plurals.insert(0, last)
    return Name(
        owner=class_id,
        singular=" ".join([*before, lemma]),
        plurals=tuple(" ".join([*before, plural]) for plural in dict.fromkeys(plurals)),
    )
