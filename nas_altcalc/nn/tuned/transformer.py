"""The Transformer's teacher forcing on packed tokens.

A `Decoder` is given padded rows, each with a copy of its example's memory. Here only attention sees padding, and the
memory's keys and values are computed once for each example. The weights are those of `decoders.Transformer`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nas_altcalc.nn.decoders import Transformer, sinusoids
from nas_altcalc.nn.dropout import dropout


class Grid:
    """Converts between packed tokens, step after step with `rows` of them at each, and a padded [rows, steps]."""

    def __init__(self, rows: Sequence[int], device: torch.device) -> None:
        self.rows, self.shape = rows, (rows[0], len(rows))
        cells = torch.arange(rows[0] * len(rows), device=device).view(self.shape)
        self._cells = torch.cat([cells[:count, step] for step, count in enumerate(rows)])
        self.steps = self._cells % len(rows)  # of each token

    def padded(self, tokens: Tensor) -> Tensor:
        zeros = tokens.new_zeros(self.shape[0] * self.shape[1], *tokens.shape[1:])
        return zeros.index_copy(0, self._cells, tokens).unflatten(0, self.shape)

    def packed(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._cells)


class PackedAttention:
    """Row i reads the memory of example `examples[i]`, where `mask` [examples, positions] is True.

    Queries and results are [tokens, heads, width]. Keys lie beside their values, as [..., 2, heads, width].
    """

    def __init__(self, grid: Grid, examples: Tensor, mask: Tensor) -> None:
        self._grid, self._examples = grid, examples
        self._visible = mask.index_select(0, examples)[:, None, None]

    def to_past(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Attends to each row's steps so far. `keys_values` is [tokens, ...]."""
        return self._attend(queries, self._grid.padded(keys_values), None)

    def to_memory(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Attends to each row's example. `keys_values` is [examples, positions, ...]."""
        return self._attend(queries, keys_values.index_select(0, self._examples), self._visible)

    def _attend(self, queries: Tensor, keys_values: Tensor, visible: Tensor | None) -> Tensor:
        queries, keys, values = (part.transpose(1, 2) for part in (self._grid.padded(queries), *keys_values.unbind(2)))
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, visible, is_causal=visible is None)
        return self._grid.packed(attended.transpose(1, 2))


def run_packed(decoder: Transformer, x: Tensor, memory: Tensor, grid: Grid, attention: PackedAttention) -> Tensor:
    """`x` and the result are [tokens, size], and `memory` is [examples, positions, size]."""
    memory = decoder.memory_norm(memory)
    x = x + sinusoids(0, len(grid.rows), x).index_select(0, grid.steps)
    for layer in decoder.layers:
        self_attention, cross, rate = layer.own, layer.cross, layer.dropout_rate
        by_head, pairs_by_head = (cross.heads, -1), (2, cross.heads, -1)

        normed = layer.norms[0](x)
        keys_values = self_attention.key_value(normed).unflatten(1, pairs_by_head)
        attended = attention.to_past(self_attention.query(normed).unflatten(1, by_head), keys_values)
        x = x + dropout(self_attention.out(attended.flatten(1)), rate, decoder.training)

        keys_values = cross.key_value(memory).unflatten(2, pairs_by_head)
        attended = attention.to_memory(cross.query(layer.norms[1](x)).unflatten(1, by_head), keys_values)
        x = x + dropout(cross.out(attended.flatten(1)), rate, decoder.training)

        x = x + dropout(layer.feed_forward(layer.norms[2](x)), rate, decoder.training)
    return decoder.last_norm(x)
