import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from nas_altcalc.tasks.captioning.preparation import prepare
from nas_altcalc.tasks.captioning.store import open_dataset


@dataclass
class Inputs:
    """A small caption file with its features and split lists, for a test to alter."""

    folder: Path

    def __post_init__(self):
        self.captions = self.folder / "captions.txt"
        self.features = self.folder / "features.npz"
        self.out = self.folder / "data.h5"
        self.names = [f"{letter}.jpg" for letter in "abcd"]
        self.values = np.random.default_rng(0).normal(3, 5, (4, 2, 6)).astype(np.float32)
        self.captions.write_text(
            "a.jpg#0\tA dog runs.\na.jpg#1\tA black dog in a T-shirt.\nb.jpg#0\tA cat\n"
            "c.jpg#0\tA zebra runs\nd.jpg#0\tA dog\n"
        )
        self.save_features()
        self.lists = {}
        for split, names in {"train": "a.jpg\nb.jpg\n", "val": "c.jpg\n", "test": "d.jpg\n"}.items():
            self.write_list(split, names)

    def save_features(self, **arrays):
        np.savez(self.features, **{"ids": self.names, "features": self.values} | arrays)

    def write_list(self, split, text):
        self.lists[f"{split}_list"] = self.folder / f"{split}.txt"
        self.lists[f"{split}_list"].write_text(text)

    def add_captions(self, text):
        self.captions.write_text(self.captions.read_text() + text, encoding="utf-8")

    def prepare(self, **options):
        options = {"word_threshold": 0} | self.lists | options
        return prepare(self.captions, self.out, features=self.features, **options)

    def dataset(self, **options):
        self.prepare(**options)
        return open_dataset(self.out)


@pytest.fixture
def inputs(tmp_path):
    return Inputs(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("NAS_ALTCALC_TEST_DATA")):
        pytest.skip("NAS_ALTCALC_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def flickr8k_captions(real_data):
    """The five raw captions of each of 1,000 real images."""
    captions = defaultdict(list)
    for line in (real_data / "flickr8k" / "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines():
        name, caption = line.split("\t")
        captions[name.partition("#")[0]].append(caption)
    return list(captions.values())[:1000]
