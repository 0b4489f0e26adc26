"""The tuned back end on torch's operations, for any device and type.

It applies a wiring's matrices in their cheapest form: most rules need a sum or nothing at all, and not a product.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache, reduce
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from nas_altcalc.nn.extending import CellLayer
from nas_altcalc.nn.layers import Attend, Attention, AttentionMemory, MultiHeadAttention
from nas_altcalc.nn.step import CellState, PlainBackend, States, Step, mix_channels
from nas_altcalc.nn.tuned.fused import FusedLSTM, GroupedAttention, GroupedMultiHeadAttention, VocabularyLoss
from nas_altcalc.nn.tuned.products import LinearLayers, ReusedWeight, apply, uses_onednn
from nas_altcalc.nn.tuned.transformer import PackedAttention
from nas_altcalc.routing import Wiring
from nas_altcalc.routing.rules import MERGED, Layer, State, is_learned
from nas_altcalc.routing.wiring import STATE_KINDS, Matrix, StateKind

if TYPE_CHECKING:
    from nas_altcalc.nn.core import RoutedCore

Reduction = Callable[[Tensor], Tensor]  # [channels, rows, d] to [1, rows, d]


class TunedBackend(PlainBackend):
    """Runs one batch of at most `steps` steps. The clamp is skipped if no cell can reach it in so many."""

    lstm_function: type[torch.autograd.Function] = FusedLSTM
    packed_attention: type[PackedAttention] = PackedAttention

    def __init__(self, core: "RoutedCore", steps: int, precision: torch.dtype | None = None) -> None:
        super().__init__(core, precision)
        self._mixes = mixes_of(core.wiring)
        self._limit = self.structure.cell_clamp if core.wiring.can_reach_clamp(steps) else None
        self._reused = cache(lambda weight: ReusedWeight(weight, precision))
        self._sum: Reduction = channel_sum
        self._merge: Reduction | None = None

    def step(self, previous: States, input_projection: Tensor, attend: Attend) -> Step:
        # Rules, feedback and the joint gate often merge the same states in a step.
        self._sum = cache(channel_sum)
        if self.core.merge is not None:
            self._merge = cache(super().merge)
        step = super().step(previous, input_projection, attend)
        self._sum, self._merge = channel_sum, None
        return step

    def route(self, layer: Layer, kind: StateKind, previous: States, current: States) -> Tensor:
        router = self._mixes.routers.get((layer, kind))
        if router:
            return router(previous, current, self._sum, self.merge)
        return super().route(layer, kind, previous, current)  # a learned matrix has no zeros to skip

    def merge(self, states: Tensor) -> Tensor:
        if self.core.merge is None:
            return self._mixes.merge(states, self._sum)
        return (self._merge or super().merge)(states)

    def cascade(self, layer: Layer, sigmoids: Tensor) -> Tensor:
        return self._mixes.cascades[layer](sigmoids)

    def clamp(self, layer: Layer, cell: Tensor) -> Tensor:
        clamped = cell if self._limit is None else nn.functional.hardtanh(cell, -self._limit, self._limit)
        self.core.clamp.count(cell, clamped, self.structure.layout.width(layer))
        return clamped

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self._reused(weight).affine(x, bias)

    def lstm(self, weight: Tensor, bias: Tensor, inputs: Sequence[Tensor], hidden: Tensor, cell: Tensor) -> CellState:
        reused = self._reused(weight)
        return apply(self.lstm_function, reused, reused.link, bias, cell, *inputs, hidden)

    def cells(self, cells: CellLayer, x: Tensor, entering: CellState) -> CellState:
        is_large = uses_onednn(x, x[0].numel() * 3 * self.core.size)  # as a GRU's product with its input
        with LinearLayers() if is_large else nullcontext():
            return cells(x, entering)

    def bind_attention(
        self, attention: Attention | MultiHeadAttention, memory: AttentionMemory, images: Tensor, group_size: int | None
    ) -> Attend:
        if isinstance(attention, MultiHeadAttention):
            return GroupedMultiHeadAttention(attention, memory, images, group_size)
        return self.bind_additive(attention, memory, images, group_size)

    def bind_additive(
        self, attention: Attention, memory: AttentionMemory, images: Tensor, group_size: int | None
    ) -> Attend:
        return GroupedAttention(attention, memory, images, group_size)

    def word_losses(self, x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        return VocabularyLoss.apply(x, weight, bias, targets[:, None], smoothing, self.precision, self.exponentiate)

    @staticmethod
    def exponentiate(logits: Tensor) -> Tensor:
        """Works in place, and returns each row's sum as [rows, 1]."""
        return logits.exp_().sum(1, keepdim=True)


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
        scaled_identity = tuple(tuple(weight if i == j else 0 for j in range(len(rows))) for i in range(len(rows)))
        self._matrix = None
        if not self._sums and rows != scaled_identity:
            self._matrix = rows[:1] if len(set(rows)) == 1 else rows[:1] if len(set(rows)) == 1 else rows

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
        states = [state for row in wiring.rows(kind, layer) for state, _ in row]
        read = {(state.layer, state.current, state.channel == MERGED) for state in states}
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
