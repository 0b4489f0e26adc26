"""The routed LSTMs as an ordinary module, for a model of the user's own."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.messages import InputError, note
from nas_altcalc.nn.core import RoutedCore
from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.extending import Decoder
from nas_altcalc.nn.layers import AttentionMemory
from nas_altcalc.nn.step import PlainBackend, States
from nas_altcalc.routing import Config, output_rates
from nas_altcalc.routing.equations import RMS_EPSILON
from nas_altcalc.space import ConfigSource, load_config


class Readout(nn.Module):
    """Combines the LSTMs' outputs into the vector from which the next symbol is scored. It has no weights."""

    scale: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        # A tensor, so that each member of a stack has its own.
        scale = torch.tensor(config.architecture.output_scale, dtype=torch.float64)
        self.register_buffer("scale", scale, persistent=False)
        self.normalised = config.architecture.readout == "normalised"
        self.output_rates, self.dropout_rate = output_rates(config), config.training.dropout

    def meta_hypothesis(self, layers: Sequence[Tensor], indices: Tensor | None = None) -> Tensor:
        """Eq. 14: each layer's hidden states [channels, rows, d] to [rows, d]."""
        outputs = [output for layer in layers for output in layer.unbind()]
        pairs = zip(outputs, self.output_rates, strict=True)
        first, *others = (dropout(output, rate, self.training, indices) for output, rate in pairs)
        total = sum(others, first)
        if self.normalised:
            total = total * (total.square().mean(1, keepdim=True) + RMS_EPSILON).rsqrt()
        return dropout(total, self.dropout_rate, self.training, indices)

    def scaled(self, hypothesis: Tensor) -> Tensor:
        return hypothesis * self.scale.to(hypothesis.dtype)


class RoutedDecoder(Decoder):
    """The core and the readout of the package's own models, without their encoder, embeddings and word layer."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embedding_size, self.hidden_size = config.architecture.embedding_size, config.architecture.hidden_size
        self.core, self.readout = RoutedCore(config), Readout(config)
        self.core.compiles = True

    def forward(
        self, x: Tensor, memory: Tensor, mask: Tensor | None = None, *, summary: Tensor | None = None
    ) -> Tensor:
        """Maps [batch, steps, embedding_size] and [batch, positions, hidden_size] to [batch, steps, hidden_size].

        `mask` [batch, positions] is False on padding. The first layer reads `summary` [batch, hidden_size] at every
        step. By default that is the mean of the memory.
        """
        image, encoded = self._encode(memory, mask, summary)
        _require_shape("x", x, batch=memory.shape[0], steps=None, embedding_size=self.embedding_size)
        batch, steps, _ = x.shape
        backend = self.core.backend(steps, _autocast_type(x))
        with _without_autocast(x):
            attend = backend.bind_attention(self.core.attention, encoded, torch.arange(batch, device=x.device), 1)
            words = x.to(image.dtype).transpose(0, 1).flatten(0, 1)  # step after step
            projections = backend.add_words(image.repeat(1, steps, 1), words)
            outputs, _ = backend.unroll(projections, attend, [batch] * steps)
            return self._read_out(outputs).view(steps, batch, -1).transpose(0, 1).contiguous()

    def start(self, memory: Tensor, mask: Tensor | None = None, *, summary: Tensor | None = None) -> list[Tensor]:
        """Returns the summary's projection, what attention reads, and then the states of each layer."""
        mask = memory.new_ones(memory.shape[:2], dtype=torch.bool) if mask is None else mask
        image, (keys, values, offsets) = self._encode(memory, mask, summary)
        assert offsets is not None
        return [image.transpose(0, 1), keys, values, offsets, *_rows_first(self.core.zero_states(len(memory)))]

    def step(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        image, keys, values, offsets, *recurrent = state
        _require_shape("x", x, batch=image.shape[0], embedding_size=self.embedding_size)
        previous = {}
        for name, layer in self.core.zero_states(1).items():
            previous[name] = tuple(recurrent.pop(0).transpose(0, 1) for _ in layer)
        encoded = AttentionMemory(keys, values, offsets)
        backend = PlainBackend(self.core, _autocast_type(x))
        with _without_autocast(x):
            projection = backend.add_words(image.transpose(0, 1), x.to(image.dtype))
            step = backend.step(previous, projection, lambda query: self.core.attention(query, encoded))
            following = _rows_first({name: step.states[name] for name in previous})
            return self._read_out(step.outputs), [image, keys, values, offsets, *following]

    def _encode(self, memory: Tensor, mask: Tensor | None, summary: Tensor | None) -> tuple[Tensor, AttentionMemory]:
        _require_shape("memory", memory, batch=None, positions=None, hidden_size=self.hidden_size)
        memory = memory.to(self.core.coefficients.limit.dtype).contiguous()
        if mask is not None:
            _require_shape("mask", mask, batch=memory.shape[0], positions=memory.shape[1])
            if mask.dtype != torch.bool:
                raise InputError(f"`mask` must be bool, and False on padding. It is {mask.dtype}.")
            memory = memory.where(mask[..., None], 0)  # padding may hold anything, even NaN
        if summary is None:
            summary = masked_mean(memory, mask)
        _require_shape("summary", summary, batch=memory.shape[0], hidden_size=self.hidden_size)
        with self.core.operators():
            return self.core.project_image(summary.to(memory.dtype)), self.core.attention.encode(memory, mask)

    def _read_out(self, outputs: Sequence[Tensor]) -> Tensor:
        return self.readout.scaled(self.readout.meta_hypothesis(outputs))


def build_decoder(config: ConfigSource) -> RoutedDecoder:
    """Builds the routed LSTMs of a config (a path, a mapping or a preset's name) as a new `torch.nn.Module`.

    Its `forward(x, memory, mask=None)` takes [batch, steps, embedding_size] and [batch, positions, hidden_size], and
    gives [batch, steps, hidden_size]. `start` and `step` are those of `Decoder`.

    Under autocast the large products are narrowed, and the states and the output keep the weights' type.
    `torch.compile` unrolls the steps, so it compiles again for each number of them."""
    settings = load_config(config)
    architecture = settings.architecture
    if not architecture.routed:
        raise InputError(
            f"`build_decoder` makes routed LSTMs, and this config has the decoder `{architecture.decoder}`. "
            "`build_model` makes a whole model with any decoder."
        )
    if architecture.refiner != "none":
        note(f"`refiner: {architecture.refiner}` is part of the encoder, so this decoder leaves it to your model.")
    if architecture.head != "words":
        note(f"`head: {architecture.head}` comes after the decoder, so this decoder leaves it to your model.")
    return RoutedDecoder(settings)


def masked_mean(rows: Tensor, mask: Tensor | None) -> Tensor:
    """Returns the mean over the second axis. Masked rows must be zero."""
    return rows.mean(1) if mask is None else rows.sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def _rows_first(states: States) -> list[Tensor]:
    return [part.transpose(0, 1) for layer in states.values() for part in layer]


def _autocast_type(x: Tensor) -> torch.dtype | None:
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else None


def _without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """The back end narrows the large products itself, and keeps the states in the weights' type."""
    return torch.autocast(x.device.type, enabled=False)


def _require_shape(name: str, tensor: Tensor, **sizes: int | None) -> None:
    """Raises `InputError` unless the tensor has these axes. A size of None stands for any but 0."""
    pairs = zip(tensor.shape, sizes.values(), strict=False)
    if tensor.ndim != len(sizes) or 0 in tensor.shape or any(size not in (None, found) for found, size in pairs):
        expected = ", ".join(axis if size is None else f"{axis} = {size}" for axis, size in sizes.items())
        raise InputError(f"`{name}` must be [{expected}], not {list(tensor.shape)}.")
