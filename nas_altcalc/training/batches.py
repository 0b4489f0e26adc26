"""Batches as tensors on the model's device."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.data import Split


class Batch(NamedTuple):
    features: Tensor
    mask: Tensor | None
    captions: Tensor  # stays on the host, where its lengths lay the steps out


def batches(split: Split, indices: Iterable[np.ndarray], max_words: int, device: torch.device) -> Iterator[Batch]:
    for images in indices:
        features, mask = split.features(images)
        yield Batch(
            torch.from_numpy(features).to(device),
            None if mask is None else torch.from_numpy(mask).to(device),
            torch.from_numpy(split.captions(images, max_words)),
        )


def in_order(images: np.ndarray, size: int) -> list[np.ndarray]:
    return [images[start : start + size] for start in range(0, len(images), size)]
