"""The routed core: any number of channels and an optional joint LSTM, wired by two matrices."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nas_altcalc.models.attention import Attending, Attention, Regions
from nas_altcalc.models.clamp import CellClamp
from nas_altcalc.models.lstm import LSTMLayer, LSTMState, lstm_step, uniform
from nas_altcalc.models.reused import ReusedWeight
from nas_altcalc.models.router import Router, States, merge
from nas_altcalc.space import Config, wiring_of
from nas_altcalc.space.rules import Layer
from nas_altcalc.space.wiring import STATE_KINDS


class Step(NamedTuple):
    states: States  # each [rows, channels of that layer, d]
    outputs: Tensor  # the terms of the meta hypothesis, [rows, outputs, d]
    attention: Tensor  # [rows, channels, regions]


class Gates(nn.Module):
    """The linear maps under one layer's cell gates."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.weight = uniform(size, channels, size, fan_in=size)
        self.bias = uniform(channels, size, fan_in=size)


class RoutedCore(nn.Module):
    """Owns the weights. `Unrolling` runs them over a batch."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.wiring = wiring = wiring_of(config)
        frame, sizes = wiring.frame, config.architecture
        self.size = d = sizes.hidden_size
        widths = {layer: frame.layout.width(layer) for layer in frame.layers}
        upper_layers = frame.layers[1:]

        self.attention = Attention(d, sizes.attention_size)
        first = LSTMLayer(frame.channels, d, frame.feedback * d, image=d, word=sizes.embedding_size)
        upper = {layer: LSTMLayer(widths[layer], d, 2 * d) for layer in upper_layers}
        self.lstms = nn.ModuleDict({"attention": first} | upper)
        self.gates = nn.ModuleDict({layer: Gates(widths[layer], d) for layer in upper_layers if frame.gates != "none"})
        self.clamp = CellClamp()
        self.routers = {
            layer: [Router(wiring.rows(kind, layer), kind, frame.layout) for kind in STATE_KINDS]
            for layer in frame.layers
        }

    def layer(self, name: Layer) -> LSTMLayer:
        layer = self.lstms[name]
        assert isinstance(layer, LSTMLayer)
        return layer

    def image_drive(self, mean_feature: Tensor) -> Tensor:
        """The image's share of the attention LSTMs' gates, with their biases: [images, channels * 4d]."""
        layer = self.layer("attention")
        return layer.project("image", mean_feature) + layer.biases.sum(0).flatten()

    def word_drive(self, embedded: Tensor) -> Tensor:
        return self.layer("attention").project("word", embedded)

    def zero_states(self, rows: int) -> States:
        frame, like = self.wiring.frame, self.attention.query_bias
        zeros = {layer: like.new_zeros(rows, frame.layout.width(layer), self.size) for layer in frame.layers}
        return {layer: LSTMState(zero, zero) for layer, zero in zeros.items()}


class Unrolling:
    """The core bound to one batch of regions, for at most `steps` steps."""

    def __init__(self, core: RoutedCore, regions: Regions, group_size: int, steps: int) -> None:
        self.core = core
        self.frame = frame = core.wiring.frame
        self.attend = Attending(core.attention, regions, group_size)
        self.weights = {layer: ReusedWeight(core.layer(layer).weight) for layer in frame.layers}
        self.biases = {layer: core.layer(layer).biases.sum(0) for layer in frame.layers[1:]}
        self.gates = {
            layer: (ReusedWeight(gates.get_parameter("weight")), gates.get_parameter("bias"))
            for layer, gates in core.gates.items()
        }
        self.limit = frame.cell_clamp if core.wiring.can_reach_clamp(steps) else None
        self.merge_weight = 1 / frame.channels if frame.merge == "mean" else 1.0

    def step(self, previous: States, drive: Tensor) -> Step:
        """One word. `drive` is the image's and the word's share of the first gates, [rows, channels * 4d]."""
        frame = self.frame
        current: dict[Layer, LSTMState] = {}

        def run(layer: Layer, inputs: list[Tensor], bias: Tensor, gate: Tensor | None = None) -> LSTMState:
            hidden, cell = (route(previous, current) for route in self.core.routers[layer])
            cell = self.core.clamp(cell if gate is None else gate * cell, self.limit, frame.layout.width(layer))
            current[layer] = lstm_step(self.weights[layer], bias, inputs, LSTMState(hidden, cell))
            return current[layer]

        feedback = [self._top_hidden(previous)] if frame.feedback else []
        attention = run("attention", feedback, drive.view(len(drive), frame.channels, -1))
        attended, attention_weights = self.attend(attention.hidden)
        z = [attended, attention.hidden]

        cascade = self._sigmoids("language", attention).cumsum(1) if self.gates else None
        language = run("language", z, self.biases["language"], self._scaled(cascade, first_terms=1))
        if not frame.joint:
            return Step(current, language.hidden, attention_weights)

        if cascade is not None:
            cascade = cascade[:, -1:] + self._sigmoids("joint", LSTMState(*map(self._merge, language)))
        gate = self._scaled(cascade, first_terms=frame.channels + 1)
        joint = run("joint", [self._merge(part) for part in z], self.biases["joint"], gate)
        return Step(current, torch.cat([language.hidden, joint.hidden], 1), attention_weights)

    def _merge(self, states: Tensor) -> Tensor:
        return merge(states, self.merge_weight)

    def _top_hidden(self, states: States) -> Tensor:
        return states["joint"].hidden if self.frame.joint else self._merge(states["language"].hidden)

    def _sigmoids(self, layer: Layer, below: LSTMState) -> Tensor:
        weight, bias = self.gates[layer]
        return weight.affine(below.hidden + below.cell, bias).sigmoid()

    def _scaled(self, cascade: Tensor | None, first_terms: int) -> Tensor | None:
        """Scaled gates are divided by the number of sigmoids in them, which rises by one with each channel."""
        if cascade is None or self.frame.gates != "scaled":
            return cascade
        terms = torch.arange(first_terms, first_terms + cascade.shape[1], device=cascade.device)
        return cascade / terms[:, None]
