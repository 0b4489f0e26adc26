"""Tensors that every step of a caption reads, with their gradients formed once.

Left to autograd, each step would allocate a full-size gradient for each weight and add it to the last.
Here a step only leaves a note, and one node forms the gradient after the first step has been reached.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class Reused:
    """A tensor whose leading rows each step reads. Steps take `link` as an input and add to `gradient()`."""

    def __init__(self, tensor: Tensor) -> None:
        self.value = tensor.detach()
        self._notes: list[Any] = []
        # The graph holds the notes and not `self`, which holds the graph: a cycle would never be freed.
        self.link: Tensor = _AfterAllSteps.apply(tensor, self._notes, type(self)._gather)

    def gradient(self, rows: int) -> Tensor:
        if not self._notes:
            self._notes.append(torch.zeros_like(self.value))
        return self._notes[0][:rows]

    @staticmethod
    def _gather(notes: list[Any]) -> Tensor:
        return notes[0]


class ReusedWeight(Reused):
    """Weights [inputs, channels, outputs]: a linear map for each channel, applied in one product.

    Activations are [rows, channels, size], or [rows, 1, size] when all channels share them.
    """

    def multiply(self, x: Tensor, addend: Tensor) -> Tensor:
        _, channels, outputs = self.value.shape
        result = x.new_empty(len(x), channels, outputs).copy_(addend)
        if x.shape[1] == 1:
            result.flatten(1).addmm_(x[:, 0], self.value.flatten(1))
        else:
            result.transpose(0, 1).baddbmm_(x.transpose(0, 1), self.value.transpose(0, 1))
        return result

    def multiply_backward(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The gradient of `x`. The weights' own is left for later."""
        self._notes.append((x.detach(), gradient))
        if x.shape[1] == 1:
            return (gradient.flatten(1) @ self.value.flatten(1).T).unsqueeze(1)
        return torch.bmm(gradient.transpose(0, 1), self.value.permute(1, 2, 0)).transpose(0, 1)

    def affine(self, x: Tensor, bias: Tensor) -> Tensor:
        return _Affine.apply(self, self.link, x, bias)

    @staticmethod
    def _gather(notes: list[Any]) -> Tensor:
        x, gradient = (torch.cat(pieces) for pieces in zip(*notes, strict=True))
        result = x.new_empty(x.shape[2], *gradient.shape[1:])
        if x.shape[1] == 1:
            torch.mm(x[:, 0].T, gradient.flatten(1), out=result.flatten(1))
        else:
            result.transpose(0, 1).baddbmm_(x.permute(1, 2, 0), gradient.transpose(0, 1), beta=0)
        return result


class _AfterAllSteps(torch.autograd.Function):
    """Every step depends on this node's output, so autograd runs its backward after all of theirs."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, notes: list[Any], gather: Any) -> Tensor:
        ctx.notes, ctx.gather = notes, gather
        return tensor.new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> Any:
        gradient = ctx.gather(ctx.notes) if ctx.notes else None
        ctx.notes.clear()
        return gradient, None, None


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: ReusedWeight, link: Tensor, x: Tensor, bias: Tensor) -> Tensor:
        ctx.weight = weight
        ctx.save_for_backward(x)
        return weight.multiply(x, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return None, None, ctx.weight.multiply_backward(*ctx.saved_tensors, gradient), gradient
