"""Batches of examples with their outputs, and how those outputs are laid out in time.

They are packed, so that no step works on padding, or put in a fixed shape for a CUDA graph or a stack.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq import END, PAD, START

_WORDS_BUCKET, _POSITIONS_BUCKET = 4, 16  # padding to their multiples leaves few shapes


class Inputs(NamedTuple):
    """The inputs of some examples."""

    features: Tensor  # [examples, positions, width]: an image's regions, or a text's symbols
    mask: Tensor | None = None  # [examples, positions], False on padding
    extras: Any = None  # for a task's kind of model, such as the boxes that a captioner may point at


class Tokens(NamedTuple):
    """All of a batch's tokens, step after step. Each step's rows are the first rows of the step before."""

    inputs: Tensor  # [tokens]
    targets: Tensor  # [tokens]
    example_indices: Tensor  # [tokens], the example that each belongs to
    dropout_indices: Tensor  # [tokens], a number for each that is the same in every layout
    rows: list[int]  # at each step
    counted: Tensor | None = None  # [tokens], False on padding; None where there is none
    # The first step's rows for each example, if all have as many. They are consecutive, except in a stack.
    group_size: int | None = None

    def mean(self, losses: Tensor) -> Tensor:
        return losses.mean() if self.counted is None else (losses * self.counted).sum() / self.counted.sum()


def pack(captions: Tensor, device: torch.device) -> Tokens:
    """Puts the longest caption first, so that a step drops the captions that have ended by slicing."""
    inputs, targets, live = _shifted(captions.cpu())
    lengths, order = live.sum(1).sort(descending=True, stable=True)
    if not lengths.any():
        raise InputError("The batch has no caption: every row of `captions` is zero.")
    steps, ranks = live[order].T.nonzero(as_tuple=True)
    rows = order[ranks]
    columns = torch.stack([inputs[rows, steps], targets[rows, steps], *_token_indices(steps, rows, captions)])
    inputs, targets, example_indices, dropout_indices = to_device(columns, device)
    return Tokens(inputs, targets, example_indices, dropout_indices, steps.bincount().tolist())


def pack_into(captions: Tensor, rows: Sequence[int]) -> Tokens:
    """Packs as `pack` does, with a given number of rows at each step, so that all members of a stack have one shape.

    The first step takes all rows, and no later one may have fewer than `live_rows`.
    """
    inputs, targets, live = _shifted(captions)
    order = live.sum(1).argsort(descending=True, stable=True)
    numbers = torch.arange(max(rows[0], len(rows)), device=captions.device)
    steps = torch.cat([numbers[step].expand(count) for step, count in enumerate(rows)])
    caption = order.index_select(0, torch.cat([numbers[:count] for count in rows]))  # [tokens]
    positions = caption * live.shape[1] + steps
    inputs, targets, live = (tensor.flatten().gather(0, positions) for tensor in (inputs, targets, live))
    return Tokens(inputs, targets, *_token_indices(steps, caption, captions), list(rows), live, captions.shape[1])


def live_rows(captions: np.ndarray) -> np.ndarray:
    """Counts how many of an image's captions [..., per_image, words] are read at each step, [..., words + 1]."""
    reading = np.count_nonzero(captions != PAD, axis=-2)  # the step after a word reads it
    return np.concatenate([reading[..., :1], reading], -1)


def pad(captions: Tensor) -> Tokens:
    """Keeps the padding, so that all shapes depend only on that of `captions`, as a CUDA graph needs."""
    images, per_image, words = captions.shape
    inputs, targets, live = (tensor.T.flatten() for tensor in _shifted(captions))
    order, rows = torch.arange(len(inputs), device=captions.device), images * per_image
    indices = _token_indices(order // rows, order % rows, captions)
    return Tokens(inputs, targets, *indices, [rows] * (words + 1), live, per_image)


def _token_indices(steps: Tensor, rows: Tensor, captions: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each token's example and its dropout index."""
    examples = rows // captions.shape[1]
    return examples, (steps * 2**20 + examples) * 2**20 + rows % captions.shape[1]


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies through pinned memory, so that the host need not wait for the GPU to catch up."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _shifted(captions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the inputs, the targets and which steps count, each [captions, words + 1]."""
    words = captions.flatten(0, 1)
    lengths = (words != PAD).sum(1, keepdim=True)
    steps = torch.arange(words.shape[1] + 1, device=words.device)
    inputs = torch.nn.functional.pad(words, (1, 0), value=START)
    targets = torch.nn.functional.pad(words, (0, 1)).masked_fill(steps == lengths, END)
    return inputs, targets, (steps <= lengths) & (lengths > 0)


class SequenceBatch(NamedTuple):
    features: Tensor
    mask: Tensor | None
    outputs: Tensor  # stays on the host, where its lengths lay the steps out
    extras: Any = None

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.features, self.mask, self.extras)

    @property
    def terms(self) -> int:
        """The number of words, plus one for the end of each output."""
        return int(self.outputs.count_nonzero() + self.outputs[..., :1].count_nonzero())

    def loss(self, model: nn.Module, sampling: float) -> Tensor:
        return model(self.features, self.mask, pack(self.outputs, self.features.device), sampling, self.extras)

    def padded(self) -> "PaddedBatch | None":
        if self.extras:  # the shapes of a task's model may depend on the batch's values
            return None
        features, mask, outputs, _ = self.bucketed()
        return PaddedBatch(features, mask, to_device(outputs, features.device))

    def bucketed(self) -> "SequenceBatch":
        """Pads the positions and the words to one of a few sizes."""
        features, mask, outputs, extras = self
        if mask is not None:
            extra = -features.shape[1] % _POSITIONS_BUCKET
            features, mask = functional.pad(features, (0, 0, 0, extra)), functional.pad(mask, (0, extra))
        return SequenceBatch(features, mask, functional.pad(outputs, (0, -outputs.shape[2] % _WORDS_BUCKET)), extras)


class PaddedBatch(NamedTuple):
    features: Tensor
    mask: Tensor | None
    outputs: Tensor

    def loss(self, model: nn.Module, sampling: float) -> Tensor:
        return model(self.features, self.mask, pad(self.outputs), sampling)


def in_batches(examples: np.ndarray, size: int) -> list[np.ndarray]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]
