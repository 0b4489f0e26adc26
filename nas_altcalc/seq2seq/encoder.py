"""From vectors, such as an image's regions, to what the decoder reads. This runs once for each example."""

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.routed_decoder import masked_mean
from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq.refiner import refiner_of


class VectorEncoder(nn.Module):
    def __init__(self, config: Config, feature_size: int) -> None:
        super().__init__()
        size, parts = config.architecture.hidden_size, parts_of(config.architecture)
        self.width, self.dropout_rate = feature_size, config.training.dropout
        self.mean = None if parts.single else nn.Linear(feature_size, size)
        self.region = nn.Linear(feature_size, size)
        self.refiner = refiner_of(parts, size, drops=self.dropout_rate > 0)
        self.feature_scale: Tensor
        self.register_buffer("feature_scale", torch.ones(()))

    def scaled(self, features: Tensor, mask: Tensor | None) -> Tensor:
        features = features.to(self.feature_scale.dtype) * self.feature_scale
        return features if mask is None else features.where(mask[..., None], 0)  # padding may hold anything, even NaN

    def forward(self, scaled: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """[images, regions, F] to the mean feature [images, d] and the regions [images, regions, d]."""
        mean = self._embed(self.mean, masked_mean(scaled, mask)) if self.mean else None
        regions = self._embed(self.region, scaled)
        if self.refiner:
            regions = self.refiner(regions.to(scaled.dtype), mask)
        if mask is not None:
            regions = regions * mask[..., None]
        return masked_mean(regions, mask) if mean is None else mean, regions

    def _embed(self, linear: nn.Linear, x: Tensor) -> Tensor:
        return dropout(linear(x).relu_(), self.dropout_rate, self.training)
