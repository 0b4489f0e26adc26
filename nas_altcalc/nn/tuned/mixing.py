"""A wiring's matrices in their cheapest form: most rules need a sum or nothing at all, not a product."""

from collections.abc import Callable
from functools import cache, lru_cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from nas_altcalc.nn.step import States, mix_channels
from nas_altcalc.routing import Wiring
from nas_altcalc.routing.rules import is_learned
from nas_altcalc.routing.sources import MERGED, Layer, State
from nas_altcalc.routing.wiring import STATE_KINDS, Matrix, StateKind

Reduction = Callable[[Tensor], Tensor]  # [channels, rows, d] to [1, rows, d]


def channel_sum(states: Tensor) -> Tensor:
    return states if states.shape[0] == 1 else states.sum(0, keepdim=True)


class Mix:
    """A fixed matrix over channels, [channels, rows, d] to [outputs, rows, d], applied in its cheapest form.

    Where all of its rows are equal, the result has a single channel that they share.
    """

    def __init__(self, matrix: Matrix) -> None:
        rows = tuple(map(tuple, matrix))
        self._weight = weight = rows[0][0]
        self._sums = all(entry == weight for row in rows for entry in row)
        diagonal = rows == tuple(tuple(weight * (i == j) for j in range(len(rows))) for i in range(len(rows)))
        self._matrix = None if self._sums or diagonal else rows[:1] if len(set(rows)) == 1 else rows

    def __call__(self, states: Tensor, total: Reduction = channel_sum) -> Tensor:
        if self._matrix is not None:
            return mix_channels(_as_tensor(self._matrix, states.dtype, states.device), states)
        states = total(states) if self._sums else states
        return states if self._weight == 1 else states * self._weight


@cache
def _as_tensor(matrix: tuple[tuple[float, ...], ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # the cached tensor must also serve training
        return torch.tensor(matrix, dtype=dtype, device=device)


class Router:
    """One layer's rows of one fixed routing matrix, as a mix of each layer that they read."""

    def __init__(self, wiring: Wiring, layer: Layer, kind: StateKind) -> None:
        self._part = STATE_KINDS.index(kind)
        read = {(s.layer, s.current, s.channel == MERGED) for row in wiring.rows(kind, layer) for s, _ in row}
        self._blocks = []
        for source, now, merged in sorted(read) or [(layer, False, False)]:  # rows that read nothing give zeros
            columns = [State(source, MERGED, now)] if merged else wiring.structure.layout.states(source, now)
            self._blocks.append((source, now, merged, Mix(wiring.matrix(kind, layer, columns))))

    def __call__(self, previous: States, current: States, total: Reduction, merge: Reduction) -> Tensor:
        terms = []
        for layer, now, merged, mix in self._blocks:
            states = (current if now else previous)[layer][self._part]
            terms.append(mix(merge(states) if merged else states, total))
        return reduce(torch.add, terms)


class Mixes(NamedTuple):
    routers: dict[tuple[Layer, StateKind], Router]  # where no row is learned
    merge: Mix
    cascades: dict[Layer, Mix]


@lru_cache(maxsize=64)
def mixes_of(wiring: Wiring) -> Mixes:
    structure = wiring.structure
    routers = {
        (layer, kind): Router(wiring, layer, kind)
        for layer in structure.layers
        for kind in structure.kinds
        if not any(map(is_learned, wiring.rows(kind, layer)))
    }
    cascades = {
        layer: Mix(structure.cascade_matrix(layer)) for layer in structure.layers if structure.gate_terms(layer, 0)
    }
    return Mixes(routers, Mix(structure.merge_matrix()), cascades)
