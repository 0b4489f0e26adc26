"""A whole model: an encoder, word embeddings, a decoder and the word head.

The decoder of a `RoutedModel` is the routed LSTMs. That of a `WholeModel` is a `Decoder`, such as the Transformer.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nas_altcalc.messages import InputError
from nas_altcalc.nn.core import Core, RoutedCore
from nas_altcalc.nn.decoders import Transformer
from nas_altcalc.nn.dropout import dropout, dropout_indices
from nas_altcalc.nn.extending import Decoder, require_shapes
from nas_altcalc.nn.layers import Attend, uniform
from nas_altcalc.nn.routed_decoder import Readout
from nas_altcalc.nn.step import PlainBackend, Step, first_rows, map_states, smoothed_losses
from nas_altcalc.nn.tuned.fused import VocabularyLoss
from nas_altcalc.nn.tuned.transformer import Grid, PackedAttention, run_packed
from nas_altcalc.routing import Config
from nas_altcalc.routing.registry import lookup
from nas_altcalc.seq2seq import PAD, START
from nas_altcalc.seq2seq.batches import Inputs, Tokens, pack


def draw(probabilities: Tensor) -> Tensor:
    """Samples one choice for each row, as [rows, 1]. It overwrites `probabilities`."""
    cumulative = probabilities.cumsum_(1)
    points = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points, right=True).clamp_(max=cumulative.shape[1] - 1)


class WordHead(Readout):
    """The readout, followed by the linear layer that scores each word."""

    def __init__(self, config: Config, vocab_size: int) -> None:
        super().__init__(config)
        size = config.architecture.hidden_size
        self.weight = uniform(size, vocab_size, fan_in=size)
        self.bias = uniform(vocab_size, fan_in=size)

    def logits(self, hypothesis: Tensor) -> Tensor:
        return nn.functional.linear(self.scaled(hypothesis), self.weight.T, self.bias)

    def losses(self, hypothesis: Tensor, targets: Tensor, smoothing: float, backend: PlainBackend) -> Tensor:
        """Returns each row's KL(target || p), which without smoothing is cross-entropy."""
        return backend.word_losses(self.scaled(hypothesis), self.weight, self.bias, targets, smoothing)


class Generation(Protocol):
    """A model part-way through some outputs. Every example has equally many, in consecutive rows."""

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor | None]:
        """Reads a choice in each row. Returns the next logits, and any attention [rows, channels, positions]."""

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        """Goes on with `examples` only. Their new rows continue the rows `parents` [kept examples, outputs]."""


class Seq2Seq(nn.Module, ABC):
    """The encoder and the embeddings. A subclass adds its decoder as `core`, and then a `head`."""

    core: Any
    head: WordHead
    vocabulary: list[str]  # these two are set by `load_model`
    input_vocabulary: list[str]

    def __init__(self, config: Config, vocab_size: int, encoder: Any, max_words: int, more_tokens: int = 0) -> None:
        """`encoder` is like `VectorEncoder`. `max_words` is the length of the longest training output."""
        super().__init__()
        self.config, self.vocab_size, self.max_words = config, vocab_size, max_words
        self.dropout_rate = config.training.dropout
        self.encoder = encoder
        self.embedding = nn.Embedding(vocab_size + more_tokens, config.architecture.embedding_size)

    @abstractmethod
    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        """Returns the mean loss of `tokens`."""

    @abstractmethod
    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> Generation:
        """Starts to write `group_size` outputs for each example."""

    def loss(self, features: Tensor, captions: Tensor, mask: Tensor | None = None, *, sampling: float = 0.0) -> Tensor:
        """Returns the mean loss of a batch's words and ends, with label smoothing while training.

        `features` is [images, regions, size], and `mask` [images, regions] is True where a region is valid.
        `captions` is [images, per_image, words], right-padded with 0; a row of zeros is absent.
        `sampling` is the probability of scheduled sampling. A grounded head is given no boxes here.
        """
        self._check(features, captions, mask)
        return self(features, mask, pack(captions, features.device), sampling)

    def embed(self, words: Tensor, indices: Tensor | None = None) -> Tensor:
        return dropout(self.embedding(words).relu_(), self.dropout_rate, self.training, indices)

    @property
    def _precision(self) -> torch.dtype | None:
        return torch.bfloat16 if self.training and self.config.training.precision == "bfloat16" else None

    @property
    def _smoothing(self) -> float:
        return self.config.training.label_smoothing if self.training else 0.0

    def _narrowed(self, device: torch.device) -> AbstractContextManager[Any]:
        kind = "cpu" if device.type == "cpu" else "cuda"
        return torch.autocast(kind, self._precision, cache_enabled=False) if self._precision else nullcontext()

    @torch.no_grad()
    def _replace_some(self, words: Tensor, hypothesis: Tensor, probability: float) -> Tensor:
        """Scheduled sampling: replaces each word, with this probability, by one that the model draws."""
        replaced = torch.rand(len(words), device=words.device) < probability
        # Picking rows out saves a CPU most of the product, but would make a GPU wait for their number.
        rows = replaced if words.is_cpu else slice(None)
        with self.core.operators():
            logits = self.head.logits(hypothesis[rows])
        logits[:, PAD] = logits[:, START] = -torch.inf
        samples = words.clone()
        samples[rows] = draw(logits.softmax(1))[:, 0]
        return samples.where(replaced, words)

    def _check(self, features: Tensor, captions: Tensor, mask: Tensor | None) -> None:
        size, vocab_size = self.encoder.width, self.vocab_size
        if features.ndim != 3 or features.shape[2] != size:
            raise InputError(f"`features` must be [images, regions, {size}], not {list(features.shape)}.")
        if captions.ndim != 3 or len(captions) != len(features) or captions.dtype != torch.int64:
            raise InputError(
                f"`captions` must be int64 [{len(features)}, per_image, words], "
                f"not {captions.dtype} {list(captions.shape)}."
            )
        if mask is not None and (mask.shape != features.shape[:2] or mask.dtype != torch.bool):
            raise InputError(f"`mask` must be bool {list(features.shape[:2])}, not {mask.dtype} {list(mask.shape)}.")
        if ((captions < 0) | (captions >= vocab_size)).any():
            raise InputError(f"`captions` holds ids outside the vocabulary of {vocab_size}.")
        if ((captions[..., :-1] == PAD) & (captions[..., 1:] != PAD)).any():
            raise InputError("`captions` has a word after a 0. Pad captions on the right only.")


class Decoded(NamedTuple):
    backend: PlainBackend
    memory: Any  # as `encode` gave it
    hypotheses: Tensor  # [tokens, d]
    steps: list[Step]


class RoutedModel(Seq2Seq):
    def __init__(self, config: Config, vocab_size: int, encoder: Any, max_words: int, more_tokens: int = 0) -> None:
        super().__init__(config, vocab_size, encoder, max_words, more_tokens)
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
        """Returns each example's share of the input projection, and the memory that attention reads."""
        mean, values = self.encoder(self.encoder.scaled(inputs.features, inputs.mask), inputs.mask)
        return self.core.project_image(mean), self.core.attention.encode(values, inputs.mask)

    def bind_attention(self, backend: PlainBackend, memory: Any, examples: Tensor, group_size: int | None) -> Attend:
        return backend.bind_attention(self.core.attention, memory, examples, group_size)

    def _decode(self, inputs: Inputs, tokens: Tokens, sampling: float) -> Decoded:
        with self._narrowed(inputs.features.device), self.core.operators():
            projection, memory = self.encode(inputs)
        backend = self.core.backend(len(tokens.rows), self._precision)
        attend = self.bind_attention(backend, memory, tokens.example_indices[: tokens.rows[0]], tokens.group_size)
        projection = projection.index_select(1, tokens.example_indices)
        if sampling:
            return Decoded(backend, memory, *self._sampled(backend, attend, projection, tokens, sampling))
        # Teacher forcing knows every input, so only the recurrence is left inside the loop.
        projection = backend.add_words(projection, self.embed(tokens.inputs, tokens.dropout_indices))
        outputs, steps = backend.unroll(projection, attend, tokens.rows, tokens.dropout_indices)
        return Decoded(backend, memory, self.head.meta_hypothesis(outputs, tokens.dropout_indices), steps)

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
        self._projection = projection.index_select(1, self._example_indices)
        self._states = model.core.zero_states(len(self._example_indices))

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor]:
        projection = self._backend.add_words(self._projection, self._model.embed(choices))
        step = self._backend.step(self._states, projection, self._attend)
        self._states = step.states
        hypothesis = self._model.head.meta_hypothesis(step.outputs)
        with self._model.core.operators():
            logits = self._logits(step, hypothesis)
        return logits, step.attention.view(len(choices), -1, step.attention.shape[2])

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        rows = parents.flatten()
        self._states = map_states(self._states, lambda part: part.index_select(1, rows))
        if len(examples) < self._shape[0]:
            self._memory = self._memory.select(examples)
        if parents.shape != self._shape:
            self._projection = self._projection.index_select(1, rows)
            self._bind(len(examples), parents.shape[1], rows.device)

    def _logits(self, step: Step, hypothesis: Tensor) -> Tensor:
        return self._model.head.logits(hypothesis)

    def _bind(self, examples: int, group_size: int, device: torch.device) -> None:
        self._shape = examples, group_size
        self._example_indices = torch.arange(examples * group_size, device=device) // group_size
        self._attend = self._model.bind_attention(self._backend, self._memory, self._example_indices, group_size)


def new_seq2seq(config: Config, vocab_size: int, encoder: Any, max_words: int) -> Seq2Seq:
    model_class = RoutedModel if config.architecture.routed else WholeModel
    return model_class(config, vocab_size, encoder, max_words)


class _WholeCore(Core):
    """A `Decoder`, with the layer that brings the embeddings to its size."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        sizes = config.architecture
        self.word = nn.Linear(sizes.embedding_size, sizes.hidden_size)
        arguments = sizes.hidden_size, sizes.layers, sizes.attention_heads, config.training.dropout
        self.decoder: Decoder = lookup("decoder", sizes.decoder).module(*arguments)

    def operators(self) -> AbstractContextManager[Any]:
        # `vmap` has no rule for the fused kernels of attention.
        return sdpa_kernel(SDPBackend.MATH) if self.stacked else super().operators()

    def teacher_forced(self, x: Tensor, memory: Tensor, mask: Tensor, tokens: Tokens) -> Tensor:
        """`x` and the result are [tokens, d]. `memory` and `mask` are by example."""
        grid, examples = Grid(tokens.rows, x.device), tokens.example_indices[: tokens.rows[0]]
        if type(self.decoder) is Transformer and (self.tuned or self.stacked):
            kind = self.tuned_class(x.dtype).packed_attention if self.tuned else PackedAttention
            with dropout_indices(tokens.dropout_indices):
                return run_packed(self.decoder, x, memory, grid, kind(grid, examples, mask))
        x = grid.padded(x)
        with dropout_indices(grid.padded(tokens.dropout_indices)):
            outputs = self.decoder(x, memory.index_select(0, examples), mask.index_select(0, examples))
        require_shapes(self.decoder, [outputs], [x.shape])
        return grid.packed(outputs)


class WholeModel(Seq2Seq):
    def __init__(self, config: Config, vocab_size: int, encoder: Any, max_words: int) -> None:
        super().__init__(config, vocab_size, encoder, max_words)
        self.core = _WholeCore(config)
        self.head = WordHead(config, vocab_size)

    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        with self._narrowed(features.device), self.core.operators():
            memory, words = self.encode(Inputs(features, mask)), tokens.inputs
            if sampling:  # in two passes, of which the first says what the model would have written
                with torch.no_grad():
                    by_step = self._hypotheses(words, *memory, tokens).split(tokens.rows)
                before = torch.cat([step[:rows] for step, rows in zip(by_step, [*tokens.rows[1:], 0], strict=True)])
                starts, later = words[: tokens.rows[0]], words[tokens.rows[0] :]
                words = torch.cat([starts, self._replace_some(later, before, sampling)])
            hypotheses = self._hypotheses(words, *memory, tokens)
        return tokens.mean(self._losses(hypotheses, tokens.targets))

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> "WholeGeneration":
        with self.core.operators():
            state = self.core.decoder.start(*self.encode(inputs))
        if group_size > 1:
            state = [part.repeat_interleave(group_size, 0) for part in state]
        return WholeGeneration(self, state)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Returns each example's memory and its mask. The mean comes first, so that none is wholly masked."""
        mean, values = self.encoder(self.encoder.scaled(inputs.features, inputs.mask), inputs.mask)
        mask = values.new_ones(values.shape[:2], dtype=torch.bool) if inputs.mask is None else inputs.mask
        return torch.cat([mean[:, None], values], 1), nn.functional.pad(mask, (1, 0), value=True)

    def embed(self, words: Tensor, indices: Tensor | None = None) -> Tensor:
        return dropout(self.core.word(self.embedding(words)), self.dropout_rate, self.training, indices)

    def _hypotheses(self, words: Tensor, memory: Tensor, mask: Tensor, tokens: Tokens) -> Tensor:
        outputs = self.core.teacher_forced(self.embed(words, tokens.dropout_indices), memory, mask, tokens)
        return self.head.meta_hypothesis([outputs[None]], tokens.dropout_indices).to(self.head.bias.dtype)

    def _losses(self, hypotheses: Tensor, targets: Tensor) -> Tensor:
        head, precision = self.head, self._precision
        if self.core.tuned:
            settings = self._smoothing, precision, self.core.tuned_class(precision).exponentiate
            return VocabularyLoss.apply(head.scaled(hypotheses), head.weight, head.bias, targets[:, None], *settings)
        with self._narrowed(hypotheses.device):
            logits = head.logits(hypotheses)
        return smoothed_losses(logits.to(head.bias.dtype).log_softmax(1), targets, self._smoothing)


class WholeGeneration:
    def __init__(self, model: WholeModel, state: list[Tensor]) -> None:
        self._model, self._state = model, state

    def advance(self, choices: Tensor) -> tuple[Tensor, None]:
        with self._model.core.operators():
            outputs, self._state = self._model.core.decoder.step(self._model.embed(choices), self._state)
            return self._model.head.logits(self._model.head.meta_hypothesis([outputs[None]])), None

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        self._state = [part.index_select(0, parents.flatten()) for part in self._state]
