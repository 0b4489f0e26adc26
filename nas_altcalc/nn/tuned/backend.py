"""The tuned back end on torch's own operations, for any device and type."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from nas_altcalc.nn.attention import Attend, Attention, AttentionMemory
from nas_altcalc.nn.extending import CellLayer
from nas_altcalc.nn.multi_head import MultiHeadAttention
from nas_altcalc.nn.step import CellState, PlainBackend, States, Step
from nas_altcalc.nn.tuned.attention import GroupedAttention, GroupedMultiHeadAttention
from nas_altcalc.nn.tuned.lstm import FusedLSTM
from nas_altcalc.nn.tuned.mixing import Reduction, channel_sum, mixes_of
from nas_altcalc.nn.tuned.products import LinearLayers, uses_onednn
from nas_altcalc.nn.tuned.reused import ReusedWeight, apply
from nas_altcalc.nn.tuned.transformer import PackedAttention
from nas_altcalc.nn.tuned.vocabulary import VocabularyLoss
from nas_altcalc.routing.sources import Layer
from nas_altcalc.routing.wiring import StateKind

if TYPE_CHECKING:
    from nas_altcalc.nn.core import RoutedCore


class TunedBackend(PlainBackend):
    """For one batch of at most `steps` steps."""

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
        self._sum, self._merge = cache(channel_sum), None if self.core.merge is None else cache(super().merge)
        step = super().step(previous, input_projection, attend)
        self._sum, self._merge = channel_sum, None
        return step

    def route(self, layer: Layer, kind: StateKind, previous: States, current: States) -> Tensor:
        if router := self._mixes.routers.get((layer, kind)):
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
        return self.core.clamp.count(cell, clamped, self.structure.layout.width(layer))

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
        """In place. Gives each row's sum, as [rows, 1]."""
        return logits.exp_().sum(1, keepdim=True)
