"""Memory laid out as BLAS and the allocator like it."""

import math

import numpy as np
import torch
from torch import Tensor

CACHED_WEIGHTS = 2**19  # about as many as stay in a CPU's cache from one use to the next
_LINE = 16  # float32 values in a cache line
_HUGE = 2**25  # bytes from which malloc maps new pages for every request


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """Touching new pages can cost as much as the product that fills them. NumPy asks Linux for huge ones."""
    size = math.prod(shape) * like.element_size()
    if like.device.type != "cpu" or size < _HUGE:
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(size, np.uint8)).view(like.dtype).view(shape)


def aligned_rows(like: Tensor, rows: int, columns: int) -> Tensor:
    """An empty matrix whose rows each start a cache line."""
    return large_empty(like, rows, -(-columns // _LINE) * _LINE)[:, :columns]


def transposed(weight: Tensor) -> Tensor:
    """For small weights, a product is faster with a transposed copy than with a view, copy included."""
    return weight.mT.contiguous() if math.prod(weight.shape[-2:]) <= CACHED_WEIGHTS else weight.mT
