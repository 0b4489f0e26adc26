"""The sizes that are measured, generated batches of those sizes, and the stopwatch."""

import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from nas_altcalc import load_config, prepare
from nas_altcalc.routing import Config
from nas_altcalc.seq2seq.batches import SequenceBatch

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

    def data_file(self, folder: Path, train: int, val: int) -> Path:
        """Prepares a file with so many generated images. Its training captions go through all words in turn."""
        splits = ["train"] * train + ["val"] * val + ["test"] * 2
        features, _, captions, _ = self._replace(images=len(splits)).batch(np.random.default_rng(0))
        words, rows = cycle(f"w{index}" for index in range(4, self.words)), []
        for image, lengths in enumerate(captions.count_nonzero(2).tolist()):
            for length in lengths:
                caption = " ".join(islice(words, length))
                rows.append({"image": f"{image}.jpg", "split": splits[image], "caption": caption})
        (folder / "captions.jsonl").write_text("\n".join(map(json.dumps, rows)))
        by_name = {f"{image}.jpg": regions for image, regions in enumerate(features.half().numpy())}
        np.savez(folder / "features.npz", **by_name)
        prepare(folder / "captions.jsonl", folder / "data.h5", features=folder / "features.npz", word_threshold=0)
        return folder / "data.h5"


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
