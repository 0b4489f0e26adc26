"""Dropout in a stack. Each member gets the very masks that it would draw alone, whoever the others are.

Alone, a batch has no padding. So each member draws just as many numbers as it would there, from a generator of its
own, and they are then moved to their places in the padded tensor.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nas_altcalc.nn.dropout import DRAWS_PER_WORD, Axes, fill_randomly, least_and_factor, masks_from


class PaddedAxis(NamedTuple):
    """An axis that a stack has padded, or put in another order."""

    sizes: list[int]  # in each member's own batch
    places: Tensor  # [members, padded size], the index in that batch; on padding, any below the padded size

    @classmethod
    def leading(cls, sizes: list[int], padded_size: int, device: torch.device) -> "PaddedAxis":
        """One that is padded at its end."""
        return cls(sizes, torch.arange(padded_size, device=device).expand(len(sizes), -1))


class Site(NamedTuple):
    """One call of `dropout` in a forward pass."""

    rate: float
    axes: Axes
    shape: torch.Size
    dtype: torch.dtype


def dropout_sites(forward: Callable[[], object]) -> list[Site]:
    sites = []

    def record(x: Tensor, rate: float, axes: Axes) -> None:
        sites.append(Site(rate, axes, x.shape, x.dtype))

    with torch.no_grad(), masks_from(record):
        forward()
    return sites


def draw_masks(sites: Sequence[Site], axes: Mapping[str, PaddedAxis], generators: Sequence[torch.Generator]) -> Tensor:
    """[members, *shape], where the named axes have their sizes from `axes`. The members' sites differ in rate only."""
    site, members, device = sites[0], len(sites), generators[0].device
    row_shape = site.shape[len(site.axes) :]
    counts, width = [row_shape.numel() * bool(own.rate) for own in sites], row_shape.numel()
    rows = torch.zeros(members, dtype=torch.int64, device=device)  # [members, *axes so far], each one's row alone
    for name, size in zip(site.axes, site.shape, strict=False):
        axis = axes[name] if name else PaddedAxis.leading([size] * members, size, device)
        middle = (1,) * (rows.ndim - 1)
        sizes = torch.tensor(axis.sizes).to(device, non_blocking=True)
        rows = rows[..., None] * sizes.view(members, *middle, 1) + axis.places.view(members, *middle, -1)
        counts = [count * own for count, own in zip(counts, axis.sizes, strict=True)]

    padded = math.prod(rows.shape[1:]) * width
    capacity = -(-padded // DRAWS_PER_WORD)
    words = rows.new_zeros(members, capacity)
    for index, (count, generator) in enumerate(zip(counts, generators, strict=True)):
        fill_randomly(words.as_strided([-(-count // DRAWS_PER_WORD)], [1], index * capacity), generator)
    draws = words.view(torch.int16)[:, :padded].unflatten(1, (-1, width))
    placed = draws.gather(1, rows.view(members, -1, 1).expand(-1, -1, width))
    settings = torch.tensor([least_and_factor(site.rate) for site in sites], dtype=site.dtype)
    least, factor = settings.to(device, non_blocking=True).T[..., None, None]  # each [members, 1, 1]
    return placed.to(site.dtype).ge_(least).mul_(factor).view(rows.shape + row_shape)
