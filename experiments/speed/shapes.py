"""The sizes that are measured, generated batches of those sizes, and the stopwatch."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from nas_altcalc.routing import Config
from nas_altcalc.seq2seq.batches import SequenceBatch
from nas_altcalc.space import load_config

MAX_WORDS = 16


class Size(NamedTuple):
    hidden: int
    attention: int
    words: int
    regions: int
    features: int
    images: int

    def config(self, preset: str, **training: Any) -> Config:
        sizes = {"hidden_size": self.hidden, "embedding_size": self.hidden, "attention_size": self.attention}
        return load_config({"preset": preset, "architecture": sizes, "training": {"clip_norm": 5} | training})

    def batch(self, random: np.random.Generator) -> SequenceBatch:
        """Five captions an image, of 10.5 ± 2.4 words."""
        lengths = random.normal(10.5, 2.4, (self.images, 5, 1)).round().clip(1, MAX_WORDS)
        captions = random.integers(4, self.words, (self.images, 5, MAX_WORDS)) * (np.arange(MAX_WORDS) < lengths)
        features = random.standard_normal((self.images, self.regions, self.features), dtype=np.float32)
        return SequenceBatch(torch.from_numpy(features), None, torch.from_numpy(captions))


SIZES = {"search": Size(128, 64, 2540, 10, 384, 20), "paper": Size(1000, 512, 9488, 36, 2048, 10)}


def seconds_of(work: Callable[..., object], *arguments: Any) -> float:
    """CPU time, which other processes disturb less than they do the clock; on a GPU, the clock."""
    if not torch.cuda.is_initialized():
        start = time.process_time()
        work(*arguments)
        return time.process_time() - start
    torch.cuda.synchronize()
    start = time.perf_counter()
    work(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def race(runners: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any]) -> dict[str, list[float]]:
    """The runners take turns on each input, so that a drift in the machine's speed hits all alike."""
    rounds = [{name: seconds_of(run, item) for name, run in runners.items()} for item in inputs]
    return {name: [times[name] for times in rounds] for name in runners}


def median_ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))
