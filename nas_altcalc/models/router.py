"""Applying a routing matrix: the state that each LSTM of a layer starts from."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache, reduce

import torch
from torch import Tensor

from nas_altcalc.models.lstm import LSTMState
from nas_altcalc.space.rules import Layer, Layout, Row, State
from nas_altcalc.space.wiring import STATE_KINDS, StateKind

States = Mapping[Layer, LSTMState]
Matrix = Sequence[Sequence[Fraction]]
Total = Callable[[Tensor], Tensor]  # `channel_sum`, perhaps remembering its results


def channel_sum(states: Tensor) -> Tensor:
    return states if states.shape[0] == 1 else states.sum(0, keepdim=True)


class Mix:
    """A fixed matrix over channels, [channels, rows, d] to [outputs, rows, d], applied in its cheapest form.

    Where all of its rows are equal, the result has a single channel that they share.
    """

    def __init__(self, matrix: Matrix) -> None:
        rows = tuple(tuple(map(float, row)) for row in matrix)
        self._weight = weight = rows[0][0]
        self._sums = all(entry == weight for row in rows for entry in row)
        diagonal = rows == tuple(tuple(weight * (i == j) for j in range(len(rows))) for i in range(len(rows)))
        self._matrix = None if self._sums or diagonal else rows[:1] if len(set(rows)) == 1 else rows

    def __call__(self, states: Tensor, total: Total = channel_sum) -> Tensor:
        if self._matrix is not None:
            return mix_channels(_as_tensor(self._matrix, states.dtype, states.device), states)
        states = total(states) if self._sums else states
        return states if self._weight == 1 else states * self._weight


def mix_channels(matrix: Tensor, states: Tensor) -> Tensor:
    return (matrix @ states.flatten(1)).view(-1, *states.shape[1:])


@cache
def _as_tensor(matrix: tuple[tuple[float, ...], ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    # Not a buffer, which `.double()` would leave with a third rounded to single precision.
    with torch.inference_mode(False):
        return torch.tensor(matrix, dtype=dtype, device=device)


class Router:
    """One layer's rows of one routing matrix, as a mix of each layer that they read."""

    def __init__(self, rows: Sequence[Row], kind: StateKind, layout: Layout) -> None:
        self._kind = STATE_KINDS.index(kind)
        self._blocks: list[tuple[Layer, bool, Mix]] = []
        for layer, current in sorted({(state.layer, state.current) for row in rows for state, _ in row}):
            columns = [State(layer, channel, current) for channel in range(layout.width(layer))]
            block = [[dict(row).get(state, Fraction(0)) for state in columns] for row in rows]
            self._blocks.append((layer, current, Mix(block)))

    def __call__(self, previous: States, current: States, total: Total) -> Tensor:
        terms = [mix((current if now else previous)[layer][self._kind], total) for layer, now, mix in self._blocks]
        return reduce(torch.add, terms)
