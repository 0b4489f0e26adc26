"""Applying a routing matrix: the state that each LSTM of a layer starts from."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache, partial, reduce

import torch
from torch import Tensor

from nas_altcalc.models.lstm import LSTMState
from nas_altcalc.space.rules import Layer, Layout, Row, State
from nas_altcalc.space.wiring import STATE_KINDS, StateKind

States = Mapping[Layer, LSTMState]
Block = tuple[tuple[Fraction, ...], ...]  # [LSTMs that read, channels of the layer that is read]


class Router:
    """One layer's rows of one matrix. Where all rows are equal the result has a single, shared channel."""

    def __init__(self, rows: Sequence[Row], kind: StateKind, layout: Layout) -> None:
        self._kind = STATE_KINDS.index(kind)
        self._blocks: list[tuple[Layer, bool, Callable[[Tensor], Tensor]]] = []
        read = {(state.layer, state.current) for row in rows for state, _ in row}
        for layer, current in sorted(read):
            columns = [State(layer, channel, current) for channel in range(layout.width(layer))]
            block = tuple(tuple(dict(row).get(state, Fraction(0)) for state in columns) for row in rows)
            self._blocks.append((layer, current, _cheapest(block)))

    def __call__(self, previous: States, current: States) -> Tensor:
        terms = [mix((current if now else previous)[layer][self._kind]) for layer, now, mix in self._blocks]
        return reduce(torch.add, terms)


def merge(states: Tensor, weight: float) -> Tensor:
    """The sum over channels, times `weight`: [rows, channels, d] to [rows, 1, d]."""
    total = states if states.shape[1] == 1 else states.sum(1, keepdim=True)
    return _scale(total, weight)


def _scale(states: Tensor, weight: float) -> Tensor:
    return states if weight == 1 else states * weight


def _product(states: Tensor, block: tuple[tuple[float, ...], ...]) -> Tensor:
    return _as_tensor(block, states.dtype, states.device) @ states


@cache
def _as_tensor(block: tuple[tuple[float, ...], ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    # Not a buffer, which `.double()` would leave with a third rounded to single precision.
    with torch.inference_mode(False):
        return torch.tensor(block, dtype=dtype, device=device)


def _cheapest(block: Block) -> Callable[[Tensor], Tensor]:
    weight, size = block[0][0], len(block[0])
    if all(entry == weight for row in block for entry in row):
        return partial(merge, weight=float(weight))
    if block == tuple(tuple(weight * (i == j) for j in range(size)) for i in range(size)):
        return partial(_scale, weight=float(weight))
    rows = block[:1] if len(set(block)) == 1 else block
    return partial(_product, block=tuple(tuple(map(float, row)) for row in rows))
