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

from nas_altcalc.seq2seq.batches import SequenceBatch
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.packing import to_device
from nas_altcalc.tasks.captioning.data import Split
from nas_altcalc.tasks.captioning.data.boxes.objects import ProposalBatch
from nas_altcalc.tasks.captioning.data.regions import Regions, StreamedRows
from nas_altcalc.tasks.captioning.model import grounding_of
from nas_altcalc.tasks.captioning.model.grounding import Proposals
from nas_altcalc.tasks.ragged import spans
from nas_altcalc.training.runtime import gpu_room

_READ_AHEAD = 4  # batches
_RESIDENT_SHARE = 0.5  # of the memory that is left to this process on its GPU
_UPLOAD_BYTES = 2**28  # at a time, so that the host need not hold all of a streamed split

Item = TypeVar("Item")


def batches(split: Split, indices: Iterable[np.ndarray], model: Seq2Seq) -> Iterator[SequenceBatch]:
    device, max_words = model.head.bias.device, model.most_words
    grounded = split.grounded if grounding_of(model) else None
    # float16 crosses to a GPU as it is, in half the time, and is widened there.
    narrow = device.type != "cpu" and split.regions.rows.dtype == np.float16
    read: Callable[[np.ndarray], Any] = partial(split.regions.batch, dtype=np.float16) if narrow else split.features
    if resident := _resident(split.regions, device):
        read = resident.batch
    # Other threads only ever read on the host: on the GPU a graph may be being captured.
    slow = not resident and (device.type != "cpu" or isinstance(split.regions.rows, StreamedRows))
    for images, (features, mask) in (
        read_ahead(read, indices) if slow else ((images, read(images)) for images in indices)
    ):
        yield SequenceBatch(
            features if resident else to_device(torch.from_numpy(features), device),
            None if mask is None else to_device(torch.from_numpy(mask), device),
            torch.from_numpy(split.captions(images, max_words, grounded is not None)),
            as_tensors(grounded.objects.batch(images), device) if grounded else None,
        )


def as_tensors(proposals: ProposalBatch, device: torch.device) -> Proposals:
    places, classes, valid, positive = (to_device(torch.from_numpy(part), device) for part in proposals[:4])
    shares = None if proposals.shares is None else to_device(torch.from_numpy(proposals.shares), device)
    return Proposals(places, classes, valid, positive, shares)


def read_ahead(read: Callable[[np.ndarray], Item], indices: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, Item]]:
    """Each batch's images with what `read` gives for them, in order, read on other threads."""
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
        one = torch.from_numpy(np.array(regions.rows[first : first + 1]))
        self._rows = one.new_empty(last - first, one.shape[1], device=device)
        count = max(_UPLOAD_BYTES // one.nbytes, 1)
        for start, part in zip(range(first, last, count), self._rows.split(count), strict=True):
            part.copy_(torch.from_numpy(np.array(regions.rows[start : start + len(part)])))

    def batch(self, images: np.ndarray) -> tuple[Tensor, np.ndarray | None]:
        """Masked regions repeat an image's last one; the model never reads them."""
        starts, counts = spans(self._offsets, images)
        places = np.arange(counts.max())
        rows = starts[:, None] + np.minimum(places, counts[:, None] - 1)
        mask = places < counts[:, None]
        return self._rows[to_device(torch.from_numpy(rows), self._rows.device)], None if mask.all() else mask


_residents: WeakKeyDictionary[Regions, dict[torch.device, ResidentRegions | None]] = WeakKeyDictionary()


def _resident(regions: Regions, device: torch.device) -> ResidentRegions | None:
    """One copy for all of a worker's trials, if the GPU has room to spare."""
    if device.type != "cuda":
        return None
    copies = _residents.setdefault(regions, {})
    if device not in copies:
        size = int(regions.offsets[-1] - regions.offsets[0]) * regions.rows.shape[1] * regions.rows.dtype.itemsize
        fits = size <= _RESIDENT_SHARE * gpu_room(device)
        copies[device] = ResidentRegions(regions, device) if fits else None
    return copies[device]
