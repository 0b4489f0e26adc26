"""The encoder, which turns vectors such as an image's regions into what the decoder reads, once for each example.

A refiner lets the regions, or a video's frames, see each other first.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.layers import NORM_EPSILON, KeysAndValues, attend
from nas_altcalc.nn.routed_decoder import masked_mean
from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import Parts, parts_of

_BLOCK_DROPOUT, _GATE_DROPOUT = 0.1, 0.3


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
        """Maps [images, regions, F] to the mean feature [images, d] and the regions [images, regions, d]."""
        mean = self._embed(self.mean, masked_mean(scaled, mask)) if self.mean else None
        regions = self._embed(self.region, scaled)
        if self.refiner:
            regions = self.refiner(regions.to(scaled.dtype), mask)
        if mask is not None:
            regions = regions * mask[..., None]
        return masked_mean(regions, mask) if mean is None else mean, regions

    def _embed(self, linear: nn.Linear, x: Tensor) -> Tensor:
        return dropout(linear(x).relu_(), self.dropout_rate, self.training)


class _SelfAttention(nn.Module):
    """Multi-head self-attention, followed by AoA's gate or else by a projection."""

    def __init__(self, size: int, heads: int, gated: bool, drops: bool) -> None:
        super().__init__()
        self.gated, self.drops = gated, drops
        self.query = nn.Linear(size, size)
        self.memory = KeysAndValues(size, heads)
        self.out = nn.Linear(2 * size, 2 * size) if gated else nn.Linear(size, size)  # the information, then the gate

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        dropping = self.drops and self.training
        attended, _ = attend(self.query(rows), self.memory(rows, mask), dropping)
        if not self.gated:
            return self.out(attended)
        return nn.functional.glu(self.out(dropout(torch.cat([attended, rows], 2), _GATE_DROPOUT, dropping)))


class _FeedForward(nn.Module):
    def __init__(self, size: int, drops: bool) -> None:
        super().__init__()
        self.drops = drops
        self.wide, self.out = nn.Linear(size, 2 * size), nn.Linear(2 * size, size)

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        return self.out(dropout(self.wide(rows).relu(), _BLOCK_DROPOUT, self.drops and self.training))


class AttentionRefiner(nn.Module):
    """Residual blocks without position encoding, so the order of the regions does not matter."""

    def __init__(self, size: int, layers: int, heads: int, gated: bool, pre_norm: bool, drops: bool) -> None:
        super().__init__()
        self.pre_norm, self.drops = pre_norm, drops
        self.blocks = nn.ModuleList()
        for _ in range(layers):
            self.blocks.append(_SelfAttention(size, heads, gated, drops))
            if not gated:
                self.blocks.append(_FeedForward(size, drops))
        self.norms = nn.ModuleList(nn.LayerNorm(size, NORM_EPSILON) for _ in self.blocks)
        self.last_norm = nn.LayerNorm(size, NORM_EPSILON) if self.pre_norm else nn.Identity()

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        for block, norm in zip(self.blocks, self.norms, strict=True):
            change = block(norm(rows) if self.pre_norm else rows, mask)
            rows = rows + dropout(change, _BLOCK_DROPOUT, self.drops and self.training)
            rows = rows if self.pre_norm else norm(rows)
        return self.last_norm(rows)


class NormRefiner(nn.Module):
    """One layer norm, under which no region sees another."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size, NORM_EPSILON)

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        return self.norm(rows)


class BidirectionalRefiner(nn.Module):
    """Reads the valid rows in their order and in reverse, with half of the units each way."""

    def __init__(self, size: int) -> None:
        super().__init__()
        widths = (size - size // 2, size // 2)
        self.directions = nn.ModuleList(nn.LSTM(size, width, batch_first=True) for width in widths if width)

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        positions = torch.arange(rows.shape[1], device=rows.device).expand(rows.shape[:2])
        halves = []
        for lstm, rank in zip(self.directions, (positions, -positions), strict=False):
            # Masked rows go last either way, where no valid row can see them.
            order = (rank if mask is None else rank.where(mask, rows.shape[1])).argsort(1)
            # Cell states keep the weights' type, as the decoder's do.
            with torch.autocast("cpu" if rows.is_cpu else "cuda", enabled=False):
                states, _ = lstm(_reordered(rows, order))
            halves.append(_reordered(states, order.argsort(1)))
        return torch.cat(halves, 2)


def _reordered(rows: Tensor, order: Tensor) -> Tensor:
    """Reorders [images, regions, d] by [images, regions]. It copies whole rows, unlike `take_along_dim`."""
    images = torch.arange(len(rows), device=rows.device)[:, None]
    return rows.flatten(0, 1).index_select(0, (images * rows.shape[1] + order).flatten()).view_as(rows)


def refiner_call(parts: Parts, size: int, drops: bool) -> tuple[Any, ...] | None:
    """Returns the refiner's class followed by its arguments, which a standalone model repeats."""
    if parts.refiner_layers:
        sizes = size, parts.refiner_layers, parts.attention_heads
        return AttentionRefiner, *sizes, parts.refiner == "aoa", parts.norm == "pre", drops
    return {"bilstm": (BidirectionalRefiner, size), "norm": (NormRefiner, size)}.get(parts.refiner)


def refiner_of(parts: Parts, size: int, drops: bool) -> nn.Module | None:
    call = refiner_call(parts, size, drops)
    return call[0](*call[1:]) if call else None
