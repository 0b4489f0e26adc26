"""The core's layers: the weights of its LSTMs, gates and context, and its two kinds of attention.

All channels share the attention. It is additive, or multi-head without an output projection, since the gate that
follows serves as one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout

Affine = Callable[[Tensor, Tensor, Tensor], Tensor]  # an input, weights [channels, inputs, outputs] and a bias
# From hidden states [channels, rows, d] to what they attend to, in that shape, and the weights by row and then channel.
Attend = Callable[[Tensor], tuple[Tensor, Tensor]]

# Not -inf: an image with no valid region then attends evenly to values that are zero, instead of giving NaN.
MASKED_SCORE = -1e30
NORM_EPSILON = 1e-6
_WEIGHT_DROPOUT = 0.1  # of multi-head attention


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """Returns a parameter that is initialised as those of PyTorch's linear layers and LSTMs are."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def side_by_side(inputs: Sequence[Tensor]) -> Tensor:
    """Concatenates along the last axis. The result has a single channel only if all inputs have one."""
    channels = max([part.shape[0] for part in inputs])
    return torch.cat([part if part.shape[0] == channels else part.expand(channels, -1, -1) for part in inputs], 2)


class LSTMLayer(nn.Module):
    """The weights of `channels` separate LSTMs.

    `weight` has the rows for the stepwise inputs and then those for the hidden state. `ahead` has the weights of
    the inputs that are projected ahead of the loop; stored models hold them under that name. Along the last axis
    the gates are input, forget, output and candidate, so that the three sigmoids lie together.
    """

    def __init__(self, channels: int, size: int, stepwise_inputs: int, **projected_inputs: int) -> None:
        super().__init__()
        self.weight = uniform(channels, stepwise_inputs + size, 4 * size, fan_in=size)
        self.ahead = nn.ParameterDict(
            {name: uniform(channels, inputs, 4 * size, fan_in=size) for name, inputs in projected_inputs.items()}
        )
        self.biases = uniform(channels, 2, 4 * size, fan_in=size)  # two, as in `nn.LSTMCell`

    def bias(self) -> Tensor:
        return self.biases.sum(1, keepdim=True)


class Gates(nn.Module):
    """The linear maps under one layer's cell gates."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.weight = uniform(channels, size, size, fan_in=size)
        self.bias = uniform(channels, 1, size, fan_in=size)


class SharedLinear(nn.Module):
    """A linear layer that all channels share. The back end supplies the product, as `affine`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = uniform(1, inputs, outputs, fan_in=inputs)
        self.bias = uniform(outputs, fan_in=inputs)

    def forward(self, x: Tensor, affine: Affine) -> Tensor:
        return affine(x.reshape(1, -1, x.shape[2]), self.weight, self.bias).view(*x.shape[:2], -1)


class Context(nn.Module):
    """The layers after the attention, which all channels share: one more LSTM, a linear layer or AoA's gate."""

    def __init__(self, stages: tuple[str, ...], size: int) -> None:
        super().__init__()
        self.lstm = LSTMLayer(1, size, 2 * size) if "lstm" in stages else None
        self.linear = SharedLinear(2 * size, size) if "linear" in stages else None
        self.aoa = SharedLinear(2 * size, 2 * size) if "aoa" in stages else None  # the information, then the gate


class AttentionMemory(NamedTuple):
    """The encoded images that attention reads. Multi-head attention's keys and values have a second axis, of heads."""

    keys: Tensor  # [images, regions, a]
    values: Tensor  # [images, regions, d], zero where masked
    offsets: Tensor | None  # [images, 1, regions], added to the scores to mask them

    def select(self, images: Tensor) -> "AttentionMemory":
        offsets = None if self.offsets is None else self.offsets.index_select(0, images)
        return AttentionMemory(self.keys.index_select(0, images), self.values.index_select(0, images), offsets)


def mask_offsets(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if mask is None else (~mask[:, None]).to(dtype) * MASKED_SCORE


class Attention(nn.Module):
    def __init__(self, size: int, attention_size: int) -> None:
        super().__init__()
        self.key = nn.Linear(size, attention_size)
        self.query_weight = uniform(1, size, attention_size, fan_in=size)
        self.query_bias = uniform(attention_size, fan_in=size)
        self.score_weight = uniform(attention_size, fan_in=attention_size)
        self.score_bias = uniform(1, fan_in=attention_size)

    def encode(self, values: Tensor, mask: Tensor | None) -> AttentionMemory:
        """Computes all that does not depend on the query, once for each image."""
        # The softmax cancels `score_bias`. It is published, so it stays, with its true gradient of zero.
        keys = self.key(values) + (self.query_bias + 0 * self.score_bias)
        return AttentionMemory(keys, values.to(keys.dtype), mask_offsets(mask, keys.dtype))

    def forward(self, query: Tensor, memory: AttentionMemory) -> tuple[Tensor, Tensor]:
        """Eq. 9, as an `Attend`. `memory` has an image for each row."""
        queries = (query @ self.query_weight).transpose(0, 1)  # [rows, channels, a]
        scores = (memory.keys[:, None] + queries[:, :, None]).tanh() @ self.score_weight  # [rows, channels, regions]
        weights = (scores if memory.offsets is None else scores + memory.offsets).softmax(2)
        return (weights @ memory.values).transpose(0, 1), weights.detach()


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Reshapes [images, n, d] to [images, heads, n, d / heads]."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2).contiguous()


def attend(queries: Tensor, memory: AttentionMemory, dropping: bool) -> tuple[Tensor, Tensor]:
    """Returns what `queries` [images, n, d] attend to, in that shape, and the weights [images, heads, n, regions]."""
    weights = attention_weights(queries, memory)
    return weighted_values(drop_weights(weights, dropping), memory), weights


def attention_weights(queries: Tensor, memory: AttentionMemory) -> Tensor:
    heads, width = memory.keys.shape[1], memory.keys.shape[3]
    scores = split_heads(queries * width**-0.5, heads) @ memory.keys.mT
    return (scores if memory.offsets is None else scores + memory.offsets[:, None]).softmax(3)


def drop_weights(weights: Tensor, dropping: bool) -> Tensor:
    return dropout(weights, _WEIGHT_DROPOUT, dropping)


def weighted_values(weights: Tensor, memory: AttentionMemory) -> Tensor:
    return (weights.to(memory.values.dtype) @ memory.values).transpose(1, 2).flatten(2)


class KeysAndValues(nn.Module):
    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.key, self.value = nn.Linear(size, size), nn.Linear(size, size)

    def forward(self, rows: Tensor, mask: Tensor | None) -> AttentionMemory:
        keys, values = self.key(rows).to(rows.dtype), self.value(rows).to(rows.dtype)
        if mask is not None:
            values = values * mask[..., None]
        return AttentionMemory(
            split_heads(keys, self.heads), split_heads(values, self.heads), mask_offsets(mask, rows.dtype)
        )


class MultiHeadAttention(nn.Module):
    """The multi-head attention of the decoder."""

    def __init__(self, size: int, heads: int, pre_norm: bool, drops: bool) -> None:
        super().__init__()
        self.drops = drops
        self.norm = nn.LayerNorm(size, NORM_EPSILON) if pre_norm else nn.Identity()
        self.query = SharedLinear(size, size)
        self.memory = KeysAndValues(size, heads)

    def encode(self, values: Tensor, mask: Tensor | None) -> AttentionMemory:
        return self.memory(values.to(self.query.weight.dtype), mask)

    def forward(self, query: Tensor, memory: AttentionMemory) -> tuple[Tensor, Tensor]:
        """An `Attend`, whose weights are the mean over the heads. `memory` has an image for each row."""
        queries = self.norm(query) @ self.query.weight + self.query.bias
        attended, weights = attend(queries.transpose(0, 1), memory, self.drops and self.training)
        return attended.transpose(0, 1), weights.detach().mean(1)
