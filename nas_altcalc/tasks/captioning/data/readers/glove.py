"""Word vectors in GloVe's text format: a word and its numbers on each line."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nas_altcalc.files.text import open_unpacked
from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq.vocabulary import UNKNOWN
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary, WordVectors

_WORD2VEC_HEADER = re.compile(r"\d+ \d+")  # as in fastText's .vec files, which are otherwise the same


def read_word_vectors(path: Path, vocabulary: Vocabulary) -> WordVectors:
    """The vectors of the vocabulary's words. A word that the file has only with capitals takes the first of those."""
    found: dict[int, np.ndarray] = {}
    width = 0
    for number, line in _lines(path):
        if not width and _WORD2VEC_HEADER.fullmatch(line):
            continue
        width = width or line.count(" ")
        if not 0 < width <= line.count(" "):
            raise _broken(path, number, width)
        word = line.partition(" ")[0]
        exact, lowered = vocabulary.encode([word, word.lower()])
        id_ = exact if exact != UNKNOWN or lowered in found else lowered
        if id_ != UNKNOWN:
            rest = line.split(" ")[1:]
            is_phrase = len(rest) > width and _numbers(rest[:1]) is None  # glove.840B has "at name@domain.com"
            if not is_phrase:
                if len(rest) != width or (vector := _numbers(rest)) is None:
                    raise _broken(path, number, width)
                found[id_] = vector
    if not found:
        raise InputError(f"{path} has a vector for no word of the captions. Give a GloVe text file in their language.")
    ids = sorted(found)
    return WordVectors(np.array(ids, dtype=np.int64), np.stack([found[id_] for id_ in ids]))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Streamed, since the published files run to 5 GB."""
    with open_unpacked(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            if stripped := line.replace("\t", " ").strip(" \n"):
                yield number, stripped


def _numbers(texts: list[str]) -> np.ndarray | None:
    try:
        values = np.array(texts, dtype=np.float64)
    except ValueError:
        return None
    return values.astype(np.float32) if (np.abs(values) <= np.finfo(np.float32).max).all() else None


def _broken(path: Path, number: int, width: int) -> InputError:
    return InputError(
        f"{path}, line {number}: expected a word and {width or 'its'} finite numbers, with single spaces between. "
        "Fix the line, or give a GloVe text file in UTF-8."
    )
