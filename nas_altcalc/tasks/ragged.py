"""Lists of unequal length, kept as one flat array and the offsets at which each list starts."""

from collections.abc import Iterable, Sequence

import numpy as np

Indices = Sequence[int] | np.ndarray


def offsets_of(lengths: Iterable[int]) -> np.ndarray:
    """[lists + 1]: list i is `flat[offsets[i] : offsets[i + 1]]`."""
    return np.cumsum([0, *lengths], dtype=np.int64)


def spans(offsets: np.ndarray, indices: Indices) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the chosen lists."""
    indices = np.asarray(indices, dtype=np.int64)
    starts = offsets[:-1][indices]
    return starts, offsets[1:][indices] - starts


def padded_positions(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask [lists, longest] of the real items, and the flat position of each True in it."""
    steps = np.arange(lengths.max(initial=0))
    mask = steps < lengths[:, None]
    return mask, (starts[:, None] + steps)[mask]
