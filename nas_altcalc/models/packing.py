"""Laying a batch of captions out in time, so that no step works on padding."""

from typing import NamedTuple

import torch
from torch import Tensor

from nas_altcalc.data import END, PAD, START
from nas_altcalc.errors import InputError


class Tokens(NamedTuple):
    """All of a batch's tokens, step after step. Each step's rows are the first rows of the step before."""

    inputs: Tensor  # [tokens]
    targets: Tensor  # [tokens]
    shares: Tensor  # [tokens], each one's weight in the loss
    images: Tensor  # [tokens], the image that each belongs to
    rows: list[int]  # at each step
    group_size: int | None  # rows in a row share an image; None where each row must look its own up

    def to(self, device: torch.device) -> "Tokens":
        inputs, targets, shares, images = (tensor.to(device, non_blocking=True) for tensor in self[:4])
        return Tokens(inputs, targets, shares, images, self.rows, self.group_size)


def pack(captions: Tensor, dtype: torch.dtype) -> Tokens:
    """Longest caption first, so that a step drops the captions that have ended by slicing."""
    inputs, targets, live = _shifted(captions.cpu())
    lengths, order = live.sum(1).sort(descending=True, stable=True)
    if not lengths.any():
        raise InputError("The batch has no caption: every row of `captions` is zero.")
    steps, ranks = live[order].T.nonzero(as_tuple=True)
    rows = order[ranks]
    shares = torch.full((len(rows),), 1 / len(rows), dtype=dtype)
    images = rows // captions.shape[1]
    return Tokens(inputs[rows, steps], targets[rows, steps], shares, images, steps.bincount().tolist(), None)


def _shifted(captions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, targets and which steps count, each [captions, words + 1]."""
    words = captions.flatten(0, 1)
    lengths = (words != PAD).sum(1, keepdim=True)
    steps = torch.arange(words.shape[1] + 1, device=words.device)
    inputs = torch.nn.functional.pad(words, (1, 0), value=START)
    targets = torch.nn.functional.pad(words, (0, 1)).masked_fill(steps == lengths, END)
    return inputs, targets, (steps <= lengths) & (lengths > 0)
