"""A split as flat arrays, from which a batch is cut without a loop over its examples."""

from collections.abc import Sequence

import numpy as np
import torch

from nas_altcalc.seq2seq.batches import SequenceBatch
from nas_altcalc.seq2seq.packing import to_device
from nas_altcalc.tasks.ragged import offsets_of, padded_positions, spans
from nas_altcalc.tasks.sequences.coding import Coding
from nas_altcalc.tasks.sequences.pairs import Pair


class EncodedPairs:
    def __init__(self, pairs: Sequence[Pair], coding: Coding) -> None:
        rows = [coding.rows(pair.input) for pair in pairs]
        outputs = [coding.outputs.encode(text) for pair in pairs for text in pair.references]
        self._inputs = np.concatenate(rows), offsets_of(map(len, rows))
        self._symbols = np.concatenate(outputs, dtype=np.int64), offsets_of(map(len, outputs))
        self._references = np.arange(len(outputs)), offsets_of(len(pair.references) for pair in pairs)

    def batch(self, examples: np.ndarray, device: torch.device) -> SequenceBatch:
        features, mask = (to_device(torch.from_numpy(part), device) for part in _padded(*self._inputs, examples))
        references, is_real = _padded(*self._references, examples)
        symbols, _ = _padded(*self._symbols, references[is_real])
        outputs = np.zeros((*is_real.shape, symbols.shape[1]), np.int64)  # [examples, references, symbols]
        outputs[is_real] = symbols
        return SequenceBatch(features, mask, torch.from_numpy(outputs))


def _padded(flat: np.ndarray, offsets: np.ndarray, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[lists, longest, ...] with zeros after each list's end, and the mask of the real items."""
    mask, positions = padded_positions(*spans(offsets, lists))
    padded = np.zeros(mask.shape + flat.shape[1:], flat.dtype)
    padded[mask] = flat[positions]
    return padded, mask
