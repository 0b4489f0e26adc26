"""Inverted dropout with cheap masks, which a stack of models can draw as each member would alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_LEVELS = 2**16
DRAWS_PER_WORD = 4  # torch spends a random double on each element. One 64-bit word serves four here.

Axes = tuple[str | None, ...]  # names for a tensor's first axes, where their sizes depend on the batch
MaskSource = Callable[[Tensor, float, Axes], Tensor | None]

_source: ContextVar[MaskSource | None] = ContextVar("mask_source", default=None)


def dropout(x: Tensor, rate: float, training: bool, axes: Axes = ("tokens",)) -> Tensor:
    """Only a stack reads `axes`. It pads those, and must know which of their places a member has."""
    if not training:
        return x
    if torch.compiler.is_compiling():
        return torch.nn.functional.dropout(x, rate)
    if source := _source.get():  # at a rate of 0 too, since another member's may be higher
        return x if (mask := source(x, rate, axes)) is None else x * mask
    if rate == 0:
        return x
    words = fill_randomly(x.new_empty(-(-x.numel() // DRAWS_PER_WORD), dtype=torch.int64))
    least, factor = least_and_factor(rate)
    return x * words.view(torch.int16)[: x.numel()].view(x.shape).to(x.dtype).ge_(least).mul_(factor)


def fill_randomly(words: Tensor, generator: torch.Generator | None = None) -> Tensor:
    return words.random_(-(2**63), None, generator=generator)


def least_and_factor(rate: float) -> tuple[int, float]:
    """The least int16 draw that is kept, and the factor on what is kept."""
    dropped_levels = min(round(rate * _LEVELS), _LEVELS - 1)
    return dropped_levels - _LEVELS // 2, _LEVELS / (_LEVELS - dropped_levels)


@contextmanager
def masks_from(source: MaskSource) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)
