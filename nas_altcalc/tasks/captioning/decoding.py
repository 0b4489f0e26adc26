"""From a model's choices to captions: words, and for a grounded head the boxes that some of them name."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nas_altcalc.seq2seq import PAD
from nas_altcalc.seq2seq.batches import Inputs, in_batches
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, Predictor, beam_search, first_member, max_steps_of
from nas_altcalc.tasks.captioning.batches import batches
from nas_altcalc.tasks.captioning.dataset import Split
from nas_altcalc.tasks.grounded.constrained import RequiredBoxes, constrained_search
from nas_altcalc.tasks.grounded.model import grounding_of, replay
from nas_altcalc.tasks.grounded.proposals import PIXELS
from nas_altcalc.tasks.images.vocabulary import Vocabulary


class Token(NamedTuple):
    """One step of a caption: a word, or the name of a box, which may have several words."""

    text: str
    proposal: int | None = None
    label: str | None = None  # the proposal's class


def decode_split(
    predictor: Predictor, split: Split, images: np.ndarray, beam_size: int, constraints: RequiredBoxes | None = None
) -> Iterator[list[Token]]:
    """Yield a caption for each of a split's `images`."""
    model = first_member(predictor).eval()
    rows_per_image = beam_size * 2**constraints.max_boxes if constraints else beam_size
    for batch in batches(split, in_batches(images, max(ROWS_PER_BATCH // rows_per_image, 1)), model):
        choices = best_choices(predictor, batch.inputs, beam_size, constraints)
        yield from tokens_of(predictor, batch.inputs, choices, split.vocabulary)


def best_choices(predictor: Predictor, images: Inputs, beam_size: int, constraints: RequiredBoxes | None) -> Tensor:
    """Return [images, steps] by beam search, which is constrained if any image has a box that is required."""
    head = grounding_of(predictor)
    if constraints and head and images.extras:
        required = constraints.boxes(head, images.extras)
        if required.numel():
            return constrained_search(predictor, images, required, beam_size, max_steps_of(predictor))
    return beam_search(predictor, images, beam_size, max_steps_of(predictor))


def tokens_of(predictor: Predictor, images: Inputs, choices: Tensor, vocabulary: Vocabulary) -> list[list[Token]]:
    """Turn each row of `choices` into tokens. Every image has equally many consecutive rows."""
    head = grounding_of(predictor)
    if head is None:
        return [[Token(vocabulary.decode([id_])) for id_ in row if id_ != PAD] for row in choices.tolist()]
    _, names, plurals = replay(predictor, images, choices)

    def token(choice: int, name_index: int, plural: int) -> Token:
        if choice < len(vocabulary):
            return Token(vocabulary.decode([choice]))
        name = head.classes.names[name_index]
        return Token(name.written(bool(plural)), choice - len(vocabulary), head.classes.labels[name.owner])

    rows = zip(choices.tolist(), names.tolist(), plurals.tolist(), strict=True)
    return [[token(*step) for step in zip(*row, strict=True) if step[0] != PAD] for row in rows]


def caption_text(tokens: list[Token], vocabulary: Vocabulary) -> str:
    return vocabulary.tokenizer.separator.join(token.text for token in tokens).strip()


def grounded_words(tokens: list[Token], proposals: np.ndarray) -> list[dict[str, Any]]:
    """Return a result's `objects`. `position` counts the caption's words from 0, and `bbox` is the box as given."""
    objects, position = [], 0
    for token in tokens:
        if token.proposal is not None:
            bbox = [round(value, 2) for value in proposals[token.proposal, PIXELS].tolist()]
            objects.append({"word": token.text, "position": position, "class": token.label, "bbox": bbox})
        position += len(token.text.split())
    return objects
