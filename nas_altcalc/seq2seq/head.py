"""The word head: the meta hypothesis, the vocabulary product and the loss."""

import torch
from torch import Tensor, nn

from nas_altcalc.nn.layers import uniform
from nas_altcalc.nn.routed_decoder import Readout
from nas_altcalc.nn.step import PlainBackend
from nas_altcalc.routing import Config


def draw(probabilities: Tensor) -> Tensor:
    """One choice for each row, as [rows, 1]. It overwrites `probabilities`."""
    cumulative = probabilities.cumsum_(1)
    points = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points, right=True).clamp_(max=cumulative.shape[1] - 1)


class WordHead(Readout):
    def __init__(self, config: Config, vocab_size: int) -> None:
        super().__init__(config)
        size = config.architecture.hidden_size
        self.weight = uniform(size, vocab_size, fan_in=size)
        self.bias = uniform(vocab_size, fan_in=size)

    def logits(self, hypothesis: Tensor) -> Tensor:
        return nn.functional.linear(self.scaled(hypothesis), self.weight.T, self.bias)

    def losses(self, hypothesis: Tensor, targets: Tensor, smoothing: float, backend: PlainBackend) -> Tensor:
        """Each row's KL(target || p), which without smoothing is cross-entropy."""
        return backend.word_losses(self.scaled(hypothesis), self.weight, self.bias, targets, smoothing)
