"""The vectors that a model starts from: of the vocabulary's words, and of the objects' names."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nas_altcalc.files import PathLike
from nas_altcalc.messages import note
from nas_altcalc.routing.parts import NAME_WIDTH
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.grounded import Lexicon
from nas_altcalc.tasks.captioning.data.readers.glove import read_word_vectors
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary, WordVectors


def starting_vectors(
    glove: PathLike | None, vocabulary: Vocabulary, classes: Classes | None
) -> tuple[WordVectors | None, Lexicon | None]:
    """One pass over the file serves the vocabulary and the names, of which some are in no caption."""
    vectors, known = None, {}
    if glove is not None:
        name_words = [word for name in (classes.names if classes else ()) for word in name.singular.split(" ")]
        wanted = Vocabulary(dict.fromkeys([*vocabulary.words, *name_words]))
        ids, values = read_word_vectors(Path(glove), wanted)
        known = {wanted.decode([id_]): vector for id_, vector in zip(ids.tolist(), values, strict=True)}
        own = ids < len(vocabulary)
        vectors = WordVectors(ids[own], values[own]) if own.any() else None
        note(f"{glove} has vectors for {own.sum():,} of the {len(vocabulary.words):,} words.")
    return vectors, Lexicon(classes, _name_vectors(classes, known)) if classes else None


def _name_vectors(classes: Classes, known: Mapping[str, np.ndarray]) -> np.ndarray:
    """[names, 300]: the mean of each name's words' vectors. A word without one gets its own random numbers."""

    def vector(word: str) -> np.ndarray:
        if word in known:
            return np.pad(known[word], (0, max(NAME_WIDTH - len(known[word]), 0)))[:NAME_WIDTH]
        return np.random.RandomState(zlib.crc32(word.encode())).uniform(-1, 1, NAME_WIDTH)

    means = [np.mean([vector(word) for word in name.singular.split(" ")], axis=0) for name in classes.names]
    return np.array(means, dtype=np.float32)
