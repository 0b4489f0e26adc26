"""A language whose pronunciation a small model learns in a second."""

import random

from nas_altcalc.space.overlay import overlay

SOUNDS = {"а": "ɑ̃", "б": "b", "ц": "t s", "е": "eː", "к": "k"}


def spelled(count):
    lots, words = random.Random(0), {}
    while len(words) < count:
        word = "".join(lots.choices(list(SOUNDS), k=lots.randint(2, 4)))
        words[word] = " ".join(map(SOUNDS.get, word))
    return list(words.items())


def table(rows, separator="\t", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def settings(data, **sections):
    base = {
        "format_version": 1,  # so that these sizes may stand beside a decoder that does not read them
        "data": str(data),
        "architecture": {"hidden_size": 24, "embedding_size": 8, "attention_size": 16},
        "training": {"epochs": 1, "batch_size": 30, "learning_rate": 0.04, "dropout": 0, "backend": "plain"},
    }
    return overlay(base, sections)
