"""Batches as tensors on the model's device, read ahead of their use where reading takes time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.seq2seq.batches import SequenceBatch, to_device
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.tasks.captioning.dataset import Split
from nas_altcalc.tasks.data_file import spans
from nas_altcalc.tasks.grounded.model import grounding_of
from nas_altcalc.tasks.grounded.proposals import Proposals
from nas_altcalc.tasks.images.features import Regions, StreamedRows
from nas_altcalc.training.runtime import gpu_room

_READ_AHEAD = 4  # batches
_RESIDENT_SHARE = 0.5  # of the memory that is left to this process on its GPU
_UPLOAD_BYTES = 2**28  # at a time, so that the host need not hold all of a streamed split

Item = TypeVar("Item")


def batches(split: Split, indices: Iterable[np.ndarray], model: Seq2Seq) -> Iterator[SequenceBatch]:
    device, max_words = model.head.bias.device, model.max_words
    grounded = split.grounded if grounding_of(model) else None
    resident = _resident(split.regions, device)
    read: Callable[[np.ndarray], Any] = split.features
    if resident:
        read = resident.batch
    elif device.type != "cpu" and split.regions.rows.dtype == np.float16:
        read = partial(split.regions.batch, dtype=np.float16)  # it crosses in half the time, and is widened there
    # Other threads only ever read on the host: on the GPU a graph may be being captured.
    is_slow = not resident and (device.type != "cpu" or isinstance(split.regions.rows, StreamedRows))
    loaded = read_ahead(read, indices) if is_slow else ((images, read(images)) for images in indices)
    for images, (features, mask) in loaded:
        yield SequenceBatch(
            features if resident else _tensor(features, device),
            None if mask is None else _tensor(mask, device),
            torch.from_numpy(split.captions(images, max_words, grounded is not None)),
            as_tensors(grounded.proposals.batch(images), device) if grounded else None,
        )


def as_tensors(proposals: Proposals[np.ndarray], device: torch.device) -> Proposals[Any]:
    return Proposals._make(None if array is None else _tensor(array, device) for array in proposals)


def _tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)


def read_ahead(read: Callable[[np.ndarray], Item], indices: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, Item]]:
    """Yield each batch's images with what `read` gives for them, in order, reading on other threads."""
    pending: deque[tuple[np.ndarray, Future[Item]]] = deque()
    with ThreadPoolExecutor(2) as threads:
        for images in indices:
            pending.append((images, threads.submit(read, images)))
            if len(pending) > _READ_AHEAD:
                first, future = pending.popleft()
                yield first, future.result()
        for images, future in pending:
            yield images, future.result()


class ResidentRegions:
    """A split's features, kept on the device in the type that they are stored in."""

    def __init__(self, regions: Regions, device: torch.device) -> None:
        first, last = regions.offsets[[0, -1]].tolist()
        self._offsets = regions.offsets - first
        first_row = torch.from_numpy(np.array(regions.rows[first : first + 1]))
        self._rows = first_row.new_empty(last - first, first_row.shape[1], device=device)
        count = max(_UPLOAD_BYTES // first_row.nbytes, 1)
        for start, part in zip(range(first, last, count), self._rows.split(count), strict=True):
            part.copy_(torch.from_numpy(np.array(regions.rows[start : start + len(part)])))

    def batch(self, images: np.ndarray) -> tuple[Tensor, np.ndarray | None]:
        """Masked regions repeat an image's last one; the model never reads them."""
        starts, counts = spans(self._offsets, images)
        positions = np.arange(counts.max())
        rows = starts[:, None] + np.minimum(positions, counts[:, None] - 1)
        mask = positions < counts[:, None]
        return self._rows[_tensor(rows, self._rows.device)], None if mask.all() else mask


_residents: WeakKeyDictionary[Regions, dict[torch.device, ResidentRegions | None]] = WeakKeyDictionary()


def _resident(regions: Regions, device: torch.device) -> ResidentRegions | None:
    """Return the one copy on the GPU that a worker's trials share, or None if it has no room to spare."""
    if device.type != "cuda":
        return None
    copies = _residents.setdefault(regions, {})
    if device not in copies:
        size = int(regions.offsets[-1] - regions.offsets[0]) * regions.rows.shape[1] * regions.rows.dtype.itemsize
        fits = size <= _RESIDENT_SHARE * gpu_room(device)
        copies[device] = ResidentRegions(regions, device) if fits else None
    return copies[device]
