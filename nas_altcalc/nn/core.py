"""The routed core: any number of channels and an optional joint LSTM, wired by two matrices."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn

from nas_altcalc.nn.attention import Attention, AttentionMemory
from nas_altcalc.nn.clamp import ClampCounter
from nas_altcalc.nn.coefficients import Coefficients, LearnedRows
from nas_altcalc.nn.extending import CellLayer
from nas_altcalc.nn.layers import Context, Gates, LSTMLayer
from nas_altcalc.nn.multi_head import MultiHeadAttention
from nas_altcalc.nn.stacked.backend import StackedBackend
from nas_altcalc.nn.step import CellState, PlainBackend, States, Step
from nas_altcalc.nn.tuned.backend import TunedBackend
from nas_altcalc.nn.tuned.products import LinearLayers, onednn_is_better
from nas_altcalc.routing import Config, wiring_of
from nas_altcalc.routing.registry import lookup
from nas_altcalc.routing.rules import is_learned
from nas_altcalc.routing.sources import Layer
from nas_altcalc.routing.wiring import STATE_KINDS, StateKind


class Core(nn.Module):
    """What the trainer asks of any decoder, and the choice of how it runs."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.size = config.architecture.hidden_size
        self.clamp = ClampCounter()
        self.plain = config.training.backend == "plain"
        self.stacked = False  # whether it stands for all members of a `ModelStack`
        self.compiles = False  # whether its work will be long enough to pay for compiling the Numba kernels

    @property
    def tuned(self) -> bool:
        """The tuned operations pass neither `vmap` nor `torch.compile`."""
        return not (self.plain or self.stacked or torch.compiler.is_compiling())

    def tuned_class(self, precision: torch.dtype | None = None) -> type[TunedBackend]:
        like = next(self.parameters())
        # Numba kernels use one thread, so large layers stay with torch where it has several.
        suited = like.is_cpu and like.dtype == torch.float32 and (self.size <= 256 or torch.get_num_threads() == 1)
        return _numba_backend() if self.compiles and suited and precision in (None, like.dtype) else TunedBackend

    def operators(self) -> AbstractContextManager[Any]:
        """A block in which `nn.Linear` takes the fastest product."""
        return LinearLayers() if self.tuned and next(self.parameters()).is_cpu and onednn_is_better() else nullcontext()

    def learned_rules(self) -> dict[str, str]:
        return {}


class RoutedCore(Core):
    """Owns the weights. `step.py` defines what they compute."""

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
            return CellLayer(
                lookup("cell", structure.cell).module, channels, stepwise_inputs + sum(known_ahead.values()), d
            )

        # A single layer adds its feedback to the mean feature, so that one weight serves both.
        image = {} if parts.single and structure.feedback else {"image": d}
        first = layer(structure.channels, structure.feedback * d, **image, word=sizes.embedding_size)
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
        """One plain step, for `torch.func` and `torch.compile`. `memory` has an image for each row."""
        return PlainBackend(self).step(previous, input_projection, lambda query: self.attention(query, memory))

    def backend(self, steps: int, precision: torch.dtype | None = None) -> PlainBackend:
        """What runs the core over one batch of at most `steps` steps."""
        if self.stacked:
            return StackedBackend(self, precision)
        return self.tuned_class(precision)(self, steps, precision) if self.tuned else PlainBackend(self, precision)

    def layer(self, name: Layer) -> LSTMLayer | CellLayer:
        return cast(LSTMLayer | CellLayer, self.lstms[name])

    def routing_matrix(self, layer: Layer, kind: StateKind) -> Tensor:
        """[channels of `layer`, columns], with the learned rows as they are now."""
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
        """The image's share of the attention LSTMs' gates, with their biases: [channels, images, 4d].

        Another cell than the LSTM reads its whole input at each step, so for it this is the feature, [1, images, d].
        """
        if isinstance(layer := self.layer("attention"), CellLayer):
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
            if isinstance(cells := self.layer(name), CellLayer):
                states[name] += cells.extra_states(states[name][0][0])
        if "lstm" in structure.parts.context_stages:
            states["context_lstm"] = zeros(structure.channels, 2)
        if structure.parts.single:
            states["context"] = zeros(structure.channels, 1)
        return states


@cache
def _numba_backend() -> type[TunedBackend]:
    try:
        from nas_altcalc.nn.tuned.numba_backend import NumbaBackend
    except (ImportError, RuntimeError):  # Numba is missing, or has no folder for its cache
        return TunedBackend
    return NumbaBackend
