"""The word head: the meta hypothesis, the vocabulary product and the loss."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from nas_altcalc.models.dropout import dropout
from nas_altcalc.models.lstm import uniform


class WordHead(nn.Module):
    def __init__(self, size: int, vocab_size: int, output_rates: tuple[float, ...], dropout_rate: float) -> None:
        super().__init__()
        self.output_rates, self.dropout_rate = output_rates, dropout_rate
        self.weight = uniform(size, vocab_size, fan_in=size)
        self.bias = uniform(vocab_size, fan_in=size)

    def meta_hypothesis(self, outputs: Tensor) -> Tensor:
        """[rows, outputs, d] to [rows, d]."""
        pairs = zip(outputs.unbind(1), self.output_rates, strict=True)
        first, *others = (dropout(output, rate, self.training) for output, rate in pairs)
        return dropout(sum(others, first), self.dropout_rate, self.training)

    def logits(self, hypothesis: Tensor) -> Tensor:
        return torch.addmm(self.bias, hypothesis, self.weight)

    def loss(self, hypothesis: Tensor, targets: Tensor, shares: Tensor, smoothing: float) -> Tensor:
        """The sum over rows of `shares` times KL(target || p), which without smoothing is cross-entropy."""
        return _VocabularyLoss.apply(hypothesis, self.weight, self.bias, targets, shares, smoothing)


class _VocabularyLoss(torch.autograd.Function):
    """One [rows, vocabulary] buffer holds the logits, then their exponentials, then their gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        hypothesis: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Tensor,
        shares: Tensor,
        smoothing: float,
    ) -> Tensor:
        targets = targets[:, None]
        on_others = smoothing / (len(bias) - 1)
        on_target = 1 - smoothing - on_others  # on top of `on_others`, which every word gets

        buffer = torch.addmm(bias, hypothesis, weight)
        buffer.sub_(buffer.amax(1, keepdim=True))
        expected_logit = on_target * buffer.gather(1, targets)
        if smoothing:
            expected_logit += on_others * buffer.sum(1, keepdim=True)
        total = buffer.exp_().sum(1, keepdim=True)
        losses = total.log() - expected_logit - _entropy(smoothing, len(bias))

        # The gradient is p - target. It is left `total` times too large, and the narrow factors are divided.
        buffer.scatter_add_(1, targets, -on_target * total)
        if smoothing:
            buffer.sub_(on_others * total)
        ctx.save_for_backward(hypothesis, weight, buffer, shares[:, None] / total)
        return losses[:, 0] @ shares

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> Any:
        hypothesis, weight, d_logits, scale = ctx.saved_tensors
        scale = scale * d_loss
        d_hypothesis = (d_logits @ weight.T).mul_(scale)
        return d_hypothesis, (hypothesis * scale).T @ d_logits, scale[:, 0] @ d_logits, None, None, None


def _entropy(smoothing: float, vocab_size: int) -> float:
    if not smoothing:
        return 0.0
    return -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(smoothing / (vocab_size - 1))
