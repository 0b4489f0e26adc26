"""Captions and region features: read from users' files, stored in one HDF5 file, and served in batches."""

from pathlib import Path

from nas_altcalc.tasks.captioning.data.dataset import Dataset, Split
from nas_altcalc.tasks.captioning.data.demo import demo_dataset
from nas_altcalc.tasks.captioning.data.preparation import Prepared, prepare
from nas_altcalc.tasks.captioning.data.store import read_dataset
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary

__all__ = ["Dataset", "Prepared", "Split", "Vocabulary", "open_dataset", "prepare"]


def open_dataset(source: str | Path) -> Dataset:
    """The generated scenes for the string "demo"; otherwise the file that `prepare` wrote there."""
    return demo_dataset() if source == "demo" else read_dataset(Path(source))
