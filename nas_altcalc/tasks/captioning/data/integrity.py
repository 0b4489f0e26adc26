"""Finding damage in a data file, which would otherwise be trained on."""

import hashlib
import math
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from nas_altcalc.files.checked import check_once, mark_checked
from nas_altcalc.messages import note
from nas_altcalc.tasks.captioning.data.dataset import Dataset, Split
from nas_altcalc.tasks.captioning.data.summaries import content_digest
from nas_altcalc.tasks.data_file import SPLITS

ALWAYS_CHECKED = 32 * 2**20  # bytes; a check of so few costs less than starting a command
_WORTH_A_NOTE = 2**30
# What the digest leaves out. It cannot take them in, since runs and models know their data by it.
_OF_SPLIT = ("caption_offsets", "proposal_offsets", "step_offsets", "places")
_OUTSIDE_THE_DIGEST = ("boxes", "encoder", "held_out", *(f"{split}/{name}" for split in SPLITS for name in _OF_SPLIT))


def checksum(file: h5py.File) -> str:
    """A hash of what the digest leaves out."""
    values = [file.attrs["feature_scale"], bool(file.attrs.get("boxes_as_features"))]
    values += [file[name][()] for name in _OUTSIDE_THE_DIGEST if name in file]
    return hashlib.sha256(b"".join(np.asarray(value).tobytes() for value in values)).hexdigest()


def require_whole(path: Path, file: h5py.File, dataset: Dataset) -> None:
    if path.stat().st_size <= ALWAYS_CHECKED:
        _check_contents(path, file, dataset)
    else:
        check_once(path, "contents", partial(_check_contents, path, file, dataset))


def mark_whole(path: Path) -> None:
    mark_checked(path, "strings")
    mark_checked(path, "contents")


def _check_contents(path: Path, file: h5py.File, dataset: Dataset) -> None:
    """Reads everything. The earliest data files have no checksum, so offsets are tested too."""
    if (size := path.stat().st_size) > _WORTH_A_NOTE:
        note(f"Checking {path} ({size / 1e9:,.1f} GB) for damage. This is done once on each machine.")
    splits = {name: dataset.load(name) for name in SPLITS}
    if not all(_offsets_fit(split) for split in splits.values()) or not 0 < dataset.feature_scale < math.inf:
        raise ValueError("its parts do not fit together")
    if content_digest(dataset.vocabulary, splits, dataset.word_vectors, dataset.lexicon) != dataset.digest:
        raise ValueError("its contents do not match their digest")
    if "checksum" in file.attrs and file.attrs["checksum"] != checksum(file):
        raise ValueError("its contents do not match their checksum")


def _offsets_fit(split: Split) -> bool:
    def spans(offsets: np.ndarray, lists: int, items: int) -> bool:
        return len(offsets) == lists + 1 and offsets[0] >= 0 and offsets[-1] <= items and all(np.diff(offsets) >= 0)

    counts = [len(texts) for texts in split.references]
    fit = np.array_equal(split.encoded.caption_offsets, np.cumsum([0, *counts]))
    if split.grounded:
        table, steps = split.grounded.objects.table, split.grounded.steps
        fit &= spans(table.offsets, len(split), table.rows.shape[0])
        fit &= spans(steps.word_offsets, sum(counts), len(steps.words))
    return fit and spans(split.regions.offsets, len(split), split.regions.rows.shape[0])
