"""Attention bound to one batch, in which the rows of an image read its regions together."""

from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.nn.attention import Attention, AttentionMemory
from nas_altcalc.nn.multi_head import MultiHeadAttention, attention_weights, drop_weights, weighted_values
from nas_altcalc.nn.tuned.lstm import tanh_backward_into
from nas_altcalc.nn.tuned.reused import Reused, ReusedWeight, apply, backward_pass


class ReusedAttention:
    """The tensors that additive attention reads at every step."""

    def __init__(self, attention: Attention, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = Reused(keys), Reused(values)
        self.query, self.score = ReusedWeight(attention.query_weight), Reused(attention.score_weight)
        self.link = torch.cat([reused.link for reused in (self.keys, self.values, self.query, self.score)])


class GroupedAttention(ReusedAttention):
    """A group is an image's consecutive rows. Without a `group_size` each row is one, with a copy of its regions."""

    def __init__(self, attention: Attention, memory: AttentionMemory, images: Tensor, group_size: int | None) -> None:
        if group_size is None:
            memory = memory.select(images)
        super().__init__(attention, memory.keys.unsqueeze(1), memory.values)
        self.group_size, self.offsets = group_size or 1, memory.offsets

    def __call__(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return apply(_FusedAttention, self, self.link, hidden)


def _first(tensor: Tensor, groups: int) -> Tensor:
    return tensor if tensor.shape[0] == groups else tensor.narrow(0, 0, groups)


class _FusedAttention(torch.autograd.Function):
    """A group's queries are its rows' channels, so that all of them read its regions in one product."""

    @staticmethod
    def forward(ctx: Any, bound: GroupedAttention, link: Tensor, hidden: Tensor) -> Any:
        channels, rows, size = hidden.shape
        groups = rows // bound.group_size
        keys, values = _first(bound.keys.value, groups), _first(bound.values.value, groups)
        by_row = hidden.transpose(0, 1).reshape(1, -1, size)
        queries = bound.query.multiply(by_row).view(groups, -1, 1, keys.shape[3])
        mixed = (keys + queries).tanh_()  # [groups, queries, regions, a]
        scores = mixed @ bound.score.value
        weights = (scores if bound.offsets is None else scores.add_(_first(bound.offsets, groups))).softmax(2)

        ctx.bound = bound
        ctx.save_for_backward(by_row, values, mixed, weights)
        ctx.mark_non_differentiable(weights)
        ctx.set_materialize_grads(False)
        return torch.bmm(weights, values).view(rows, channels, size).transpose(0, 1), weights

    @staticmethod
    @backward_pass
    def backward(ctx: Any, d_attended: Tensor, _: None) -> Any:
        bound: GroupedAttention = ctx.bound
        by_row, values, mixed, weights = ctx.saved_tensors
        channels, rows, size = d_attended.shape
        groups, queries, _regions, attention_size = mixed.shape
        d_attended = d_attended.transpose(0, 1).reshape(groups, queries, size)
        _first(bound.values.gradient, groups).baddbmm_(weights.mT, d_attended)

        d_scores = torch._softmax_backward_data(torch.bmm(d_attended, values.mT), weights, 2, weights.dtype)
        bound.score.gradient.addmv_(mixed.view(-1, attention_size).T, d_scores.view(-1))
        d_mixed = d_scores.unsqueeze(3) * bound.score.value
        tanh_backward_into(d_mixed, mixed, grad_input=d_mixed)

        _first(bound.keys.gradient, groups).add_(d_mixed if queries == 1 else d_mixed.sum(1, keepdim=True))
        d_hidden = bound.query.multiply_backward(by_row, d_mixed.sum(2).view(1, -1, attention_size))
        return None, None, d_hidden.view(rows, channels, size).transpose(0, 1)


class GroupedMultiHeadAttention:
    """Queries are gathered by image, since copying the keys and values for each row would cost more."""

    def __init__(
        self, attention: MultiHeadAttention, memory: AttentionMemory, images: Tensor, group_size: int | None
    ) -> None:
        self._attention, self._memory = attention, memory
        self._query = ReusedWeight(attention.query.weight)
        self._slots: Tensor | None = None  # each row's place when all images have `_group_size` of them
        if group_size is None:
            earlier = nn.functional.one_hot(images).cumsum(0).gather(1, images[:, None])[:, 0] - 1
            group_size = int(earlier.max()) + 1
            self._slots = images * group_size + earlier
        self._group_size = group_size

    def __call__(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        channels, rows, size = hidden.shape
        images, heads, regions, _ = self._memory.keys.shape
        asked = self._query.affine(self._attention.norm(hidden).reshape(1, -1, size), self._attention.query.bias)
        queries = self._by_image(asked.view(hidden.shape).transpose(0, 1))  # [images, group, channels, d]
        kept = weights = attention_weights(queries.flatten(1, 2), self._memory)
        if self._attention.drops and self._attention.training:  # the mask is drawn by row, as the plain step draws it
            factors = self._by_image(drop_weights(weights.new_ones(rows, heads, channels, regions), True))
            kept = weights * factors.transpose(1, 2).flatten(2, 3)
        attended = weighted_values(kept, self._memory).view(-1, channels, size)
        weights = weights.detach().mean(1).view(images * self._group_size, channels, regions)
        if self._slots is not None:
            attended, weights = (part.index_select(0, self._slots[:rows]) for part in (attended, weights))
        return attended.transpose(0, 1), weights

    def _by_image(self, rows: Tensor) -> Tensor:
        """[rows, ...] to [images, group, ...], with zeros where an image has fewer rows."""
        if self._slots is not None:
            slots = rows.new_zeros(len(self._memory.keys) * self._group_size, *rows.shape[1:])
            rows = slots.index_copy(0, self._slots[: len(rows)], rows)
        return rows.unflatten(0, (-1, self._group_size))
