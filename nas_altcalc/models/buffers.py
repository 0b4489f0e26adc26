"""Allocating large tensors cheaply."""

import math

import numpy as np
import torch
from torch import Tensor

_HUGE = 2**25  # bytes from which malloc maps new pages for every request


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """Touching new pages can cost as much as the product that fills them. NumPy asks Linux for huge ones."""
    size = math.prod(shape) * like.element_size()
    if like.device.type != "cpu" or size < _HUGE:
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(size, np.uint8)).view(like.dtype).view(shape)
