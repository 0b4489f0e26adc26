"""Multi-head attention, without an output projection: the gate that follows it serves as one."""

from torch import Tensor, nn

from nas_altcalc.nn.attention import AttentionMemory, mask_offsets
from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.layers import SharedLinear

NORM_EPSILON = 1e-6
_WEIGHT_DROPOUT = 0.1


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[images, n, d] to [images, heads, n, d / heads]."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2).contiguous()


def attend(queries: Tensor, memory: AttentionMemory, dropping: bool) -> tuple[Tensor, Tensor]:
    """[images, n, d] to what they attend to, in that shape, and the weights [images, heads, n, regions]."""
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
    """The decoder's. All channels share it."""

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
        asked = self.norm(query) @ self.query.weight + self.query.bias
        attended, weights = attend(asked.transpose(0, 1), memory, self.drops and self.training)
        return attended.transpose(0, 1), weights.detach().mean(1)
