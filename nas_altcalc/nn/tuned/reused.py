"""Tensors that every step of a caption reads, with one gradient for all steps.

Left to autograd, each step would allocate a full-size gradient for each weight and add it to the last.
Here a step adds to one buffer, or keeps its factors for one product, and a single node returns the gradient at the end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from nas_altcalc.nn.buffers import CACHED_WEIGHTS
from nas_altcalc.nn.tuned.products import product, uses_onednn, weight_gradient


def apply(function: Any, *arguments: Any) -> Any:
    """Runs an autograd function. Without gradients it makes no node, which costs as much as a small layer's work."""
    return function.apply(*arguments) if torch.is_grad_enabled() else function.forward(FunctionCtx(), *arguments)


def backward_pass(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For a written-out backward pass. It chooses its own types, even where the caller is still under autocast."""

    @wraps(backward)
    def checked(ctx: Any, *gradients: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("The tuned back end gives first derivatives only. Set `training.backend: plain`.")
        device = "cpu" if gradients[0].is_cpu else "cuda"
        if not torch.is_autocast_enabled(device):
            return backward(ctx, *gradients)
        with torch.autocast(device, enabled=False):
            return backward(ctx, *gradients)

    return checked


@dataclass
class _GradientSum:
    total: Tensor | None = None
    products: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # inputs and output gradients

    def take(self) -> Tensor | None:
        total, products = self.total, self.products
        self.total, self.products = None, []
        return weight_gradient(*zip(*products, strict=True)) if products else total


class Reused:
    """A step takes `link` as an input, and in its backward pass adds to `gradient`."""

    def __init__(self, tensor: Tensor) -> None:
        self.value = tensor.detach()
        self._sum = _GradientSum()
        # The graph holds the sum and not `self`, which holds the graph: a cycle would never be freed.
        self.link: Tensor = apply(_AfterAllSteps, tensor, self._sum)

    @property
    def gradient(self) -> Tensor:
        if self._sum.total is None:
            self._sum.total = torch.zeros_like(self.value)
        return self._sum.total


class ReusedWeight(Reused):
    """Weights [channels, inputs, outputs]: a linear map for each channel, applied in one product.

    Activations are [channels, rows, size], or [1, rows, size] when all channels share them. Products are
    taken in `precision` if one is given; their results have the activations' own type.
    """

    def __init__(self, weight: Tensor, precision: torch.dtype | None = None) -> None:
        super().__init__(weight.to(precision))
        self._channels, inputs, outputs = weight.shape
        self._narrowed = self.value.dtype != weight.dtype
        self._in_cache = weight.is_cpu and inputs * outputs <= CACHED_WEIGHTS

    def multiply(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        if x.shape[0] != self._channels:
            x = x.expand(self._channels, -1, -1)
        if self._narrowed:
            result = torch.bmm(x.to(self.value.dtype), self.value).to(x.dtype)
            return result if addend is None else result.add_(addend)
        return product(x, self.value, addend)

    def multiply_backward(self, x: Tensor, gradient: Tensor) -> Tensor:
        """Keeps the factors of the weights' gradient, and gives that of `x` for each channel."""
        if self._narrowed:
            narrow = gradient.to(self.value.dtype)
            self._sum.products.append((x.detach().to(narrow.dtype), narrow))
            return torch.bmm(self.value, narrow.mT).mT.contiguous().to(x.dtype)
        self._sum.products.append((x.detach(), gradient))
        if self._in_cache or uses_onednn(x, gradient.shape[1] * self.value[0].numel()):
            return product(gradient, self._transposed)
        # With few rows BLAS is twice as fast when large weights are not the transposed factor.
        return torch.bmm(self.value, gradient.mT).mT.contiguous()

    def affine(self, x: Tensor, addend: Tensor) -> Tensor:
        return apply(_Affine, self, self.link, x, addend)

    @cached_property
    def _transposed(self) -> Tensor:
        """For small weights, a product is faster with a transposed copy than with a view, copy included."""
        return self.value.mT.contiguous() if self._in_cache else self.value.mT


class _AfterAllSteps(torch.autograd.Function):
    """Every step depends on this node's output, so autograd runs its backward after all of theirs."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, gradient_sum: _GradientSum) -> Tensor:
        ctx.gradient_sum = gradient_sum
        return tensor.new_empty(0)

    @staticmethod
    @backward_pass
    def backward(ctx: Any, _: Tensor) -> Any:
        return ctx.gradient_sum.take(), None


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: ReusedWeight, link: Tensor, x: Tensor, addend: Tensor) -> Tensor:
        ctx.weight = weight
        ctx.save_for_backward(x)
        return weight.multiply(x, addend)

    @staticmethod
    @backward_pass
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return None, None, ctx.weight.multiply_backward(*ctx.saved_tensors, gradient), gradient
