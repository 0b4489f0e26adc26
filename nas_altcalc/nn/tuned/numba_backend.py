"""The tuned back end with its element-wise work on `kernels.py`. Importing this imports Numba."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.nn.layers import Attend, Attention, AttentionMemory, side_by_side
from nas_altcalc.nn.tuned import kernels
from nas_altcalc.nn.tuned.backend import TunedBackend
from nas_altcalc.nn.tuned.fused import ReusedAttention
from nas_altcalc.nn.tuned.products import ReusedWeight, apply, backward_pass
from nas_altcalc.nn.tuned.transformer import Grid, PackedAttention


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy()


class _KernelLSTM(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: ReusedWeight, link: Tensor, bias: Tensor, cell: Tensor, *inputs: Tensor) -> Any:
        x = side_by_side(inputs)
        gates, entering = weight.multiply(x, bias).numpy(), _array(cell.detach())
        hidden, new_cell, squashed = kernels.cell_forward(gates, entering)
        ctx.weight, ctx.widths = weight, [part.shape[2] for part in inputs]
        ctx.x, ctx.arrays = x, (gates, entering, squashed)
        return torch.from_numpy(hidden), torch.from_numpy(new_cell)

    @staticmethod
    @backward_pass
    def backward(ctx: Any, d_hidden: Tensor, d_new_cell: Tensor) -> Any:
        gradients = kernels.cell_backward(*ctx.arrays, _array(d_hidden), _array(d_new_cell))
        d_gates, d_cell = map(torch.from_numpy, gradients)
        d_inputs = ctx.weight.multiply_backward(ctx.x, d_gates).unsafe_split_with_sizes(ctx.widths, 2)
        return None, None, d_gates, d_cell, *d_inputs


class _IndexedAttention(ReusedAttention):
    """Each row looks its image up, so no regions are copied, and masked ones are skipped."""

    def __init__(self, attention: Attention, memory: AttentionMemory, images: Tensor) -> None:
        super().__init__(attention, memory.keys, memory.values)
        valid = torch.ones(memory.keys.shape[:2]) > 0 if memory.offsets is None else memory.offsets[:, 0] == 0
        tensors = self.keys.value, self.values.value, valid, self.score.value, images
        self.arrays = [_array(tensor) for tensor in tensors]

    def __call__(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return apply(_KernelAttention, self, self.link, hidden)


class _KernelAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bound: _IndexedAttention, link: Tensor, hidden: Tensor) -> Any:
        channels, rows, size = hidden.shape
        x = hidden.detach().view(1, -1, size)
        queries = bound.query.multiply(x).numpy().reshape(channels, rows, -1)
        attended, mixed, weights = kernels.attend_forward(queries, *bound.arrays)
        ctx.bound, ctx.x, ctx.arrays = bound, x, (mixed, weights)
        weights_tensor = torch.from_numpy(weights)
        ctx.mark_non_differentiable(weights_tensor)
        ctx.set_materialize_grads(False)
        return torch.from_numpy(attended), weights_tensor

    @staticmethod
    @backward_pass
    def backward(ctx: Any, d_attended: Tensor, _: None) -> Any:
        bound: _IndexedAttention = ctx.bound
        _keys, values, _valid, score, images = bound.arrays
        totals = (reused.gradient.numpy() for reused in (bound.keys, bound.values, bound.score))
        d_queries = kernels.attend_backward(_array(d_attended), *ctx.arrays, values, score, images, *totals)
        d_hidden = bound.query.multiply_backward(ctx.x, torch.from_numpy(d_queries.reshape(1, -1, len(score))))
        return None, None, d_hidden.view(d_attended.shape)


class _ListedAttention(PackedAttention):
    """Each token has a list of the keys that it sees, so nothing is padded or copied."""

    def __init__(self, grid: Grid, examples: Tensor, mask: Tensor) -> None:
        steps, starts = grid.steps.numpy(), np.cumsum([0, *grid.rows[:-1]])
        rows = np.arange(len(steps)) - starts[steps]
        self._past = np.where(np.arange(len(starts)) <= steps[:, None], starts + rows[:, None], -1)
        positions = np.where(mask.numpy(), np.arange(mask.numel()).reshape(mask.shape), -1)
        self._memory = positions[examples.numpy()[rows]]

    def to_past(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        return _KernelHeads.apply(queries, keys_values, self._past)

    def to_memory(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        return _KernelHeads.apply(queries, keys_values.flatten(0, 1), self._memory)


class _KernelHeads(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys_values: Tensor, visible: np.ndarray) -> Tensor:
        inputs = _array(queries.detach()), _array(keys_values.detach()), visible
        attended, weights = kernels.heads_forward(*inputs)
        ctx.arrays = attended, weights, *inputs
        return torch.from_numpy(attended)

    @staticmethod
    @backward_pass
    def backward(ctx: Any, d_attended: Tensor) -> Any:
        return *map(torch.from_numpy, kernels.heads_backward(_array(d_attended), *ctx.arrays)), None


class NumbaBackend(TunedBackend):
    lstm_function = _KernelLSTM
    packed_attention = _ListedAttention

    @staticmethod
    def exponentiate(logits: Tensor) -> Tensor:
        return torch.from_numpy(kernels.exponentiate(logits.numpy()))

    def bind_additive(
        self, attention: Attention, memory: AttentionMemory, images: Tensor, group_size: int | None
    ) -> Attend:
        return _IndexedAttention(attention, memory, images)
