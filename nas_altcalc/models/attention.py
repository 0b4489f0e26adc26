"""Additive attention over an image's regions, shared by all channels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from nas_altcalc.models.lstm import uniform
from nas_altcalc.models.reused import Reused, ReusedWeight

# Not -inf: an image with no valid region then attends evenly to values that are zero, instead of giving NaN.
_MASKED_SCORE = -1e30


class Regions(NamedTuple):
    keys: Tensor  # [groups, regions, a]
    values: Tensor  # [groups, regions, d], zero where masked
    offsets: Tensor  # [groups, regions], added to the scores

    def select(self, groups: Tensor) -> "Regions":
        return Regions(*(tensor.index_select(0, groups) for tensor in self))


class Attention(nn.Module):
    def __init__(self, size: int, attention_size: int) -> None:
        super().__init__()
        self.key = nn.Linear(size, attention_size)
        self.query_weight = uniform(size, 1, attention_size, fan_in=size)
        self.query_bias = uniform(attention_size, fan_in=size)
        self.score_weight = uniform(attention_size, fan_in=attention_size)
        self.score_bias = uniform(1, fan_in=attention_size)

    def regions(self, values: Tensor, mask: Tensor | None) -> Regions:
        """All that does not depend on the query, once for each image."""
        offsets = values.new_zeros(values.shape[:2])
        if mask is not None:
            offsets = offsets.masked_fill(~mask, _MASKED_SCORE)
        # The softmax cancels `score_bias`. It is published, so it stays, with its true gradient of zero.
        return Regions(self.key(values) + (self.query_bias + 0 * self.score_bias), values, offsets)


class Attending:
    """Attention bound to one batch. Each group of regions serves `group_size` consecutive rows."""

    def __init__(self, attention: Attention, regions: Regions, group_size: int) -> None:
        self.group_size = group_size
        self.offsets = regions.offsets
        self.keys, self.values = Reused(regions.keys), Reused(regions.values)
        self.query, self.score = ReusedWeight(attention.query_weight), Reused(attention.score_weight)
        self.link = torch.cat([reused.link for reused in (self.keys, self.values, self.query, self.score)])

    def __call__(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, channels, d] to the attended values [rows, channels, d] and weights [rows, channels, regions]."""
        return _Attend.apply(self, self.link, hidden)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bound: Attending, link: Tensor, hidden: Tensor) -> Any:
        groups = len(hidden) // bound.group_size
        keys, values = bound.keys.value[:groups], bound.values.value[:groups]
        queries = hidden @ bound.query.value[:, 0]
        mixed = (keys[:, None] + queries.view(groups, -1, 1, keys.shape[2])).tanh_()  # [groups, queries, regions, a]
        weights = (mixed @ bound.score.value).add_(bound.offsets[:groups, None]).softmax(2)
        ctx.bound = bound
        ctx.save_for_backward(hidden, mixed, weights)
        shown = weights.view(*hidden.shape[:2], -1)
        ctx.mark_non_differentiable(shown)
        ctx.set_materialize_grads(False)
        return torch.bmm(weights, values).view_as(hidden), shown

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_attended: Tensor, _: None) -> Any:
        bound: Attending = ctx.bound
        hidden, mixed, weights = ctx.saved_tensors
        groups, size, attention_size = len(weights), hidden.shape[2], mixed.shape[3]
        d_attended = d_attended.reshape(groups, -1, size).contiguous()
        bound.values.gradient(groups).baddbmm_(weights.mT, d_attended)

        d_weights = torch.bmm(d_attended, bound.values.value[:groups].mT)
        d_scores = torch._softmax_backward_data(d_weights, weights, 2, weights.dtype)
        bound.score.gradient(attention_size).addmv_(mixed.view(-1, attention_size).T, d_scores.view(-1))

        d_mixed = d_scores[..., None] * bound.score.value
        torch.ops.aten.tanh_backward.grad_input(d_mixed, mixed, grad_input=d_mixed)
        bound.keys.gradient(groups).add_(d_mixed[:, 0] if d_mixed.shape[1] == 1 else d_mixed.sum(1))
        d_queries = d_mixed.sum(2).view(-1, 1, attention_size)
        return (
            None,
            None,
            bound.query.multiply_backward(hidden.reshape(-1, 1, size), d_queries).view_as(hidden),
        )
