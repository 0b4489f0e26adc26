"""The routed core: any number of channels and an optional joint LSTM, wired by two matrices.

This file holds the weights and the wiring, and chooses a back end. `step.py` defines what they compute.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from nas_altcalc.nn.extending import CellLayer
from nas_altcalc.nn.layers import Attention, AttentionMemory, Context, Gates, LSTMLayer, MultiHeadAttention
from nas_altcalc.nn.stacking import StackedBackend
from nas_altcalc.nn.step import CellState, PlainBackend, States, Step
from nas_altcalc.nn.tuned.backend import TunedBackend
from nas_altcalc.nn.tuned.products import LinearLayers, onednn_is_better
from nas_altcalc.routing import Config, Wiring, wiring_of
from nas_altcalc.routing.registry import lookup
from nas_altcalc.routing.rules import Layer, is_learned
from nas_altcalc.routing.wiring import STATE_KINDS, StateKind, rule_name, rule_text


class ClampCounter:
    """Counts how often the clamp cuts an entering cell, within a `counting` block."""

    def __init__(self) -> None:
        self._active, self._cells = False, 0
        self._clamped: Tensor | int = 0  # a tensor, so that counting makes no GPU wait, and passes `vmap`

    def count(self, cell: Tensor, clamped: Tensor, lstms: int) -> None:
        """The cell enters `lstms` LSTMs, with a channel for each or a single one for all."""
        if self._active:
            readers = lstms // cell.shape[0]
            self._cells += readers * cell.numel()
            if clamped is not cell:
                self._clamped = self._clamped + readers * (clamped != cell).sum()

    @contextmanager
    def counting(self) -> Iterator[Self]:
        self._active, self._cells, self._clamped = True, 0, 0
        try:
            yield self
        finally:
            self._active = False

    @property
    def share(self) -> Tensor:
        """The share of the cells that were cut in the last block."""
        return torch.as_tensor(self._clamped).double() / max(self._cells, 1)


class Coefficients(nn.Module):
    """A wiring as tensors. Two routings of one architecture differ only in their values.

    They are buffers, so that a stack holds them for each member beside the weights. They are not saved.

    `<layer>_<kind>`          [channels, columns], the routing matrix; a learned row is zero
    `<layer>_<kind>_learned`  [channels, learned rows], which scatters those rows into the matrix
    `<layer>_cascade`         [channels, sigmoids], which sums sigmoids into gates
    `merge`                   [1, channels], for a sum or a mean
    `limit`                   [], the clamp
    """

    merge: Tensor
    limit: Tensor

    def __init__(self, wiring: Wiring) -> None:
        super().__init__()
        structure = wiring.structure
        values: dict[str, Any] = {"merge": structure.merge_matrix(), "limit": structure.cell_clamp or math.inf}
        for layer in structure.layers:
            if structure.gate_terms(layer, 0):
                values[f"{layer}_cascade"] = structure.cascade_matrix(layer)
            for kind in structure.kinds:
                values[f"{layer}_{kind}"] = wiring.matrix(kind, layer, structure.layout.columns(layer))
                learned = [is_learned(row) for row in wiring.rows(kind, layer)]
                if any(learned):
                    values[f"{layer}_{kind}_learned"] = np.eye(len(learned))[:, learned]
        self._exact = {name: np.array(value, np.float64) for name, value in values.items()}
        for name, value in self._exact.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.get_default_dtype()), persistent=False)

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self, name)

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """Writes the values again after `.double()`, which would leave a third rounded to single precision."""
        super()._apply(*arguments, **options)
        for name, value in self._exact.items():
            self[name].copy_(torch.from_numpy(value))
        return self


class LearnedRows(nn.Module):
    """The learned rows of one layer's matrix. Each is a softmax over all that it may read, uniform at the start."""

    def __init__(self, wiring: Wiring, layer: Layer, kind: StateKind) -> None:
        super().__init__()
        self.matrix = f"{layer}_{kind}"
        self._columns = wiring.structure.layout.readable(layer)
        self._names = [rule_name(layer, k, kind) for k, row in enumerate(wiring.rows(kind, layer)) if is_learned(row)]
        self.logits = nn.Parameter(torch.zeros(len(self._names), len(self._columns)))

    def rules(self) -> dict[str, str]:
        """Returns what each row has become, as a named rule."""
        weights = self.logits.softmax(1).tolist()
        return {name: rule_text(self._columns, row) for name, row in zip(self._names, weights, strict=True)}


class Core(nn.Module):
    """The base of every model's decoder. It chooses between the plain, the tuned and the compiled operations."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.size = config.architecture.hidden_size
        self.clamp = ClampCounter()
        self.plain = config.training.backend == "plain"
        self.stacked = False  # whether it stands for all members of a `ModelStack`
        self.compiles = False  # whether its work will be long enough to pay for compiling the Numba kernels

    @property
    def tuned(self) -> bool:
        """Whether the tuned operations are used. They work under neither `vmap` nor `torch.compile`."""
        return not (self.plain or self.stacked or torch.compiler.is_compiling())

    def tuned_class(self, precision: torch.dtype | None = None) -> type[TunedBackend]:
        weight = next(self.parameters())
        is_float32 = weight.dtype == torch.float32 and precision in (None, torch.float32)
        # Numba kernels use one thread, so large layers stay with torch where it has several.
        is_serial = self.size <= 256 or torch.get_num_threads() == 1
        return _numba_backend() if self.compiles and weight.is_cpu and is_float32 and is_serial else TunedBackend

    def operators(self) -> AbstractContextManager[Any]:
        """Returns a context in which `nn.Linear` takes the fastest product."""
        return LinearLayers() if self.tuned and next(self.parameters()).is_cpu and onednn_is_better() else nullcontext()

    def learned_rules(self) -> dict[str, str]:
        return {}


class RoutedCore(Core):
    """The routed LSTMs with their attention."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.wiring = wiring = wiring_of(config)
        structure, sizes = wiring.structure, config.architecture
        d = sizes.hidden_size
        widths = {layer: structure.layout.width(layer) for layer in structure.layers[1:]}

        parts, self.dropout_rate = structure.parts, config.training.dropout
        self.attention: Attention | MultiHeadAttention
        if parts.attention_kind == "multi_head":
            self.attention = MultiHeadAttention(d, sizes.attention_heads, parts.norm == "pre", self.dropout_rate > 0)
        else:
            self.attention = Attention(d, sizes.attention_size)

        def layer(channels: int, stepwise_inputs: int, **known_ahead: int) -> LSTMLayer | CellLayer:
            if structure.cell == "lstm":
                return LSTMLayer(channels, d, stepwise_inputs, **known_ahead)
            input_size = stepwise_inputs + sum(known_ahead.values())
            return CellLayer(lookup("cell", structure.cell).module, channels, input_size, d)

        # A single layer adds its feedback to the mean feature, so that one weight serves both.
        image = {} if parts.single and structure.feedback else {"image": d}
        first = layer(structure.channels, d if structure.feedback else 0, **image, word=sizes.embedding_size)
        self.lstms = nn.ModuleDict({"attention": first} | {name: layer(n, 2 * d) for name, n in widths.items()})
        self.gates = nn.ModuleDict({name: Gates(n, d) for name, n in widths.items() if structure.gates != "none"})
        self.context = Context(parts.context_stages, d) if parts.context_stages else None
        self.merge = None if structure.layout.linear else lookup("merge", structure.merge).module(structure.channels, d)
        self.coefficients = Coefficients(wiring)
        self.learned = nn.ModuleList(
            LearnedRows(wiring, layer, kind)
            for layer in structure.layers
            for kind in STATE_KINDS
            if any(map(is_learned, wiring.rows(kind, layer)))
        )

    def forward(self, previous: States, input_projection: Tensor, memory: AttentionMemory) -> Step:
        """Runs one plain step, for `torch.func` and `torch.compile`. `memory` has an image for each row."""
        return PlainBackend(self).step(previous, input_projection, lambda query: self.attention(query, memory))

    def backend(self, steps: int, precision: torch.dtype | None = None) -> PlainBackend:
        """Returns the back end for one batch of at most `steps` steps."""
        if self.stacked:
            return StackedBackend(self, precision)
        return self.tuned_class(precision)(self, steps, precision) if self.tuned else PlainBackend(self, precision)

    def layer(self, name: Layer) -> LSTMLayer | CellLayer:
        return cast(LSTMLayer | CellLayer, self.lstms[name])

    def routing_matrix(self, layer: Layer, kind: StateKind) -> Tensor:
        """Returns the matrix [channels of `layer`, columns], with the learned rows as they are now."""
        name = f"{layer}_{kind}"
        for rows in cast(Iterable[LearnedRows], self.learned):
            if rows.matrix == name:
                fixed, learned = self.coefficients[name], rows.logits.softmax(1)
                if self.merge is not None:  # a learned row reads no merge
                    learned = nn.functional.pad(learned, (0, fixed.shape[1] - learned.shape[1]))
                return torch.addmm(fixed, self.coefficients[f"{name}_learned"], learned)
        return self.coefficients[name]

    def learned_rules(self) -> dict[str, str]:
        return {name: text for rows in cast(Iterable[LearnedRows], self.learned) for name, text in rows.rules().items()}

    def project_image(self, mean_feature: Tensor) -> Tensor:
        """Returns the image's share of the attention LSTMs' gates, with their biases: [channels, images, 4d].

        Any other cell reads its whole input at each step, so for it this is the feature itself, [1, images, d].
        """
        layer = self.layer("attention")
        if isinstance(layer, CellLayer):
            return mean_feature.unsqueeze(0).to(self.coefficients.limit.dtype)
        weight = layer.ahead["image"] if "image" in layer.ahead else layer.weight[:, : self.size]
        return torch.bmm(mean_feature.expand(len(weight), -1, -1), weight) + layer.bias()

    def zero_states(self, rows: int) -> States:
        structure = self.wiring.structure

        def zeros(channels: int, count: int) -> CellState:
            return (self.coefficients.limit.new_zeros(channels, rows, self.size),) * count

        states: dict[str, CellState] = {}
        for name in structure.layers:
            states[name] = zeros(structure.layout.width(name), structure.states)
            cells = self.layer(name)
            if isinstance(cells, CellLayer):
                states[name] += cells.extra_states(states[name][0][0])
        if "lstm" in structure.parts.context_stages:
            states["context_lstm"] = zeros(structure.channels, 2)
        if structure.parts.single:
            states["context"] = zeros(structure.channels, 1)
        return states


@cache
def _numba_backend() -> type[TunedBackend]:
    """Imports Numba, which a short training never needs."""
    try:
        from nas_altcalc.nn.tuned.numba_backend import NumbaBackend
    except RuntimeError:  # Numba has no writable folder for its cache, as in a read-only container
        return TunedBackend
    return NumbaBackend
