"""Inverted dropout whose mask is a hash of a key, of the call's number under that key, and of each element's index.

So a training drops the same elements alone or in a stack, padded or packed, and needs no generator for it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

# Odd numbers without a pattern. Products wrap around, which is what mixes the bits.
_PER_CALL, _PER_AXIS, _PER_COLUMN = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85
_MIXERS = 0x7FB5D329728EA185, 0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35
_FIRST_INNER_CALL = 2**32  # so that calls in a `dropout_indices` block share no number with those outside


class _Keyed(NamedTuple):
    key: Tensor
    calls: Iterator[int]
    indices: Tensor | None = None


_keyed: ContextVar[_Keyed | None] = ContextVar("dropout_key", default=None)


def dropout_key(key: Tensor) -> AbstractContextManager[None]:
    """Sets the key, an int64 that differs for every update. Outside this block, each call draws a key from torch."""
    return _keyed_by(_Keyed(key, count(1)))


def dropout_indices(indices: Tensor | None) -> AbstractContextManager[None]:
    """Sets the default `indices` of the calls in a block that works on some tokens.

    Every such block numbers its calls afresh, so no mask depends on how many steps a padded batch has.
    """
    keyed = None if torch.compiler.is_compiling() else _keyed.get()
    if keyed is None or indices is None:
        return nullcontext()
    return _keyed_by(_Keyed(keyed.key, count(_FIRST_INNER_CALL), indices))


@contextmanager
def _keyed_by(keyed: _Keyed) -> Iterator[None]:
    token = _keyed.set(keyed)
    try:
        yield
    finally:
        _keyed.reset(token)


def dropout(x: Tensor, rate: float | Tensor, training: bool, indices: Tensor | None = None) -> Tensor:
    """`indices` number the first axes of `x`, where their order depends on the layout. A stack's rate is a tensor."""
    if not training:
        return x
    if torch.compiler.is_compiling():
        return torch.nn.functional.dropout(x, float(rate))
    keyed = _keyed.get()
    call = next(keyed.calls) if keyed else 0  # at a rate of 0 too, since in a stack another member's may be higher
    if isinstance(rate, Tensor):
        last_dropped, factor = ((rate - 0.5) * 2**32).floor().int(), (1 / (1 - rate)).to(x.dtype)
    elif rate:
        last_dropped, factor = int((rate - 0.5) * 2**32 // 1), 1 / (1 - rate)  # type: ignore[assignment]
    else:
        return x
    key = keyed.key + call * _PER_CALL % 2**63 if keyed else torch.randint(2**62, (), device=x.device)
    default = keyed.indices if keyed else None
    if indices is None and default is not None and x.shape[: default.ndim] == default.shape:
        indices = default
    # 1 above the limit and else 0. A comparison would be several times slower on a CPU.
    kept = _draws(key, x.shape, indices).clamp(last_dropped, last_dropped + 1).sub_(last_dropped)
    return x * kept.to(x.dtype).mul_(factor)


def _draws(key: Tensor, shape: torch.Size, indices: Tensor | None) -> Tensor:
    """Returns uniform odd int32: each row's hash times each column's. Only that product is as large as the mask."""
    *axes, columns = (torch.arange(size, device=key.device) for size in shape)
    rows = key if indices is None else (key + indices) * _PER_AXIS
    for axis in axes[rows.ndim :]:
        rows = (rows[..., None] + axis) * _PER_AXIS
    hashes = torch.cat([rows.flatten(), (key + columns) * _PER_COLUMN])
    for mixer in _MIXERS:
        hashes = (hashes ^ (hashes >> 32)) * mixer
    hashes = (hashes >> 32).int() | 1
    return hashes[: rows.numel()].view(*rows.shape, 1) * hashes[rows.numel() :]
