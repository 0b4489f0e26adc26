"""Matrix products, through oneDNN on the processors where it is faster than MKL and as accurate.

PyTorch sends a float32 product to oneDNN only under a setting that also permits rounding to bfloat16. That setting is
made here for one product at a time, because a call through oneDNN takes 25 µs longer, which small products never win
back. Each new shape also takes 0.4 ms and 0.5 MB to compile, so the number of rows, which differs from step to step, is
rounded up to one of a few.

The choice depends on the processor and the shapes alone, so a training is repeatable.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nas_altcalc.nn.buffers import large_empty

SMALLEST_PRODUCT = 4_000_000  # multiplications, from which oneDNN is the faster
_FIRST_FAMILY = 26  # of AMD's processors: Zen 5, where MKL runs at half of oneDNN's rate
_CACHED_SHAPES = 256  # enough for a training or a beam search; oneDNN would keep 1,024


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
    """A processor with AMX never counts, since there oneDNN does round, for the shapes that it chooses."""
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
    """Up to a multiple of 4, and to one of 16 values between two powers of two."""
    step = 1 << max(rows.bit_length() - 5, 2)
    return rows + -rows % step


def product(x: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    """[channels, rows, inputs] times [channels, inputs, outputs]. It records no gradient."""
    channels, rows, inputs = x.shape
    if not uses_onednn(x, rows * inputs * weight.shape[2]):
        if addend is not None:
            return torch.baddbmm(addend, x, weight)
        return torch.bmm(x, weight, out=large_empty(x, channels, rows, weight.shape[2]))
    result = _onednn_bmm(_joined([x], rounded_rows(rows)), weight).narrow(1, 0, rows).contiguous().detach()
    return result if addend is None else result.add_(addend)


def weight_gradient(inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """Of several calls of `product` with one weight, from their inputs and their results' gradients."""
    rows = sum(x.shape[1] for x in inputs)
    (channels, _, outputs), size = gradients[0].shape, inputs[0].shape[2]
    onednn = uses_onednn(gradients[0], rows * size * outputs)
    x, gradient = (_joined(parts, rounded_rows(rows) if onednn else rows) for parts in (inputs, gradients))
    x = x.mT.expand(channels, -1, -1)
    return _onednn_bmm(x, gradient) if onednn else torch.bmm(x, gradient, out=large_empty(x, channels, size, outputs))


def _joined(parts: Sequence[Tensor], rows: int) -> Tensor:
    """One after another along the second axis, and then zeros up to `rows`."""
    channels, _, size = parts[0].shape
    missing = rows - sum(part.shape[1] for part in parts)
    if missing:
        parts = [*parts, parts[0].new_zeros(channels, missing, size)]
    return parts[0] if len(parts) == 1 else torch.cat(tuple(parts), 1, out=large_empty(parts[0], channels, rows, size))


def _onednn_bmm(left: Tensor, right: Tensor) -> Tensor:
    """One channel at a time, since `bmm` would copy a factor that is shared by the channels or sliced."""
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
