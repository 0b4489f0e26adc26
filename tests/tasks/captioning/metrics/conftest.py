import os
from collections import defaultdict
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def flickr8k_captions():
    """The five raw captions of each of 1,000 real images."""
    if not (folder := os.environ.get("NAS_ALTCALC_TEST_DATA")):
        pytest.skip("NAS_ALTCALC_TEST_DATA is not set")
    captions = defaultdict(list)
    for line in Path(folder, "flickr8k", "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines():
        name, caption = line.split("\t")
        captions[name.partition("#")[0]].append(caption)
    return list(captions.values())[:1000]
