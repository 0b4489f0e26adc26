"""The word losses in one buffer, which is the largest of a training step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.nn.attention import MASKED_SCORE
from nas_altcalc.nn.buffers import LINE, TILE, large_empty
from nas_altcalc.nn.step import entropy
from nas_altcalc.nn.tuned.products import product, rounded_rows, weight_gradient
from nas_altcalc.nn.tuned.reused import backward_pass

_SAFE_LOGIT = 30  # float32 holds exponentials up to 88, and the gradient needs room too


class VocabularyLoss(torch.autograd.Function):
    """One [rows, vocabulary] buffer holds the logits, then their exponentials, then their gradient.

    Adding the bias to it would cost a fifth of the product, so the bias is a row of weights whose input is 1.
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
    """The weights over the bias, padded with impossible words to whole cache lines, and on a GPU with zero rows."""
    size, vocab_size = weight.shape
    rows = size + 1 if weight.is_cpu else size + TILE - size % TILE
    table = large_empty(weight, rows, vocab_size + -vocab_size % LINE)
    table[:size, :vocab_size], table[size, :vocab_size] = weight, bias
    table[:size, vocab_size:], table[size, vocab_size:], table[size + 1 :] = 0, MASKED_SCORE, 0
    return table
