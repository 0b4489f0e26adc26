"""From a model's choices to captions: words, and for a grounded head the boxes that some of them name."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nas_altcalc.seq2seq.batches import in_order
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, beam_search, most_steps
from nas_altcalc.seq2seq.ensemble import Predictor, first_of
from nas_altcalc.seq2seq.model import Inputs
from nas_altcalc.seq2seq.vocabulary import PAD
from nas_altcalc.tasks.captioning.batches import batches
from nas_altcalc.tasks.captioning.data import Split, Vocabulary
from nas_altcalc.tasks.captioning.data.boxes.objects import PIXELS
from nas_altcalc.tasks.captioning.model import grounding_of
from nas_altcalc.tasks.captioning.model.constrained import RequiredBoxes, constrained_search
from nas_altcalc.tasks.captioning.model.grounded import replay


class Token(NamedTuple):
    """One step of a caption. A name may have several words."""

    text: str
    proposal: int | None = None
    label: str | None = None  # the proposal's class
    separator: str = " "  # between it and the next


def choose(predictor: Predictor, images: Inputs, beam_size: int, constraints: RequiredBoxes | None = None) -> Tensor:
    head = grounding_of(predictor)
    if constraints and head and images.extras:
        required = constraints.boxes(head, images.extras)
        if required.numel():
            return constrained_search(predictor, images, required, beam_size, most_steps(predictor))
    return beam_search(predictor, images, beam_size, most_steps(predictor))


def tokens_of(predictor: Predictor, images: Inputs, choices: Tensor, vocabulary: Vocabulary) -> list[list[Token]]:
    """`choices` has equally many consecutive rows for each image."""
    head = grounding_of(predictor)
    if head is None:
        word = partial(Token, separator=vocabulary.tokenizer.separator)
        return [[word(vocabulary.decode([id_])) for id_ in row if id_ != PAD] for row in choices.tolist()]
    _, names, plurals = replay(predictor, images, choices)

    def token(choice: int, name: int, plural: int) -> Token:
        if choice < len(vocabulary):
            return Token(vocabulary.decode([choice]))
        called = head.classes.names[name]
        return Token(called.written(bool(plural)), choice - len(vocabulary), head.classes.labels[called.owner])

    rows = zip(choices.tolist(), names.tolist(), plurals.tolist(), strict=True)
    return [[token(*step) for step in zip(*row, strict=True) if step[0] != PAD] for row in rows]


def text_of(tokens: list[Token]) -> str:
    return "".join(token.text + token.separator for token in tokens).strip()


def grounded_words(tokens: list[Token], proposals: np.ndarray) -> list[dict[str, Any]]:
    """`position` counts the caption's words from 0, and `bbox` is the box as it was given."""
    starts = np.cumsum([0, *(len(token.text.split()) for token in tokens)]).tolist()
    return [
        {
            "word": token.text,
            "position": start,
            "class": token.label,
            "bbox": [round(value, 2) for value in proposals[token.proposal, PIXELS].tolist()],
        }
        for token, start in zip(tokens, starts, strict=False)
        if token.proposal is not None
    ]


def write_captions(
    predictor: Predictor, split: Split, images: np.ndarray, beam_size: int, constraints: RequiredBoxes | None = None
) -> Iterator[list[Token]]:
    model = first_of(predictor).eval()
    rows_per_image = beam_size * (2**constraints.most if constraints else 1)
    for batch in batches(split, in_order(images, max(ROWS_PER_BATCH // rows_per_image, 1)), model):
        yield from tokens_of(
            predictor, batch.inputs, choose(predictor, batch.inputs, beam_size, constraints), split.vocabulary
        )


def caption_images(predictor: Predictor, split: Split, images: np.ndarray, beam_size: int) -> list[str]:
    return [text_of(tokens) for tokens in write_captions(predictor, split, images, beam_size)]
