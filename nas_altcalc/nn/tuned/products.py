"""The matrix products of the tuned back ends: their memory, their library, and their weights' gradients.

Large products go through oneDNN on the processors where it is faster than MKL and as accurate. PyTorch sends a float32
product there only under a setting that also permits rounding to bfloat16. That setting is made for one product at a
time, because a call through oneDNN takes 25 µs longer, which small products never win back. Each new shape also takes
0.4 ms and 0.5 MB to compile, so the number of rows, which differs from step to step, is rounded up to one of a few. The
choice depends only on the processor and the shapes, so a training is repeatable.

Left to autograd, each step of a caption would allocate a full-size gradient for each weight and add it to the last.
With `Reused`, a step adds to one buffer, or keeps its factors for one product, and one node returns the sum at the end.
"""

import math
import os
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode

CACHED_WEIGHTS = 2**19  # about as many as stay in a CPU's cache from one use to the next
TILE = 8  # a GPU's fastest products need sizes that are multiples of this
LINE = 16  # float32 values in a cache line
_HUGE = 2**18  # bytes from which malloc tends to map new pages for every request
SMALLEST_PRODUCT = 4_000_000  # multiplications, from which oneDNN is the faster
_FIRST_FAMILY = 26  # of AMD's processors: Zen 5, where MKL runs at half of oneDNN's rate
_CACHED_SHAPES = 256  # enough for a training or a beam search; oneDNN would keep 1,024

_idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # blocks that no tensor uses, by size


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """Returns an empty tensor in a reused block. Touching new pages can cost as much as the product that fills them."""
    size = math.prod(shape) * like.element_size()
    if not like.is_cpu or size < _HUGE:
        return like.new_empty(shape)
    capacity = 1 << (size - 1).bit_length()  # pages that are never touched take no memory
    idle = _idle[capacity]
    try:
        block = idle.pop()
    except IndexError:
        block = torch.empty(capacity, dtype=torch.uint8, device="cpu").numpy()  # torch aligns it to a cache line
    lent = block[:size]  # lives as long as any tensor on it
    weakref.finalize(lent, idle.append, block)
    return torch.from_numpy(lent).view(like.dtype).view(shape)


def release_buffers() -> None:
    """Frees the idle blocks now, and the others when their tensors go."""
    _idle.clear()


@cache
def onednn_is_better() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    if not (cpuinfo.exists() and is_faster_on(cpuinfo.read_text())):
        return False
    if not hasattr(torch.backends.mkldnn, "matmul"):  # before torch 2.9
        return False
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # oneDNN's cache, and PyTorch's around it
        os.environ.setdefault(name, str(_CACHED_SHAPES))
    return keeps_float32()


def is_faster_on(cpuinfo: str) -> bool:
    """Whether oneDNN suits this processor. One with AMX never does, since there oneDNN rounds for some shapes."""
    words = cpuinfo.split()
    family = re.search(r"cpu family\s*: (\d+)", cpuinfo)
    is_recent = family is not None and int(family[1]) >= _FIRST_FAMILY
    return "AuthenticAMD" in words and is_recent and "avx512f" in words and "amx_bf16" not in words


def keeps_float32() -> bool:
    """Whether a number that needs all 24 bits survives a product with the identity, as either factor."""
    identity = torch.eye(256, dtype=torch.float32, device="cpu")[None]
    numbers = torch.full_like(identity, 1 + 2**-23)
    return all(_onednn_bmm(*pair).equal(numbers) for pair in [(numbers, identity), (identity, numbers)])


def uses_onednn(like: Tensor, multiplications: int) -> bool:
    return multiplications >= SMALLEST_PRODUCT and like.is_cpu and like.dtype == torch.float32 and onednn_is_better()


def rounded_rows(rows: int) -> int:
    """Rounds up to a multiple of 4, and to one of 16 values between two powers of two."""
    step = 1 << max(rows.bit_length() - 5, 2)
    return rows + -rows % step


def product(x: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    """Multiplies [channels, rows, inputs] by [channels, inputs, outputs]. It records no gradient."""
    channels, rows, inputs = x.shape
    if not uses_onednn(x, rows * inputs * weight.shape[2]):
        if addend is not None:
            return torch.baddbmm(addend, x, weight)
        return torch.bmm(x, weight, out=large_empty(x, channels, rows, weight.shape[2]))
    result = _onednn_bmm(_joined([x], rounded_rows(rows)), weight).narrow(1, 0, rows).contiguous().detach()
    return result if addend is None else result.add_(addend)


def weight_gradient(inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """Returns a weight's gradient over several calls of `product`, from their inputs and their results' gradients."""
    rows = sum(x.shape[1] for x in inputs)
    (channels, _, outputs), size = gradients[0].shape, inputs[0].shape[2]
    onednn = uses_onednn(gradients[0], rows * size * outputs)
    x, gradient = (_joined(parts, rounded_rows(rows) if onednn else rows) for parts in (inputs, gradients))
    x = x.mT.expand(channels, -1, -1)
    return _onednn_bmm(x, gradient) if onednn else torch.bmm(x, gradient, out=large_empty(x, channels, size, outputs))


def _joined(parts: Sequence[Tensor], rows: int) -> Tensor:
    """Concatenates along the second axis, and pads with zeros up to `rows`."""
    channels, _, size = parts[0].shape
    missing = rows - sum(part.shape[1] for part in parts)
    if missing:
        parts = [*parts, parts[0].new_zeros(channels, missing, size)]
    return parts[0] if len(parts) == 1 else torch.cat(tuple(parts), 1, out=large_empty(parts[0], channels, rows, size))


def _onednn_bmm(left: Tensor, right: Tensor) -> Tensor:
    """Multiplies one channel at a time, since `bmm` would copy a factor that is shared by the channels or sliced."""
    result = large_empty(left, *left.shape[:2], right.shape[2])
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "bf16"
    try:
        for channel in range(left.shape[0]):
            torch.mm(left[channel], right[channel], out=result[channel])
        return result
    finally:
        settings.fp32_precision = before


class LinearLayers(TorchFunctionMode):
    """In this block, every large `nn.Linear` goes through `product`, in a user's own module too."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.linear and not kwargs:
            x, weight, *bias = args
            if weight.ndim == 2 and uses_onednn(x, x.numel() * len(weight)) and not _is_transformed():
                return _Linear.apply(x, weight, bias[0] if bias else None)
        return function(*args, **(kwargs or {}))


def _is_transformed() -> bool:
    """Under autocast, `torch.func` or activation checkpointing, a layer must stay the operator that they know."""
    return (
        torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
        or torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x.reshape(1, -1, x.shape[-1]), weight.T[None], bias).view(*x.shape[:-1], -1).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        gradient, rows = gradient.reshape(1, -1, len(weight)), x.reshape(1, -1, x.shape[-1])
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        d_bias = gradient.sum((0, 1)) if needs_bias else None
        if torch.is_grad_enabled():  # a module may differentiate itself, as those that learn at test time do
            return (gradient @ weight).view(x.shape), gradient[0].T @ rows[0], d_bias
        return (
            product(gradient, weight[None]).view(x.shape) if needs_x else None,
            weight_gradient([gradient], [rows])[0] if needs_weight else None,
            d_bias,
        )


def apply(function: Any, *arguments: Any) -> Any:
    """Runs an autograd function. Without gradients it makes no node, which costs as much as a small layer's work."""
    return function.apply(*arguments) if torch.is_grad_enabled() else function.forward(FunctionCtx(), *arguments)


def backward_pass(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a written-out backward pass, so that it refuses second derivatives and ignores autocast."""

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
    """A tensor that every step reads. A step takes `link` as an input, and in its backward pass adds to `gradient`."""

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
        """Keeps the factors of the weights' gradient, and returns the gradient of `x` for each channel."""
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
