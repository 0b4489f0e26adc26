"""Examples with their outputs, as a model is trained on them."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional

from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.packing import pack, pad, to_device

_WORDS_BUCKET, _POSITIONS_BUCKET = 4, 16  # padding to their multiples leaves few shapes


class SequenceBatch(NamedTuple):
    features: Tensor
    mask: Tensor | None
    outputs: Tensor  # stays on the host, where its lengths lay the steps out
    extras: Any = None

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.features, self.mask, self.extras)

    @property
    def terms(self) -> int:
        """Its words, and the end of each output."""
        return int(self.outputs.count_nonzero() + self.outputs[..., :1].count_nonzero())

    def loss(self, model: Seq2Seq, sampling: float) -> Tensor:
        return model(self.features, self.mask, pack(self.outputs, self.features.device), sampling, self.extras)

    def padded(self) -> "PaddedBatch | None":
        if self.extras:  # the shapes of a task's own model may depend on the batch's values
            return None
        features, mask, outputs, _ = self.bucketed()
        return PaddedBatch(features, mask, to_device(outputs, features.device))

    def bucketed(self) -> "SequenceBatch":
        features, mask, outputs, extras = self
        if mask is not None:
            more = -features.shape[1] % _POSITIONS_BUCKET
            features, mask = functional.pad(features, (0, 0, 0, more)), functional.pad(mask, (0, more))
        return SequenceBatch(features, mask, functional.pad(outputs, (0, -outputs.shape[2] % _WORDS_BUCKET)), extras)


class PaddedBatch(NamedTuple):
    features: Tensor
    mask: Tensor | None
    outputs: Tensor

    def loss(self, model: Seq2Seq, sampling: float) -> Tensor:
        return model(self.features, self.mask, pad(self.outputs), sampling)


def in_order(examples: np.ndarray, size: int) -> list[np.ndarray]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]
