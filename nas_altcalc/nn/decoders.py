"""Whole decoders, written as a user would write one. `describe` prints each one's docstring."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.extending import Decoder

KeysValues = tuple[Tensor, Tensor]  # each [rows, heads, positions, head size]


def sinusoids(first_step: int, count: int, like: Tensor) -> Tensor:
    """Returns the position encodings of `count` steps, [count, size], with the last axis and the type of `like`."""
    size = like.shape[-1]
    steps = first_step + torch.arange(count, device=like.device)
    units = torch.arange(size, device=like.device, dtype=torch.float64)
    return (steps[:, None] * 1e-4 ** (units // 2 * 2 / size) + units % 2 * math.pi / 2).sin().to(like.dtype)


class _Attention(nn.Module):
    """The heads together may be a little wider than `size`, so that every hidden size is possible."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads, inner = heads, heads * math.ceil(size / heads)
        self.query = nn.Linear(size, inner)
        self.key_value = nn.Linear(size, 2 * inner)
        self.out = nn.Linear(inner, size)

    def keys_and_values(self, x: Tensor) -> KeysValues:
        keys, values = self.key_value(x).chunk(2, 2)
        return self._split(keys), self._split(values)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        attended = nn.functional.scaled_dot_product_attention(self._split(self.query(x)), keys, values, visible)
        return self.out(attended.transpose(1, 2).flatten(2))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class _Layer(nn.Module):
    def __init__(self, size: int, heads: int, rate: float) -> None:
        super().__init__()
        self.dropout_rate = rate
        self.own = _Attention(size, heads)  # the self-attention; stored models hold it under this name
        self.cross = _Attention(size, heads)
        self.feed_forward = nn.Sequential(nn.Linear(size, 4 * size), nn.ReLU(), nn.Linear(4 * size, size))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(3))

    def forward(self, x: Tensor, past: KeysValues, memory: KeysValues, mask: Tensor) -> tuple[Tensor, KeysValues]:
        """`x` [rows, steps, size] follows the steps whose keys and values are `past`."""
        normed = self.norms[0](x)
        keys, values = (torch.cat(both, 2) for both in zip(past, self.own.keys_and_values(normed), strict=True))
        earlier = mask.new_ones(x.shape[1], keys.shape[2]).tril(past[0].shape[2])
        x = x + dropout(self.own(normed, keys, values, earlier), self.dropout_rate, self.training)
        x = x + dropout(self.cross(self.norms[1](x), *memory, mask[:, None, None]), self.dropout_rate, self.training)
        return x + dropout(self.feed_forward(self.norms[2](x)), self.dropout_rate, self.training), (keys, values)


class Transformer(Decoder):
    """The decoder of Vaswani et al. (2017), with a layer norm before each block and sinusoidal positions.

    In each layer, y ← y + SelfAttention(LN(y)),  y ← y + Attention(LN(y), LN(V)),  y ← y + W_2 ReLU(W_1 LN(y))
    """

    def __init__(self, size: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(_Layer(size, heads, dropout) for _ in range(layers))
        self.memory_norm, self.last_norm = nn.LayerNorm(size), nn.LayerNorm(size)

    def forward(self, x: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        return self._run(x, self.start(memory, mask))[0]

    def start(self, memory: Tensor, mask: Tensor) -> list[Tensor]:
        """Returns the mask, and for each layer the keys and values of the steps so far and those of the memory."""
        state, memory = [mask], self.memory_norm(memory)
        for layer in self.layers:
            keys, values = layer.cross.keys_and_values(memory)
            state += [keys[:, :, :0], values[:, :, :0], keys, values]
        return state

    def step(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        outputs, state = self._run(x[:, None], state)
        return outputs[:, 0], state

    def _run(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        mask, *cache = state
        x = x + sinusoids(cache[0].shape[2], x.shape[1], x)
        for first, layer in zip(range(0, len(cache), 4), self.layers, strict=True):
            x, cache[first : first + 2] = layer(x, cache[first : first + 2], cache[first + 2 : first + 4], mask)
        return self.last_norm(x), [mask, *cache]
