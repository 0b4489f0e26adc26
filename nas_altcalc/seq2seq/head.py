"""The word head: the meta hypothesis, the vocabulary product and the loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.layers import uniform
from nas_altcalc.nn.step import PlainBackend
from nas_altcalc.routing import Config, output_rates
from nas_altcalc.routing.equations import RMS_EPSILON


def draw(probabilities: Tensor) -> Tensor:
    """One choice for each row, as [rows, 1]. It overwrites `probabilities`."""
    cumulative = probabilities.cumsum_(1)
    points = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points, right=True).clamp_(max=cumulative.shape[1] - 1)


class WordHead(nn.Module):
    scale: Tensor

    def __init__(self, config: Config, vocab_size: int) -> None:
        super().__init__()
        size = config.architecture.hidden_size
        # A tensor, so that each member of a stack has its own.
        self.register_buffer(
            "scale", torch.tensor(config.architecture.output_scale, dtype=torch.float64), persistent=False
        )
        self.normalised = config.architecture.readout == "normalised"
        self.output_rates, self.dropout_rate = output_rates(config), config.training.dropout
        self.weight = uniform(size, vocab_size, fan_in=size)
        self.bias = uniform(vocab_size, fan_in=size)

    def meta_hypothesis(self, layers: Sequence[Tensor], places: Tensor | None = None) -> Tensor:
        """Eq. 14: each layer's hidden states [channels, rows, d] to [rows, d]."""
        outputs = [output for layer in layers for output in layer.unbind()]
        pairs = zip(outputs, self.output_rates, strict=True)
        first, *others = (dropout(output, rate, self.training, places) for output, rate in pairs)
        total = sum(others, first)
        if self.normalised:
            total = total * (total.square().mean(1, keepdim=True) + RMS_EPSILON).rsqrt()
        return dropout(total, self.dropout_rate, self.training, places)

    def logits(self, hypothesis: Tensor) -> Tensor:
        return nn.functional.linear(self._scaled(hypothesis), self.weight.T, self.bias)

    def losses(self, hypothesis: Tensor, targets: Tensor, smoothing: float, backend: PlainBackend) -> Tensor:
        """Each row's KL(target || p), which without smoothing is cross-entropy."""
        return backend.word_losses(self._scaled(hypothesis), self.weight, self.bias, targets, smoothing)

    def _scaled(self, hypothesis: Tensor) -> Tensor:
        return hypothesis * self.scale.to(hypothesis.dtype)
