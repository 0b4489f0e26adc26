"""What a stack needs of an encoder-decoder: batches of one shape, and validation that reads no value back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq import END, PAD
from nas_altcalc.seq2seq.batches import SequenceBatch, in_batches, live_rows, pack_into, to_device
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, greedy_to_the_end, max_steps_of
from nas_altcalc.seq2seq.model import Seq2Seq

_SAMPLE = 1000  # training examples, which show how long outputs are
_DEVIATIONS, _ROWS_BUCKET = 5, 4  # above a step's mean number of rows. Hardly any batch then has more.


class StackedBatch(NamedTuple):
    """The tensors have a first axis of members."""

    features: Tensor
    mask: Tensor | None
    outputs: Tensor
    rows: tuple[int, ...]  # at each step, enough for every member

    def loss(self, model: Seq2Seq, sampling: float) -> Tensor:
        return model(self.features, self.mask, pack_into(self.outputs, self.rows), sampling)


class _Profile(NamedTuple):
    """The typical lengths of a training example."""

    mean_rows: np.ndarray  # [steps], how many of its outputs are read at each
    deviation: np.ndarray  # [steps], of that number
    features: int  # the largest count of numbers in its input


@dataclass(frozen=True)
class Seq2SeqStacking:
    """The `Stacking` of both built-in tasks."""

    read: Callable[[str, Iterable[np.ndarray], Seq2Seq], Iterator[SequenceBatch]]  # some batches of a split
    text: Callable[[Iterable[int]], str]
    outputs_per_example: int = 1  # as a rule
    _profiles: dict[int, _Profile] = field(default_factory=dict, compare=False)  # by `max_words`

    def accepts(self, config: Config) -> bool:
        """Refuses the grounded head, whose shapes depend on values, and a user's decoder, which may draw randomly."""
        parts = parts_of(config.architecture)
        return (parts.routed or parts.decoder == "transformer") and not parts.grounded

    def batches(
        self, model: Seq2Seq, examples: Sequence[Sequence[np.ndarray]], few_shapes: bool
    ) -> Iterator[StackedBatch]:
        """Reads all members' examples as one batch. A member with fewer repeats some, without their outputs."""
        if model.max_words not in self._profiles:
            self._profiles[model.max_words] = self._profile_of(model, examples)
        for step, batch in zip(examples, self.read("train", map(_joined, examples), model), strict=True):
            features, mask, outputs, _ = batch.bucketed() if few_shapes else batch
            features, outputs = (part.unflatten(0, (len(step), -1)) for part in (features, outputs))
            for member_outputs, member_examples in zip(outputs.numpy(), step, strict=True):
                member_outputs[len(member_examples) :] = PAD
            mask = None if mask is None else mask.view(features.shape[:3])
            rows = self._rows(model, outputs.numpy(), few_shapes)
            yield StackedBatch(features, mask, to_device(outputs, features.device), rows)

    def validation_loss(self, model: Seq2Seq, examples: np.ndarray, room: float = 0) -> Tensor:
        """Returns the mean cross-entropy of the words and ends."""
        size = ROWS_PER_BATCH // self.outputs_per_example
        if room:
            size = max(size, self._examples_in(room, model, tokens=self._profiles[model.max_words].mean_rows.sum()))
        sums, terms = [], 0
        for batch in self.read("val", in_batches(examples, size), model):
            sums.append(batch.terms * batch.loss(model, 0.0).double())
            terms += batch.terms
        return torch.stack(sums).sum() / terms

    def decode(self, model: Seq2Seq, examples: np.ndarray, room: float = 0) -> Tensor:
        size = max(ROWS_PER_BATCH, self._examples_in(room, model, tokens=2)) if room else ROWS_PER_BATCH
        batches = self.read("val", in_batches(examples, size), model)
        return torch.cat([greedy_to_the_end(model, batch.inputs, max_steps_of(model)) for batch in batches])

    def texts(self, choices: Tensor) -> list[str]:
        return [self.text(takewhile(lambda word: word != END, row)).strip() for row in choices.tolist()]

    def _rows(self, model: Seq2Seq, outputs: np.ndarray, few_shapes: bool) -> tuple[int, ...]:
        """Returns the rows at each step for `outputs` [members, examples, per example, words].

        Padding all to the longest output would double the work.
        """
        _, examples, per_example, _ = outputs.shape
        rows = live_rows(outputs).sum(1).max(0)
        if few_shapes:
            rows, profile = rows[: model.max_words + 1], self._profiles[model.max_words]
            usual = examples * profile.mean_rows + _DEVIATIONS * np.sqrt(examples) * profile.deviation
            usual = np.minimum.accumulate(_ROWS_BUCKET * (usual[: len(rows)] // _ROWS_BUCKET + 1))
            rows = usual if (rows <= usual).all() else np.full(len(rows), np.inf)
        later = np.minimum(rows[1:], examples * per_example).astype(int)
        return examples * per_example, *later[later > 0].tolist()

    def _examples_in(self, room: float, model: Seq2Seq, tokens: float) -> int:
        """Estimates, with a margin, how many examples of `tokens` each fit in `room` bytes without gradients."""
        sizes = model.config.architecture
        for_a_token = 3 * model.vocab_size + 32 * sizes.channels * sizes.hidden_size
        widening = max(sizes.channels * sizes.hidden_size / model.encoder.width, 1)
        return int(room / (4 * (tokens * for_a_token + 8 * widening * self._profiles[model.max_words].features)))

    def _profile_of(self, model: Seq2Seq, steps: Sequence[Sequence[np.ndarray]]) -> _Profile:
        sample = np.concatenate([examples for step in steps[:_SAMPLE] for examples in step])[:_SAMPLE]
        rows, features = [], 0
        for batch in self.read("train", in_batches(sample, ROWS_PER_BATCH // self.outputs_per_example), model):
            live = live_rows(batch.outputs.numpy())
            rows.append(np.pad(live, [(0, 0), (0, model.max_words + 1 - live.shape[1])]))
            features = max(features, batch.features[0].numel())
        counts = np.concatenate(rows)  # [examples, steps]
        return _Profile(counts.mean(0), counts.std(0), features)


def _joined(step: Sequence[np.ndarray]) -> np.ndarray:
    size = max(map(len, step))
    return np.concatenate([examples if len(examples) == size else np.resize(examples, size) for examples in step])
