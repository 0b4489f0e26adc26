"""Batches as tensors on the model's device, read ahead of their use where reading takes time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nas_altcalc.tasks.captioning.data import Split
from nas_altcalc.tasks.captioning.data.boxes.objects import ProposalBatch
from nas_altcalc.tasks.captioning.data.ragged import spans
from nas_altcalc.tasks.captioning.data.regions import Regions, StreamedRows
from nas_altcalc.tasks.captioning.model import Captioner, Images
from nas_altcalc.tasks.captioning.model.grounding import Proposals
from nas_altcalc.tasks.captioning.model.packing import pack, pad, to_device
from nas_altcalc.training.runtime import gpu_room

_WORDS_BUCKET, _REGIONS_BUCKET = 4, 16  # padding to their multiples leaves few shapes
_READ_AHEAD = 4  # batches
_RESIDENT_SHARE = 0.5  # of the memory that is left to this process on its GPU
_UPLOAD_BYTES = 2**28  # at a time, so that the host need not hold all of a streamed split

Item = TypeVar("Item")


class CaptionBatch(NamedTuple):
    features: Tensor
    mask: Tensor | None
    captions: Tensor  # stays on the host, where its lengths lay the steps out
    proposals: Proposals | None = None

    @property
    def images(self) -> Images:
        return Images(self.features, self.mask, self.proposals)

    @property
    def terms(self) -> int:
        """Its words, and the end of each caption."""
        return int(self.captions.count_nonzero() + self.captions[..., :1].count_nonzero())

    def loss(self, model: Captioner, sampling: float) -> Tensor:
        return model(self.features, self.mask, pack(self.captions, self.features.device), sampling, self.proposals)

    def padded(self) -> "PaddedBatch | None":
        if self.proposals:  # the shapes of pointing depend on the batch's values
            return None
        features, mask, captions, _ = self.bucketed()
        return PaddedBatch(features, mask, to_device(captions, features.device))

    def bucketed(self) -> "CaptionBatch":
        features, mask, captions, proposals = self
        if mask is not None:
            more = -features.shape[1] % _REGIONS_BUCKET
            features, mask = functional.pad(features, (0, 0, 0, more)), functional.pad(mask, (0, more))
        return CaptionBatch(
            features, mask, functional.pad(captions, (0, -captions.shape[2] % _WORDS_BUCKET)), proposals
        )


class PaddedBatch(NamedTuple):
    features: Tensor
    mask: Tensor | None
    captions: Tensor

    def loss(self, model: Captioner, sampling: float) -> Tensor:
        return model(self.features, self.mask, pad(self.captions), sampling)


def batches(split: Split, indices: Iterable[np.ndarray], model: Captioner) -> Iterator[CaptionBatch]:
    device, max_words = model.head.bias.device, model.most_words
    grounded = split.grounded if model.grounding else None
    # float16 crosses to a GPU as it is, in half the time, and is widened there.
    narrow = device.type != "cpu" and split.regions.rows.dtype == np.float16
    read: Callable[[np.ndarray], Any] = partial(split.regions.batch, dtype=np.float16) if narrow else split.features
    if resident := _resident(split.regions, device):
        read = resident.batch
    # Other threads only ever read on the host: on the GPU a graph may be being captured.
    slow = not resident and (device.type != "cpu" or isinstance(split.regions.rows, StreamedRows))
    for images, (features, mask) in read_ahead(read, indices) if slow else ((each, read(each)) for each in indices):
        yield CaptionBatch(
            features if resident else to_device(torch.from_numpy(features), device),
            None if mask is None else to_device(torch.from_numpy(mask), device),
            torch.from_numpy(split.captions(images, max_words, grounded is not None)),
            as_tensors(grounded.objects.batch(images), device) if grounded else None,
        )


def as_tensors(proposals: ProposalBatch, device: torch.device) -> Proposals:
    places, classes, valid, positive = (to_device(torch.from_numpy(part), device) for part in proposals[:4])
    shares = None if proposals.shares is None else to_device(torch.from_numpy(proposals.shares), device)
    return Proposals(places, classes, valid, positive, shares)


def in_order(images: np.ndarray, size: int) -> list[np.ndarray]:
    return [images[start : start + size] for start in range(0, len(images), size)]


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
