"""The word head: the meta hypothesis, the vocabulary product and the loss."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.models.buffers import large_empty
from nas_altcalc.models.dropout import dropout
from nas_altcalc.models.lstm import uniform


class WordHead(nn.Module):
    def __init__(self, size: int, vocab_size: int, output_rates: tuple[float, ...], dropout_rate: float) -> None:
        super().__init__()
        self.output_rates, self.dropout_rate = output_rates, dropout_rate
        self.weight = uniform(size, vocab_size, fan_in=size)
        self.bias = uniform(vocab_size, fan_in=size)

    def meta_hypothesis(self, layers: Sequence[Tensor]) -> Tensor:
        """Each layer's hidden states [channels, rows, d] to [rows, d]."""
        outputs = [output for layer in layers for output in layer.unbind()]
        pairs = zip(outputs, self.output_rates, strict=True)
        first, *others = (dropout(output, rate, self.training) for output, rate in pairs)
        return dropout(sum(others, first), self.dropout_rate, self.training)

    def logits(self, hypothesis: Tensor) -> Tensor:
        return torch.addmm(self.bias, hypothesis, self.weight)

    def losses(self, hypothesis: Tensor, targets: Tensor, smoothing: float, precision: torch.dtype | None) -> Tensor:
        """Each row's KL(target || p), which without smoothing is cross-entropy."""
        return _VocabularyLoss.apply(hypothesis.to(precision), self.weight.to(precision), self.bias, targets, smoothing)


class _VocabularyLoss(torch.autograd.Function):
    """One [vocabulary, rows] buffer holds the logits, then their exponentials, then their gradient.

    Words come first because the three products, and the sums over words, run fastest that way.
    """

    @staticmethod
    def forward(ctx: Any, hypothesis: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        targets = targets.unsqueeze(0)
        on_others = smoothing / (len(bias) - 1)
        on_target = 1 - smoothing - on_others  # on top of `on_others`, which every word gets

        buffer = torch.mm(weight.T, hypothesis.T, out=large_empty(weight, len(bias), len(hypothesis))).to(bias.dtype)
        buffer.add_(bias.unsqueeze(1)).sub_(buffer.amax(0))
        expected_logit = on_target * buffer.gather(0, targets)[0]
        if smoothing:
            expected_logit += on_others * buffer.sum(0)
        total = buffer.exp_().sum(0)

        # The gradient is p - target. It is left `total` times too large, and the narrow factors are divided.
        buffer.scatter_add_(0, targets, -on_target * total.unsqueeze(0))
        if smoothing:
            buffer.sub_(on_others * total)
        ctx.save_for_backward(hypothesis, weight, buffer.to(weight.dtype), total)
        return total.log() - expected_logit - _entropy(smoothing, len(bias))

    @staticmethod
    def backward(ctx: Any, d_losses: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("This model's backward pass is written by hand, and gives first derivatives only.")
        hypothesis, weight, d_logits, total = ctx.saved_tensors
        scale = (d_losses / total).to(weight.dtype)
        d_hypothesis = (weight @ d_logits).mul_(scale).T.contiguous()
        d_weight = torch.mm(hypothesis.T * scale, d_logits.T, out=large_empty(weight, *weight.shape))
        return d_hypothesis, d_weight, (d_logits @ scale).to(total.dtype), None, None


def _entropy(smoothing: float, vocab_size: int) -> float:
    if not smoothing:
        return 0.0
    return -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(smoothing / (vocab_size - 1))
