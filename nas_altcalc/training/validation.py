"""Captioning a split, and the validation that ends each epoch."""

import time
from functools import cached_property, lru_cache

import numpy as np
import torch

from nas_altcalc.data import Dataset, Split
from nas_altcalc.errors import InputError
from nas_altcalc.metrics import CiderD, tokenize
from nas_altcalc.models import Captioner, beam_search
from nas_altcalc.training.batches import batches, in_order

ROWS_PER_BATCH = 250


def caption_images(model: Captioner, split: Split, images: np.ndarray, beam_size: int) -> list[str]:
    model.eval()
    captions: list[str] = []
    groups = in_order(images, max(ROWS_PER_BATCH // beam_size, 1))
    for batch in batches(split, groups, 1, model.head.bias.device):
        captions += map(split.vocabulary.decode, beam_search(model, batch.features, batch.mask, beam_size).tolist())
    return captions


class Validation:
    """The validation images, or a subset of them that is the same for every model and seed."""

    def __init__(self, dataset: Dataset, size: int | None) -> None:
        self.split = dataset.split("val")
        if len(self.split) < 2:
            raise InputError(f"{dataset.name} has one validation image, on which CIDEr is always 0. Give it more.")
        self.images = np.sort(np.random.RandomState(0).permutation(len(self.split))[:size])

    @cached_property
    def _cider(self) -> CiderD:
        return CiderD([[tokenize(text) for text in self.split.references[image]] for image in self.images])

    def cider(self, model: Captioner) -> tuple[float, float]:
        """The score of greedy captions, and the seconds that one of them took."""
        # On a single thread, CPU time is the clock without what other trials have taken from it.
        clock = time.thread_time if model.head.bias.is_cpu and torch.get_num_threads() == 1 else time.perf_counter
        start = clock()
        captions = caption_images(model, self.split, self.images, 1)
        seconds = (clock() - start) / len(captions)
        return self._cider.score([tokenize(text) for text in captions]), seconds

    @torch.no_grad()
    def loss(self, model: Captioner) -> float:
        """Cross-entropy for each word and end, without dropout or smoothing."""
        model.eval()
        total, tokens = 0.0, 0
        groups = in_order(self.images, ROWS_PER_BATCH // 5)
        for batch in batches(self.split, groups, model.config.training.max_words, model.head.bias.device):
            count = int(batch.captions.count_nonzero() + batch.captions[..., 0].count_nonzero())
            total += count * model.loss(batch.features, batch.captions, batch.mask).item()
            tokens += count
        return total / tokens


# A worker's trials share the references' vectors.
validation_of = lru_cache(maxsize=2)(Validation)
