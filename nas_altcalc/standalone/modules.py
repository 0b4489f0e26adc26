"""A model's weights, by the symbols of its equations and in the layout of torch's own modules."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nas_altcalc.nn.attention import Attention
from nas_altcalc.nn.layers import LSTMLayer
from nas_altcalc.routing.equations import lstm_name
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq.encoder import VectorEncoder
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.refiner import BidirectionalRefiner, refiner_call


class Module(NamedTuple):
    kind: str | type  # a name that `model.py` knows, or a class to copy
    arguments: tuple[Any, ...]
    weights: Mapping[str, Tensor]


def modules_of(model: Seq2Seq) -> dict[str, Module]:
    sizes, encoder, modules = model.config.architecture, model.encoder, {}
    if isinstance(encoder, VectorEncoder):
        modules["W_V"] = _stock(encoder.region)
        modules |= {"W_v": _stock(encoder.mean)} if encoder.mean else {}
    else:
        modules["Embed_in"] = _stock(encoder.embedding)
        modules["BiLSTM"] = _copy(encoder.lstm, BidirectionalRefiner, sizes.hidden_size)
    if call := refiner_call(parts_of(sizes), sizes.hidden_size, drops=False):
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
    first_inputs = size * (1 + (structure.feedback and not structure.parts.single)) + model.embedding.embedding_dim
    for layer, channel in structure.lstms:
        name, cells = lstm_name(layer, channel), core.layer(layer)
        if isinstance(cells, LSTMLayer):
            yield f"LSTM_{name}", _lstm(cells, channel)
        else:
            inputs = first_inputs if layer == "attention" else 2 * size
            yield f"Cell_{name}", _copy(cells[channel], type(cells[channel]), inputs, size)
        if layer in core.gates:
            gates = core.gates[layer]
            yield (
                "W_AJ" if layer == "joint" else f"W_A{channel + 1}",
                _linear(gates.weight[channel], gates.bias[channel, 0]),
            )
    if core.merge is not None:
        yield "M", _copy(core.merge, type(core.merge), structure.channels, size)
    if context := core.context:
        yield from [("LSTM_C", _lstm(context.lstm, 0))] if context.lstm else []
        for name, shared in (("W", context.linear), ("W_aoa", context.aoa)):
            yield from [(name, _linear(shared.weight[0], shared.bias))] if shared else []
    if isinstance(attention := core.attention, Attention):
        yield "W_k", _stock(attention.key)
        yield "W_h", _linear(attention.query_weight[0], attention.query_bias)
        yield "w_a", _linear(attention.score_weight[:, None], attention.score_bias)
    else:
        yield "W_k", _stock(attention.memory.key)
        yield "W_value", _stock(attention.memory.value)
        yield "W_h", _linear(attention.query.weight[0], attention.query.bias)
        if isinstance(norm := attention.norm, nn.LayerNorm):
            yield "LN", Module("nn.LayerNorm", (size, norm.eps), norm.state_dict())


def _lstm(layer: LSTMLayer, channel: int) -> Module:
    size = layer.weight.shape[2] // 4
    stepwise, hidden = layer.weight[channel][:-size], layer.weight[channel][-size:]
    inputs = torch.cat([stepwise, *(layer.ahead[name][channel] for name in ("image", "word") if name in layer.ahead)])
    own = {"weight_ih": inputs.T, "weight_hh": hidden.T, "bias_ih": layer.biases[channel, 0]}
    own["bias_hh"] = layer.biases[channel, 1]
    # torch has the output gate last, where the package keeps the three sigmoids together.
    weights = {name: tensor.unflatten(0, (4, size))[[0, 1, 3, 2]].flatten(0, 1) for name, tensor in own.items()}
    return Module("LSTM", (len(inputs), size), weights)


def _linear(weight: Tensor, bias: Tensor) -> Module:
    """From weights [inputs, outputs]."""
    return Module("nn.Linear", tuple(weight.shape), {"weight": weight.T, "bias": bias})


def _stock(module: nn.Linear | nn.Embedding) -> Module:
    if isinstance(module, nn.Linear):
        return _linear(module.weight.T, module.bias)
    return Module("nn.Embedding", tuple(module.weight.shape), module.state_dict())


def _copy(module: nn.Module, cls: type, *arguments: Any) -> Module:
    return Module(cls, arguments, module.state_dict())
