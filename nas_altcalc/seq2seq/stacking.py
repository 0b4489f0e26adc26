"""What a stack needs of an encoder-decoder: padded batches, and validation that reads no value back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile, tee

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq.batches import PaddedBatch, SequenceBatch, in_order
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, greedy_to_the_end, most_steps
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.packing import to_device
from nas_altcalc.seq2seq.vocabulary import END, PAD


@dataclass(frozen=True)
class Seq2SeqStacking:
    read: Callable[[str, Iterable[np.ndarray], Seq2Seq], Iterator[SequenceBatch]]  # some batches of a split
    text: Callable[[Iterable[int]], str]
    outputs_per_example: int = 1  # as a rule

    def accepts(self, config: Config) -> bool:
        """Pointing has shapes that depend on values. Dropout between steps would depend on a neighbour's padding."""
        parts = parts_of(config.architecture)
        drops_in_the_loop = config.training.dropout and (parts.single or parts.attention_kind == "multi_head")
        return parts.routed and not (parts.grounded or drops_in_the_loop)

    def batches(
        self, model: Seq2Seq, examples: Iterable[Sequence[np.ndarray]], few_shapes: bool
    ) -> Iterator[PaddedBatch]:
        """All members' examples are read as one batch. A member with fewer repeats some, without their outputs."""
        steps, ahead = tee(examples)
        for step, batch in zip(steps, self.read("train", map(_joined, ahead), model), strict=True):
            features, mask, outputs, _ = batch.bucketed() if few_shapes else batch
            features, outputs = (part.unflatten(0, (len(step), -1)) for part in (features, outputs))
            for member_outputs, member_examples in zip(outputs.numpy(), step, strict=True):
                member_outputs[len(member_examples) :] = PAD
            mask = None if mask is None else mask.view(features.shape[:3])
            yield PaddedBatch(features, mask, to_device(outputs, features.device))

    def validation_loss(self, model: Seq2Seq, examples: np.ndarray) -> Tensor:
        """Cross-entropy for each word and end."""
        batches = self.read("val", in_order(examples, ROWS_PER_BATCH // self.outputs_per_example), model)
        sums, terms = zip(*((batch.terms * batch.loss(model, 0.0).double(), batch.terms) for batch in batches))  # noqa: B905
        return torch.stack(sums).sum() / sum(terms)

    def decode(self, model: Seq2Seq, examples: np.ndarray) -> Tensor:
        shown = self.read("val", in_order(examples, ROWS_PER_BATCH), model)
        return torch.cat([greedy_to_the_end(model, batch.inputs, most_steps(model)) for batch in shown])

    def texts(self, choices: Tensor) -> list[str]:
        return [self.text(takewhile(END.__ne__, row)).strip() for row in choices.tolist()]


def _joined(step: Sequence[np.ndarray]) -> np.ndarray:
    most = max(map(len, step))
    return np.concatenate([examples if len(examples) == most else np.resize(examples, most) for examples in step])
