"""Laying a batch of outputs out in time: packed, so that no step works on padding, or in a fixed shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq.vocabulary import END, PAD, START


class Tokens(NamedTuple):
    """All of a batch's tokens, step after step. Each step's rows are the first rows of the step before."""

    inputs: Tensor  # [tokens]
    targets: Tensor  # [tokens]
    owners: Tensor  # [tokens], the example that each belongs to
    places: Tensor  # [tokens], a number for each that is the same in every layout
    rows: list[int]  # at each step
    counted: Tensor | None = None  # [tokens], False on padding; None where there is none
    # The first step's rows for each example, if all have as many. They are consecutive, except in a stack.
    group_size: int | None = None

    def mean(self, losses: Tensor) -> Tensor:
        return losses.mean() if self.counted is None else (losses * self.counted).sum() / self.counted.sum()


def pack(captions: Tensor, device: torch.device) -> Tokens:
    """Longest caption first, so that a step drops the captions that have ended by slicing."""
    inputs, targets, live = _shifted(captions.cpu())
    lengths, order = live.sum(1).sort(descending=True, stable=True)
    if not lengths.any():
        raise InputError("The batch has no caption: every row of `captions` is zero.")
    steps, ranks = live[order].T.nonzero(as_tuple=True)
    rows = order[ranks]
    columns = torch.stack([inputs[rows, steps], targets[rows, steps], *_owners_and_places(steps, rows, captions)])
    inputs, targets, owners, places = to_device(columns, device)
    return Tokens(inputs, targets, owners, places, steps.bincount().tolist())


def pack_into(captions: Tensor, rows: Sequence[int]) -> Tokens:
    """In the order of `pack`, with a given number of rows at each step, so that all members of a stack have one shape.

    The first step takes all rows, and no later one may have fewer than `live_rows`.
    """
    inputs, targets, live = _shifted(captions)
    order = live.sum(1).argsort(descending=True, stable=True)
    numbers = torch.arange(max(rows[0], len(rows)), device=captions.device)
    steps = torch.cat([numbers[step].expand(count) for step, count in enumerate(rows)])
    caption = order.index_select(0, torch.cat([numbers[:count] for count in rows]))  # [tokens]
    positions = caption * live.shape[1] + steps
    inputs, targets, live = (tensor.flatten().gather(0, positions) for tensor in (inputs, targets, live))
    return Tokens(inputs, targets, *_owners_and_places(steps, caption, captions), list(rows), live, captions.shape[1])


def live_rows(captions: np.ndarray) -> np.ndarray:
    """[..., per_image, words] to how many of an image's captions are read at each step, [..., words + 1]."""
    reading = np.count_nonzero(captions != PAD, axis=-2)  # the step after a word reads it
    return np.concatenate([reading[..., :1], reading], -1)


def pad(captions: Tensor) -> Tokens:
    """Shapes that depend on the shape of `captions` alone, worked out on its device, as a CUDA graph needs."""
    images, per_image, words = captions.shape
    inputs, targets, live = (tensor.T.flatten() for tensor in _shifted(captions))
    order, rows = torch.arange(len(inputs), device=captions.device), images * per_image
    owners, places = _owners_and_places(order // rows, order % rows, captions)
    return Tokens(inputs, targets, owners, places, [rows] * (words + 1), live, per_image)


def _owners_and_places(steps: Tensor, rows: Tensor, captions: Tensor) -> tuple[Tensor, Tensor]:
    owners = rows // captions.shape[1]
    return owners, (steps * 2**20 + owners) * 2**20 + rows % captions.shape[1]


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory a copy is queued, and the host need not wait for the GPU to catch up."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _shifted(captions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, targets and which steps count, each [captions, words + 1]."""
    words = captions.flatten(0, 1)
    lengths = (words != PAD).sum(1, keepdim=True)
    steps = torch.arange(words.shape[1] + 1, device=words.device)
    inputs = torch.nn.functional.pad(words, (1, 0), value=START)
    targets = torch.nn.functional.pad(words, (0, 1)).masked_fill(steps == lengths, END)
    return inputs, targets, (steps <= lengths) & (lengths > 0)
