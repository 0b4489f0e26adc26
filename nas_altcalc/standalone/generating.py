"""A model in the terms of a standalone file: its weights as torch's modules, and its step as Python assignments.

The names are the symbols of the equations that `describe` prints.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nas_altcalc.nn.core import RoutedCore
from nas_altcalc.nn.layers import Attention, LSTMLayer
from nas_altcalc.routing.equations import lstm_name
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.routing.rules import MERGED, Layer, State, is_learned
from nas_altcalc.routing.wiring import StateKind
from nas_altcalc.seq2seq.encoder import BidirectionalRefiner, VectorEncoder, refiner_call
from nas_altcalc.seq2seq.model import Seq2Seq


class Module(NamedTuple):
    kind: str | type  # a name that `model.py` knows, or a class to copy
    arguments: tuple[Any, ...]
    weights: Mapping[str, Tensor]


def modules_of(model: Seq2Seq) -> dict[str, Module]:
    sizes, encoder, modules = model.config.architecture, model.encoder, {}
    if isinstance(encoder, VectorEncoder):
        modules["W_V"] = _stock(encoder.region)
        if encoder.mean:
            modules["W_v"] = _stock(encoder.mean)
    else:
        modules["Embed_in"] = _stock(encoder.embedding)
        modules["BiLSTM"] = _copy(encoder.lstm, BidirectionalRefiner, sizes.hidden_size)
    call = refiner_call(parts_of(sizes), sizes.hidden_size, drops=False)
    if call:
        modules["Refiner"] = _copy(encoder.refiner, *call)
    modules["Embed"] = _stock(model.embedding)
    if sizes.routed:
        modules |= dict(_routed(model))
    else:
        arguments = sizes.hidden_size, sizes.layers, sizes.attention_heads, model.config.training.dropout
        modules["W_e"] = _stock(model.core.word)
        modules["Decoder"] = _copy(model.core.decoder, type(model.core.decoder), *arguments)
    return modules | {"W_q": _linear(model.head.weight, model.head.bias)}


def _routed(model: Seq2Seq) -> Iterator[tuple[str, Module]]:
    core, size = model.core, model.core.size
    structure = core.wiring.structure
    first_inputs = size + model.embedding.embedding_dim
    if structure.feedback and not structure.parts.single:
        first_inputs += size
    for layer, channel in structure.lstms:
        name, cells = lstm_name(layer, channel), core.layer(layer)
        if isinstance(cells, LSTMLayer):
            yield f"LSTM_{name}", _lstm(cells, channel)
        else:
            inputs = first_inputs if layer == "attention" else 2 * size
            yield f"Cell_{name}", _copy(cells[channel], type(cells[channel]), inputs, size)
        if layer in core.gates:
            gates, symbol = core.gates[layer], "W_AJ" if layer == "joint" else f"W_A{channel + 1}"
            yield symbol, _linear(gates.weight[channel], gates.bias[channel, 0])
    if core.merge is not None:
        yield "M", _copy(core.merge, type(core.merge), structure.channels, size)
    context, attention = core.context, core.attention
    if context and context.lstm:
        yield "LSTM_C", _lstm(context.lstm, 0)
    if context and context.linear:
        yield "W", _linear(context.linear.weight[0], context.linear.bias)
    if context and context.aoa:
        yield "W_aoa", _linear(context.aoa.weight[0], context.aoa.bias)
    if isinstance(attention, Attention):
        yield "W_k", _stock(attention.key)
        yield "W_h", _linear(attention.query_weight[0], attention.query_bias)
        yield "w_a", _linear(attention.score_weight[:, None], attention.score_bias)
    else:
        yield "W_k", _stock(attention.memory.key)
        yield "W_value", _stock(attention.memory.value)
        yield "W_h", _linear(attention.query.weight[0], attention.query.bias)
        if isinstance(attention.norm, nn.LayerNorm):
            yield "LN", Module("nn.LayerNorm", (size, attention.norm.eps), attention.norm.state_dict())


def _lstm(layer: LSTMLayer, channel: int) -> Module:
    size = layer.weight.shape[2] // 4
    stepwise, hidden = layer.weight[channel][:-size], layer.weight[channel][-size:]
    inputs = torch.cat([stepwise, *(layer.ahead[name][channel] for name in ("image", "word") if name in layer.ahead)])
    bias_ih, bias_hh = layer.biases[channel]
    parts = {"weight_ih": inputs.T, "weight_hh": hidden.T, "bias_ih": bias_ih, "bias_hh": bias_hh}
    # torch has the output gate last, where the package keeps the three sigmoids together.
    weights = {name: tensor.unflatten(0, (4, size))[[0, 1, 3, 2]].flatten(0, 1) for name, tensor in parts.items()}
    return Module("LSTM", (len(inputs), size), weights)


def _linear(weight: Tensor, bias: Tensor) -> Module:
    """Returns an `nn.Linear` for weights [inputs, outputs]."""
    return Module("nn.Linear", tuple(weight.shape), {"weight": weight.T, "bias": bias})


def _stock(module: nn.Linear | nn.Embedding) -> Module:
    if isinstance(module, nn.Linear):
        return _linear(module.weight.T, module.bias)
    return Module("nn.Embedding", tuple(module.weight.shape), module.state_dict())


def _copy(module: nn.Module, cls: type, *arguments: Any) -> Module:
    return Module(cls, arguments, module.state_dict())


class StepSource:
    """One step of a routed decoder as lines of Python, from its wiring.

    They read the mean feature `v`, the positions `V`, the embedded word `x` and the states in `previous`.
    """

    def __init__(self, core: RoutedCore) -> None:
        self._core, self._structure = core, core.wiring.structure
        self.lines: list[str] = []
        self.carried: dict[str, str] = {}  # each state that the next step reads, with its value before the first
        structure, parts = self._structure, self._structure.parts
        channels = [str(k) for k in range(1, structure.channels + 1)]
        queries = [f"hA{k}" for k in channels]
        outputs = [f"ctx{k}" if parts.single else f"hL{k}" for k in channels]

        self._assign("u", self._first_input(["hJ"] if structure.joint else outputs))
        for index, k in enumerate(channels):
            self._run_cell("attention", index, "u")
            self._attend(k)
            if structure.gates != "none":
                self._gate(k, below=channels[:index], read=[f"{kind[0]}A{k}" for kind in structure.kinds])
        if not parts.single:
            for index, k in enumerate(channels):
                self._run_cell("language", index, f"z{k}")
        if structure.joint:
            if structure.gates != "none":
                read = [self._merged([f"{kind[0]}L{k}" for k in channels]) for kind in structure.kinds]
                self._gate("J", below=channels, read=read)
            if structure.layout.linear:
                joint_input = self._merged([f"z{k}" for k in channels])
            else:  # a module merges each half for itself
                joint_input = f"cat({self._merged([f'a{k}' for k in channels])}, {self._merged(queries)})"
            self._run_cell("joint", 0, joint_input)
            outputs.append("hJ")
            queries.append(self._merged(queries))
        if structure.residual:
            outputs = [f"{output} + {query}" for output, query in zip(outputs, queries, strict=True)]
        self.output = " + ".join(outputs)  # from which the next word is scored

    def _first_input(self, top: list[str]) -> str:
        if not self._structure.feedback:
            return "cat(v, x)"
        feedback = self._merged([self._previous(name) for name in top])
        return f"cat(v + {feedback}, x)" if self._structure.parts.single else f"cat({feedback}, v, x)"

    def _run_cell(self, layer: Layer, channel: int, inputs: str) -> None:
        structure, name = self._structure, lstm_name(layer, channel)
        *entering, memory = [self._routed(layer, channel, kind) for kind in structure.kinds]
        terms = structure.gate_terms(layer, channel)
        if terms:
            gate = "GJ" if layer == "joint" else f"G{channel + 1}"
            if structure.gates == "scaled" and terms > 1:
                gate = f"{gate} / {terms}"
            memory = f"{gate} * ({memory})" if " " in memory else f"{gate} * {memory}"
        entering.append(memory if structure.cell_clamp is None else f"clip({memory})")
        new = [kind[0] + name for kind in structure.kinds]
        zeros, routed = self._core.zero_states(1)[layer], len(structure.kinds)
        if len(zeros) > routed:
            first = ["self.zeros(1, SIZE)"] * (structure.states - routed)
            if len(zeros) > structure.states:
                first.append(f"*self.Cell_{name}.extra_states(self.zeros(1, SIZE))")
            entering.append("*" + self._previous(f"s{name}", f"[{', '.join(first)}]"))
            new.append(f"*s{name}")
        call = f"self.{'LSTM' if structure.cell == 'lstm' else 'Cell'}_{name}({', '.join([inputs, *entering])})"
        self._assign(", ".join(new), call if len(new) > 1 else f"only({call})")

    def _routed(self, layer: Layer, channel: int, kind: StateKind) -> str:
        """Returns the state that an LSTM starts from: one row of the wiring."""
        row = self._core.wiring.rows(kind, layer)[channel]
        weights = dict(row)
        if is_learned(row):
            trained = self._core.routing_matrix(layer, kind)[channel].tolist()
            weights = dict(zip(self._structure.layout.columns(layer), trained, strict=True))
        states = [self._state(state, kind) for state, _ in row]
        return _weighted_sum(states, [float(weights[state] or 0) for state, _ in row])

    def _state(self, state: State, kind: StateKind) -> str:
        if state.channel == MERGED:
            every = self._structure.layout.states(state.layer, state.current)
            return self._merged([self._state(part, kind) for part in every])
        name = kind[0] + lstm_name(state.layer, state.channel)
        return name if state.current else self._previous(name)

    def _attend(self, k: str) -> None:
        parts, query = self._structure.parts, f"hA{k}"
        attended = f"self.Att(V, {query})"
        if parts.attention_kind == "multi_head":
            attended = f"self.MHA(V, self.LN({query}))" if parts.norm == "pre" else f"self.MHA(V, {query})"
        if parts.aoa_gate:
            attended = f"self.AoA({query}, {attended})"
        self._assign(f"a{k}", attended)
        self._assign(f"z{k}", f"cat(a{k}, {query})")
        if "lstm" in parts.context_stages:
            hidden, cell = self._previous(f"hC{k}"), self._previous(f"cC{k}")
            self._assign(f"hC{k}, cC{k}", f"self.LSTM_C(z{k}, {hidden}, {cell})")
        contexts = {
            "linear": f"torch.relu(self.W(z{k}))",
            "lstm": f"hC{k}",
            "aoa": f"self.AoA({query}, a{k})",
            "lstm+aoa": f"self.AoA({query}, hC{k})",
        }
        if parts.context:
            self._assign(f"ctx{k}", contexts[parts.context])

    def _gate(self, name: str, below: list[str], read: list[str]) -> None:
        sigmoid = f"torch.sigmoid(self.W_A{name}({' + '.join(read)}))"
        self._assign(f"G{name}", f"G{below[-1]} + {sigmoid}" if below else sigmoid)

    def _merged(self, states: list[str]) -> str:
        if len(states) == 1:
            return states[0]
        if not self._structure.layout.linear:
            return f"self.M(torch.stack([{', '.join(states)}]))"
        return _weighted_sum(states, self._structure.merge_matrix()[0])

    def _previous(self, name: str, start: str = "self.zeros(1, SIZE)") -> str:
        self.carried[name] = start
        return f"previous.{name}"

    def _assign(self, names: str, value: str) -> None:
        self.lines.append(f"{names} = {value}")


def _weighted_sum(states: Sequence[str], weights: Sequence[float]) -> str:
    if len(states) > 1 and set(weights) == {1 / len(states)}:
        return f"({' + '.join(states)}) / {len(states)}"
    terms = [state if weight == 1 else f"{weight:.9g} * {state}" for state, weight in zip(states, weights, strict=True)]
    return " + ".join(terms).replace("+ -", "- ") or "self.zeros(1, SIZE)"
