"""The model whose decoder is the routed LSTMs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nas_altcalc.nn.attention import Attend
from nas_altcalc.nn.core import RoutedCore
from nas_altcalc.nn.step import PlainBackend, Step, first_rows, map_states
from nas_altcalc.routing import Config
from nas_altcalc.seq2seq.head import WordHead
from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.packing import Tokens


class Decoded(NamedTuple):
    backend: PlainBackend
    memory: Any  # as `encode` gave it
    hypotheses: Tensor  # [tokens, d]
    steps: list[Step]


class RoutedModel(Seq2Seq):
    def __init__(self, config: Config, vocab_size: int, encoder: Any, most_words: int, more_tokens: int = 0) -> None:
        super().__init__(config, vocab_size, encoder, most_words, more_tokens)
        self.core = RoutedCore(config)
        self.head = WordHead(config, vocab_size)

    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        decoded = self._decode(Inputs(features, mask, extras), tokens, sampling)
        return tokens.mean(self.head.losses(decoded.hypotheses, tokens.targets, self._smoothing, decoded.backend))

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> "RoutedGeneration":
        return RoutedGeneration(self, inputs, max_steps, group_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Any]:
        """All that is computed once for each example: its share of the input projection, and what attention reads."""
        mean, values = self.encoder(self.encoder.scaled(inputs.features, inputs.mask), inputs.mask)
        return self.core.project_image(mean), self.core.attention.encode(values, inputs.mask)

    def bind_attention(self, backend: PlainBackend, memory: Any, owners: Tensor, group_size: int | None) -> Attend:
        return backend.bind_attention(self.core.attention, memory, owners, group_size)

    def _decode(self, inputs: Inputs, tokens: Tokens, sampling: float) -> Decoded:
        with self._narrowed(inputs.features.device), self.core.operators():
            projection, memory = self.encode(inputs)
        backend = self.core.backend(len(tokens.rows), self._precision)
        attend = self.bind_attention(backend, memory, tokens.owners[: tokens.rows[0]], tokens.group_size)
        projection = projection.index_select(1, tokens.owners)
        if sampling:
            return Decoded(backend, memory, *self._sampled(backend, attend, projection, tokens, sampling))
        return Decoded(backend, memory, *self._teacher_forced(backend, attend, projection, tokens))

    def _teacher_forced(
        self, backend: PlainBackend, attend: Attend, input_projection: Tensor, tokens: Tokens
    ) -> tuple[Tensor, list[Step]]:
        """Every input is known, so only the recurrence is left inside the loop."""
        projection = backend.add_words(input_projection, self.embed(tokens.inputs, tokens.places))
        outputs, steps = backend.unroll(projection, attend, tokens.rows, tokens.places)
        return self.head.meta_hypothesis(outputs, tokens.places), steps

    def _sampled(
        self, backend: PlainBackend, attend: Attend, input_projection: Tensor, tokens: Tokens, sampling: float
    ) -> tuple[Tensor, list[Step]]:
        states, steps = self.core.zero_states(tokens.rows[0]), []
        hypotheses: list[Tensor] = []
        for share, words in zip(input_projection.split(tokens.rows, 1), tokens.inputs.split(tokens.rows), strict=True):
            if hypotheses:
                words = self._replace_some(words, hypotheses[-1][: len(words)], sampling)
            projection = backend.add_words(share, self.embed(words))
            steps.append(backend.step(first_rows(states, len(words)), projection, attend))
            states = steps[-1].states
            hypotheses.append(self.head.meta_hypothesis(steps[-1].outputs))
        return torch.cat(hypotheses), steps


class RoutedGeneration:
    def __init__(self, model: RoutedModel, inputs: Inputs, max_steps: int, group_size: int) -> None:
        self._model, self._backend = model, model.core.backend(max_steps)
        with model.core.operators():
            projection, self._memory = model.encode(inputs)
        self._bind(len(inputs.features), group_size, inputs.features.device)
        self._projection = projection.index_select(1, self._owners)
        self._states = model.core.zero_states(len(self._owners))

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor]:
        projection = self._backend.add_words(self._projection, self._model.embed(choices))
        step = self._backend.step(self._states, projection, self._attend)
        self._states = step.states
        hypothesis = self._model.head.meta_hypothesis(step.outputs)
        with self._model.core.operators():
            logits = self._logits(step, hypothesis)
        return logits, step.attention.view(len(choices), -1, step.attention.shape[2])

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        rows, are_fewer = parents.flatten(), len(examples) < self._shape[0]
        self._states = map_states(self._states, lambda part: part.index_select(1, rows))
        if are_fewer:
            self._memory = self._memory.select(examples)
        if parents.shape != self._shape:
            self._projection = self._projection.index_select(1, rows)
            self._bind(len(examples), parents.shape[1], rows.device)

    def _logits(self, step: Step, hypothesis: Tensor) -> Tensor:
        return self._model.head.logits(hypothesis)

    def _bind(self, examples: int, group_size: int, device: torch.device) -> None:
        self._shape = examples, group_size
        self._owners = torch.arange(examples * group_size, device=device) // group_size
        self._attend = self._model.bind_attention(self._backend, self._memory, self._owners, group_size)
