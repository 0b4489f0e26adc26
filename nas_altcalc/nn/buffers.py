"""Memory laid out as BLAS and the allocator like it."""

import math
import weakref
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

CACHED_WEIGHTS = 2**19  # about as many as stay in a CPU's cache from one use to the next
TILE = 8  # a GPU's fastest products need sizes that are multiples of this
LINE = 16  # float32 values in a cache line
_HUGE = 2**18  # bytes from which malloc tends to map new pages for every request

_idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # blocks that no tensor uses, by size


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """Touching new pages can cost as much as the product that fills them, so a freed block is used again."""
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
    """Give back the idle blocks, and those in use once they are freed."""
    _idle.clear()
