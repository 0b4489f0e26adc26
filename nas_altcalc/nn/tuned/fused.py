"""The LSTM, the attention and the word loss, each as a single autograd node on torch's operations.

These run on any device and in any type. `numba_backend.py` replaces the first two for float32 on a CPU.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.nn.layers import (
    MASKED_SCORE,
    Attention,
    AttentionMemory,
    MultiHeadAttention,
    attention_weights,
    drop_weights,
    side_by_side,
    weighted_values,
)
from nas_altcalc.nn.step import entropy
from nas_altcalc.nn.tuned.products import (
    LINE,
    TILE,
    Reused,
    ReusedWeight,
    apply,
    backward_pass,
    large_empty,
    product,
    rounded_rows,
    weight_gradient,
)

# Each takes the gradient and the function's result. Naming the overload spares a search at every call.
tanh_backward = torch.ops.aten.tanh_backward.default
tanh_backward_into = torch.ops.aten.tanh_backward.grad_input
sigmoid_backward_into = torch.ops.aten.sigmoid_backward.grad_input

_SAFE_LOGIT = 30  # float32 holds exponentials up to 88, and the gradient needs room too


class FusedLSTM(torch.autograd.Function):
    """One step of a layer of LSTMs, which works in place on one buffer of gates.

    `bias` is all that is added to the gates, and the last input is the hidden state. Any tensor may have one
    channel, which all then share.
    """

    @staticmethod
    def forward(ctx: Any, weight: ReusedWeight, link: Tensor, bias: Tensor, cell: Tensor, *inputs: Tensor) -> Any:
        x = side_by_side(inputs)
        gates = weight.multiply(x, bias)  # [channels, rows, 4d]
        sigmoids = gates.narrow(2, 0, 3 * cell.shape[2]).sigmoid_()
        i, f, o, g = gates.unsafe_chunk(4, 2)
        new_cell = (f * cell).addcmul_(i, g.tanh_())
        squashed = new_cell.tanh()

        ctx.weight, ctx.widths = weight, [part.shape[2] for part in inputs]
        ctx.save_for_backward(x, sigmoids, i, f, o, g, cell, squashed)
        ctx.set_materialize_grads(False)
        return o * squashed, new_cell

    @staticmethod
    @backward_pass
    def backward(ctx: Any, d_hidden: Tensor, d_new_cell: Tensor | None) -> Any:
        x, sigmoids, i, f, o, g, cell, squashed = ctx.saved_tensors
        channels, rows, size = squashed.shape
        d_cell = tanh_backward(d_hidden, squashed)
        d_cell = d_cell.mul_(o) if d_new_cell is None else torch.addcmul(d_new_cell, d_cell, o, out=d_cell)

        d_gates = d_cell.new_empty(channels, rows, 4 * size)
        d_i, d_f, d_o, d_g = d_gates.unsafe_chunk(4, 2)
        torch.mul(d_cell, g, out=d_i)
        torch.mul(d_cell, cell, out=d_f)
        torch.mul(d_hidden, squashed, out=d_o)
        tanh_backward_into(d_cell * i, g, grad_input=d_g)
        d_sigmoids = d_gates.narrow(2, 0, 3 * size)
        sigmoid_backward_into(d_sigmoids, sigmoids, grad_input=d_sigmoids)

        d_inputs = ctx.weight.multiply_backward(x, d_gates).unsafe_split_with_sizes(ctx.widths, 2)
        # Autograd sums these over the axes along which an input was shared.
        return None, None, d_gates, d_cell.mul_(f), *d_inputs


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
        self._slots: Tensor | None = None  # each row's index if every image had `_group_size` rows
        if group_size is None:
            earlier = nn.functional.one_hot(images).cumsum(0).gather(1, images[:, None])[:, 0] - 1
            group_size = int(earlier.max()) + 1
            self._slots = images * group_size + earlier
        self._group_size = group_size

    def __call__(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        channels, rows, size = hidden.shape
        images, heads, regions, _ = self._memory.keys.shape
        queries = self._query.affine(self._attention.norm(hidden).reshape(1, -1, size), self._attention.query.bias)
        queries = self._by_image(queries.view(hidden.shape).transpose(0, 1))  # [images, group, channels, d]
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
        """Reshapes [rows, ...] to [images, group, ...], with zeros where an image has fewer rows."""
        if self._slots is not None:
            slots = rows.new_zeros(len(self._memory.keys) * self._group_size, *rows.shape[1:])
            rows = slots.index_copy(0, self._slots[: len(rows)], rows)
        return rows.unflatten(0, (-1, self._group_size))


class VocabularyLoss(torch.autograd.Function):
    """The word losses. One [rows, vocabulary] buffer holds the logits, then their exponentials, then their gradient.

    It is the largest buffer of a training step. Adding the bias to it would cost a fifth of the product, so the bias
    is a row of weights whose input is 1.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hypothesis: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Tensor,
        smoothing: float,
        precision: torch.dtype | None,
        exponentiate: Callable[[Tensor], Tensor],
    ) -> Tensor:
        rows, (size, vocab_size) = len(hypothesis), weight.shape
        table = _table(weight, bias).to(precision)
        inputs = nn.functional.pad(hypothesis, (0, len(table) - size), value=1).to(precision)
        if weight.is_cpu:  # rows of zeros, which spare the products a copy of the buffer
            inputs = nn.functional.pad(inputs, (0, 0, 0, rounded_rows(rows) - rows))
        on_others = smoothing / (vocab_size - 1)
        on_target = 1 - smoothing - on_others  # on top of `on_others`, which every word gets

        def exponentials(shifted: bool) -> tuple[Tensor, Tensor, Tensor]:
            buffer = product(inputs[None], table[None])[0].to(weight.dtype)
            logits = buffer[:rows]
            if shifted:
                logits.sub_(logits.amax(1, keepdim=True))
            expected = on_target * logits.gather(1, targets)
            if smoothing:
                expected += on_others * logits[:, :vocab_size].sum(1, keepdim=True)
            return buffer, exponentiate(logits), expected

        # Shifting by the maximum is seldom needed. A CPU can look first; a GPU would have to wait to know.
        buffer, total, expected_logit = exponentials(shifted=not weight.is_cpu)
        if weight.is_cpu and not total.log().abs().max() < _SAFE_LOGIT:
            buffer, total, expected_logit = exponentials(shifted=True)

        # The gradient is p - target. The buffer holds `total` times that; backward divides the smaller factors.
        buffer[:rows].scatter_add_(1, targets, -on_target * total)
        if smoothing:
            buffer[:rows, :vocab_size].sub_(on_others * total)
        ctx.shape = weight.shape
        ctx.save_for_backward(inputs, table, buffer.to(precision), total)
        return (total.log() - expected_logit)[:, 0] - entropy(smoothing, vocab_size)

    @staticmethod
    @backward_pass
    def backward(ctx: Any, d_losses: Tensor) -> Any:
        inputs, table, d_logits, total = ctx.saved_tensors
        size, vocab_size = ctx.shape
        scale = nn.functional.pad(d_losses[:, None] / total, (0, 0, 0, len(inputs) - len(total)))
        d_hypothesis = product(d_logits[None], table[None, :size].mT)[0] * scale
        d_table = weight_gradient([(inputs * scale).to(table.dtype)[None]], [d_logits[None]])[0, :, :vocab_size]
        return d_hypothesis[: len(total)], d_table[:size], d_table[size], None, None, None, None


def _table(weight: Tensor, bias: Tensor) -> Tensor:
    """Stacks the weights on the bias. Impossible words pad it to whole cache lines, and on a GPU zero rows to tiles."""
    size, vocab_size = weight.shape
    rows = size + 1 if weight.is_cpu else size + TILE - size % TILE
    table = large_empty(weight, rows, vocab_size + -vocab_size % LINE)
    table[:size, :vocab_size], table[size, :vocab_size] = weight, bias
    table[:size, vocab_size:], table[size, vocab_size:], table[size + 1 :] = 0, MASKED_SCORE, 0
    return table
