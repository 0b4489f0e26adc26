"""The definition of the decoder: one step in ordinary PyTorch, with states in and states out.

The numbers are those of the equations in "Neural Twins Talk & Alternative Calculations". The step branches on the
architecture only: the routing enters through `core.coefficients`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout, dropout_indices
from nas_altcalc.nn.extending import CellLayer, run_merge
from nas_altcalc.nn.layers import Attend, Attention, AttentionMemory, LSTMLayer, MultiHeadAttention, side_by_side
from nas_altcalc.routing.rules import Layer
from nas_altcalc.routing.wiring import STATE_KINDS, StateKind

if TYPE_CHECKING:
    from nas_altcalc.nn.core import RoutedCore

CellState = tuple[Tensor, ...]  # the hidden state and the cell, each [channels, rows, d], then any others
States = Mapping[str, CellState]  # by layer; a single decoder also carries `context`, and perhaps `context_lstm`


class Step(NamedTuple):
    states: States
    outputs: list[Tensor]  # the terms of the meta hypothesis (Eq. 14), each [channels, rows, d]
    attention: Tensor  # the weight of each region, by row and then channel
    previous: States
    z: list[Tensor]  # what each channel attended to, and its query


class Top(NamedTuple):
    """The top layer's input and states, each [rows, ...], as the grounded head reads them."""

    input: Tensor
    previous_hidden: Tensor
    hidden: Tensor
    cell: Tensor


def map_states(states: States, change: Callable[[Tensor], Tensor]) -> States:
    return {layer: tuple(map(change, state)) for layer, state in states.items()}


def first_rows(states: States, rows: int) -> States:
    if rows == states["attention"][0].shape[1]:
        return states
    return map_states(states, lambda part: part.narrow(1, 0, rows))


def mix_channels(matrix: Tensor, states: Tensor) -> Tensor:
    """Multiplies [outputs, channels] by [channels, rows, d]."""
    return (matrix @ states.flatten(1)).view(-1, *states.shape[1:])


class PlainBackend:
    """Runs a core over one batch. Another back end replaces the operations below `step`, and must agree with them.

    Large products are taken in `precision` if one is given. All else keeps the weights' own type.
    """

    def __init__(self, core: "RoutedCore", precision: torch.dtype | None = None) -> None:
        self.core, self.structure, self.precision = core, core.wiring.structure, precision
        self._biases = {name: cell.bias() for name, cell in [*core.lstms.items()][1:] if isinstance(cell, LSTMLayer)}
        self._context_bias = core.context.lstm.bias() if core.context and core.context.lstm else None

    def step(self, previous: States, input_projection: Tensor, attend: Attend) -> Step:
        """Reads one word. `input_projection` is what `add_words` makes of the image and the word."""
        core, structure = self.core, self.structure
        current: dict[str, CellState] = {}
        routed = len(structure.kinds)

        def run(layer: Layer, inputs: list[Tensor], sigmoids: Tensor | None = None) -> CellState:
            *hidden, memory = [self.route(layer, kind, previous, current) for kind in structure.kinds]  # Eq. 15-19
            if sigmoids is not None:
                memory = self.cascade(layer, sigmoids) * memory  # Eq. 10-12
            entering = (*hidden, self.clamp(layer, memory), *previous[layer][routed:])  # the rest are not routed
            current[layer] = self._cells(layer, inputs, entering, input_projection)
            return current[layer][:routed]

        def output(hidden: Tensor, below: Tensor) -> Tensor:
            return hidden + below if structure.residual else hidden

        feedback = [self._feedback(previous)] if structure.feedback else []  # [1, rows, d]
        query, *_ = attention = run("attention", feedback)  # each [channels, rows, d]
        attended, weights = attend(query)  # Eq. 9
        context = self._context(attended, query, previous, current)  # `attended` itself in the paper's models
        if structure.parts.single:
            current["context"] = (context,)
            return Step(current, [output(context, query)], weights, previous, [attended, query])

        z = [context, query]  # Eq. 13
        sigmoids = self._sigmoids("language", *attention) if core.gates else None  # Eq. 10, [channels, rows, d]
        language = run("language", z, sigmoids)
        outputs = [output(language[0], query)]
        if structure.joint:
            if sigmoids is not None:  # Eq. 10, [channels + 1, rows, d]
                sigmoids = torch.cat([sigmoids, self._sigmoids("joint", *map(self.merge, language))])
            merged_z = [self.merge(part) for part in z]
            outputs.append(output(run("joint", merged_z, sigmoids)[0], merged_z[1]))  # [1, rows, d]
        return Step(current, outputs, weights, previous, z)

    def unroll(
        self, input_projection: Tensor, attend: Attend, rows: list[int], indices: Tensor | None = None
    ) -> tuple[list[Tensor], list[Step]]:
        """Runs all steps on known inputs, laid out as `Tokens` are. Returns the outputs in that layout, and each step.

        `indices` are the tokens' dropout indices.
        """
        states, steps = self.core.zero_states(rows[0]), []
        indices_by_step = [None] * len(rows) if indices is None else indices.split(rows)
        for projection, step_indices in zip(input_projection.split(rows, 1), indices_by_step, strict=True):
            with dropout_indices(step_indices):
                steps.append(self.step(first_rows(states, projection.shape[1]), projection, attend))
            states = steps[-1].states
        return [torch.cat(outputs, 1) for outputs in zip(*(step.outputs for step in steps), strict=True)], steps

    def _cells(self, layer: Layer, inputs: list[Tensor], entering: CellState, input_projection: Tensor) -> CellState:
        cells = self.core.layer(layer)
        if isinstance(cells, LSTMLayer):
            return self.lstm(cells.weight, self._biases.get(layer, input_projection), inputs, *entering)
        if layer == "attention" and inputs and self.structure.parts.single:  # the feedback is added to the mean feature
            inputs = [input_projection + nn.functional.pad(inputs[0], (0, input_projection.shape[2] - self.core.size))]
        elif layer == "attention":
            inputs = [*inputs, input_projection]
        return self.cells(cells, side_by_side(inputs), entering)

    def _feedback(self, previous: States) -> Tensor:
        if self.structure.parts.single:
            context = self.merge(previous["context"][0]).squeeze(0)
            return dropout(context, self.core.dropout_rate, self.core.training).unsqueeze(0)
        return previous["joint"][0] if self.structure.joint else self.merge(previous["language"][0])

    def _sigmoids(self, layer: Layer, hidden: Tensor, cell: Tensor | None = None) -> Tensor:
        gates, x = self.core.gates[layer], hidden if cell is None else hidden + cell
        return self.affine(x, cast(Tensor, gates.weight), cast(Tensor, gates.bias)).sigmoid()

    def _context(self, attended: Tensor, query: Tensor, previous: States, current: dict[str, CellState]) -> Tensor:
        context = self.core.context
        if not context:
            return attended
        if context.lstm and self._context_bias is not None:
            hidden, cell = previous["context_lstm"]
            cell, *inputs, hidden = [part.reshape(1, -1, part.shape[2]) for part in (cell, attended, query, hidden)]
            state = self.lstm(context.lstm.weight, self._context_bias, inputs, hidden, cell)
            attended, _ = current["context_lstm"] = tuple([part.view_as(query) for part in state])
        if context.linear:
            return context.linear(torch.cat([attended, query], 2), self.affine).relu()
        if context.aoa:
            return nn.functional.glu(context.aoa(torch.cat([attended, query], 2), self.affine))
        return attended

    def add_words(self, image_projection: Tensor, embedded: Tensor) -> Tensor:
        """Returns the input projection of `step`, from each row's `core.project_image` and word embedding [rows, e]."""
        cells = self.core.layer("attention")
        if isinstance(cells, LSTMLayer):
            return self.affine(embedded.unsqueeze(0), cells.ahead["word"], image_projection)  # [channels, rows, 4d]
        return torch.cat([image_projection, embedded.unsqueeze(0)], 2)  # [1, rows, d + e]

    def top(self, step: Step) -> Top:
        """Returns the joint LSTM's input and states, or else the merge of the top layer's."""
        z = torch.cat([self.merge(part) for part in step.z], 2)
        layer = self.structure.layers[-1]
        output = "context" if self.structure.parts.single else layer
        states = [step.previous[output][0], step.states[output][0], step.states[layer][len(self.structure.kinds) - 1]]
        return Top(z[0], *[(state if self.structure.joint else self.merge(state))[0] for state in states])

    # The operations that another back end may replace.

    def route(self, layer: Layer, kind: StateKind, previous: States, current: States) -> Tensor:
        """Returns the state that each LSTM of `layer` starts from: a matrix times all the states that it may read."""
        layers, part = self.structure.layers, STATE_KINDS.index(kind)
        readable = [previous[layer] for layer in layers] + [current[below] for below in layers[: layers.index(layer)]]
        columns = [state[part] for state in readable]
        if self.core.merge is not None:
            columns += [self.merge(states) for states in columns if len(states) > 1]
        return mix_channels(self.core.routing_matrix(layer, kind), torch.cat(columns))

    def merge(self, states: Tensor) -> Tensor:
        if self.core.merge is not None:
            return run_merge(self.core.merge, states).unsqueeze(0)
        return mix_channels(self.core.coefficients.merge, states)

    def cascade(self, layer: Layer, sigmoids: Tensor) -> Tensor:
        return mix_channels(self.core.coefficients[f"{layer}_cascade"], sigmoids)

    def clamp(self, layer: Layer, cell: Tensor) -> Tensor:
        limit = self.core.coefficients.limit
        clamped = cell.clamp(-limit, limit)
        self.core.clamp.count(cell, clamped, self.structure.layout.width(layer))
        return clamped

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return (x.to(self.precision) @ weight.to(self.precision)).to(x.dtype) + bias

    def lstm(self, weight: Tensor, bias: Tensor, inputs: Sequence[Tensor], hidden: Tensor, cell: Tensor) -> CellState:
        i, f, o, g = self.affine(side_by_side([*inputs, hidden]), weight, bias).chunk(4, 2)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    def cells(self, cells: CellLayer, x: Tensor, entering: CellState) -> CellState:
        return cells(x, entering)

    def bind_attention(
        self, attention: Attention | MultiHeadAttention, memory: AttentionMemory, images: Tensor, group_size: int | None
    ) -> Attend:
        """Returns attention in which row i reads image `images[i]`. A call may be for the first few rows only.

        `group_size`, if given, promises that every image has that many consecutive rows.
        """
        return lambda query: attention(query, memory.select(images[: query.shape[1]]))

    def word_losses(self, x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        """Returns each row's KL(target || softmax(x W + b)), which without smoothing is cross-entropy."""
        return smoothed_losses(self.affine(x, weight, bias).log_softmax(1), targets, smoothing)


def smoothed_losses(log_p: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    losses, vocab_size = -log_p.gather(1, targets[:, None])[:, 0], log_p.shape[1]
    if not smoothing:
        return losses
    on_others = -log_p.sum(1) - losses
    return (1 - smoothing) * losses + smoothing / (vocab_size - 1) * on_others - entropy(smoothing, vocab_size)


def entropy(smoothing: float, vocab_size: int) -> float:
    """Returns the entropy of a smoothed target."""
    if not smoothing:
        return 0.0
    return -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(smoothing / (vocab_size - 1))
