"""From raw region features to what the decoder reads. This runs once for each image."""

import torch
from torch import Tensor, nn

from nas_altcalc.models.dropout import dropout


class RegionEncoder(nn.Module):
    def __init__(self, feature_size: int, size: int, dropout_rate: float) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        self.mean = nn.Linear(feature_size, size)
        self.region = nn.Linear(feature_size, size)
        self.feature_scale: Tensor
        self.register_buffer("feature_scale", torch.ones(()))

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """[images, regions, F] to the mean feature [images, d] and the regions [images, regions, d]."""
        features = features.to(self.feature_scale.dtype) * self.feature_scale
        if mask is None:
            return self._embed(self.mean, features.mean(1)), self._embed(self.region, features)
        valid = mask[..., None]
        features = features.where(valid, 0)  # padding may hold anything, even NaN
        mean = features.sum(1) / valid.sum(1).clamp(min=1)
        return self._embed(self.mean, mean), self._embed(self.region, features) * valid

    def _embed(self, linear: nn.Linear, x: Tensor) -> Tensor:
        return dropout(linear(x).relu_(), self.dropout_rate, self.training)
