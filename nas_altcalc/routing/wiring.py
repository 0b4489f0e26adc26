"""The wiring: a decoder in canonical form. The model, its equations, its size and its identity derive from it."""

import hashlib
import json
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from nas_altcalc.routing.config import MAX_SIZE, SIZES, Config, OutputRates, Routing
from nas_altcalc.routing.growth import CellBound, Node
from nas_altcalc.routing.parts import DataSizes, Parts, linear, lstm, parts_of
from nas_altcalc.routing.registry import Kind, lookup, source_hashes
from nas_altcalc.routing.rules import (
    LAYERS,
    LEARNED,
    MERGED,
    Impossible,
    Layer,
    Layout,
    Reader,
    Row,
    State,
    compile_rule,
    is_learned,
    reads_merge,
)

StateKind = Literal["hidden", "cell"]
STATE_KINDS: tuple[StateKind, ...] = ("hidden", "cell")
Matrix = list[list[float]]
UNEVEN_HEADS = "`architecture.hidden_size` must be a multiple of `architecture.attention_heads`"
NOTHING_TO_POINT_WITH = "the grounded head reads the states of LSTMs, so it needs a routed `architecture.decoder`"
# Stored runs hold fingerprints and candidate keys, so what these leave out must never change.
_ALWAYS_HASHED = ("channels", "joint", "merge", "gates", "feedback", "cell_clamp")  # of a structure
_HASHED_UNLESS_DEFAULT = {"output_scale", "cell", "residual", "readout"}  # of an architecture
_UNHASHED_MAX_WORDS = 16


class Structure(NamedTuple):
    """All of a wiring but its matrices. Settings that change nothing are brought to one value."""

    channels: int
    joint: bool
    merge: str  # `sum` where nothing reads it; the matrices hold the rules' use of a sum or a mean
    gates: str
    feedback: bool
    cell_clamp: float | None
    parts: Parts
    cell: str
    states: int  # of the cell
    residual: bool

    @property
    def layout(self) -> Layout:
        return Layout(self.channels, self.joint, self.merge, self.parts.single, self.states == 1)

    @property
    def kinds(self) -> tuple[StateKind, ...]:
        """The states that are routed. The last is the memory, which the gates and the clamp act on."""
        return STATE_KINDS[: self.states]

    @property
    def layers(self) -> tuple[Layer, ...]:
        if not self.parts.routed:
            return ()
        return LAYERS[:1] if self.parts.single else LAYERS[: 2 + self.joint]

    @property
    def lstms(self) -> list[tuple[Layer, int]]:
        """Each LSTM's layer and channel, in the order of a matrix's rows."""
        return [(layer, channel) for layer in self.layers for channel in range(self.layout.width(layer))]

    def gate_terms(self, layer: Layer, channel: int) -> int:
        """Return how many sigmoids are summed into the gate on this LSTM's entering cell, or 0 without a gate."""
        if self.gates == "none" or layer == "attention":
            return 0
        return self.channels + 1 if layer == "joint" else channel + 1

    def cascade_matrix(self, layer: Layer) -> Matrix:
        """A gate is the sum of the first so many sigmoids, and a scaled gate is their mean."""
        terms = [self.gate_terms(layer, channel) for channel in range(self.layout.width(layer))]
        return [[(i < count) / (count if self.gates == "scaled" else 1) for i in range(terms[-1])] for count in terms]

    def merge_matrix(self) -> Matrix:
        return [[1 / self.channels if self.merge == "mean" else 1.0] * self.channels]

    def cell_bound(self, memory_rows: tuple[Row, ...]) -> CellBound:
        gain = 1 if self.cell == "lstm" else lookup("cell", self.cell).module.gain
        nodes = []
        for (layer, channel), row in zip(self.lstms, memory_rows, strict=True):
            largest_gate = max(self.gate_terms(layer, channel), 1) if self.gates == "cascaded" else 1
            nodes.append(Node(layer, channel, row, None if gain is None else gain * largest_gate))
            if not self.layout.linear and channel == self.channels - 1:
                largest = tuple((state, None) for state in self.layout.states(layer, current=True))
                nodes.append(Node(layer, MERGED, largest, lookup("merge", self.merge).module.gain))
        return CellBound(nodes)

    @property
    def has_modules(self) -> bool:
        """Whether its cell or its merge is a module from the registry, of which less is known than of the core's."""
        return self.cell != "lstm" or not self.layout.linear or not self.parts.routed

    def parameters(self, d: Any, e: Any, a: Any, data: DataSizes) -> Any:
        """Count the parameters at a hidden, an embedding and an attention size, or at arrays of them."""
        if not self.parts.routed:
            decoder = _counter("decoder", self.parts.decoder)(d, self.parts.layers, self.parts.attention_heads, 0)
            return decoder + self.parts.parameters(d, e, a, data)
        # A single layer adds its feedback to the mean feature, where two layers set it beside.
        first_inputs = 2 * d + e if self.feedback and not self.parts.single else d + e
        upper_lstms = len(self.lstms) - self.channels
        cell = lstm if self.cell == "lstm" else _counter("cell", self.cell)
        gate = 0 if self.gates == "none" else linear(d, d)
        merge = 0 if self.layout.linear else _counter("merge", self.merge)(self.channels, d)
        cells = self.channels * cell(first_inputs, d) + upper_lstms * (cell(2 * d, d) + gate)
        return cells + merge + self.parts.parameters(d, e, a, data)


def _counter(kind: Kind, name: str) -> Callable[..., Any]:
    """Return a function that counts a registered module's parameters at some sizes, or at arrays of them."""
    module = lookup(kind, name).module

    def count(*sizes: Any) -> Any:
        grid = np.broadcast(*sizes)
        counts = [module.count_parameters(*map(int, sizes)) for sizes in grid]
        return np.reshape(counts, grid.shape) if grid.shape else counts[0]

    return count


@dataclass(frozen=True)
class Wiring:
    structure: Structure
    hidden: tuple[Row, ...]
    cell: tuple[Row, ...]  # its rows are empty for a cell with one state

    def rows(self, kind: StateKind, layer: Layer) -> tuple[Row, ...]:
        matrix = self.hidden if kind == "hidden" else self.cell
        return tuple(row for row, (name, _) in zip(matrix, self.structure.lstms, strict=True) if name == layer)

    def matrix(self, kind: StateKind, layer: Layer, columns: list[State]) -> Matrix:
        """Return a layer's fixed coefficients of the states `columns`."""
        return [[float(row.get(state) or 0) for state in columns] for row in map(dict, self.rows(kind, layer))]

    def cell_growth(self) -> float:
        """Return the largest factor by which cells can grow in a step, with every gate at its largest."""
        return self.structure.cell_bound(getattr(self, self.structure.kinds[-1])).factor()

    def can_reach_clamp(self, steps: int) -> bool:
        """Return whether any entering cell could pass the clamp within `steps` steps."""
        return self.structure.cell_clamp is not None and (self.structure.has_modules or steps > self._unclamped_steps)

    @cached_property
    def _unclamped_steps(self) -> int:
        return self.structure.cell_bound(self.cell).steps_within(self.structure.cell_clamp or 0)


def structure_of(config: Config) -> Structure:
    architecture, routing = config.architecture, config.routing
    parts = parts_of(architecture)
    if not architecture.routed:
        return Structure(0, False, "sum", "none", True, routing.cell_clamp, parts, "lstm", 2, False)
    return Structure(
        channels=architecture.channels,
        joint=architecture.joint,
        merge=routing.merge if architecture.merges or _rules_read_merge(config) else "sum",
        gates=routing.gates if architecture.outputs > 1 and not parts.single else "none",
        feedback=architecture.feedback,
        cell_clamp=routing.cell_clamp,
        parts=parts,
        cell=architecture.cell,
        states=_state_count(architecture.cell),
        residual=architecture.residual,
    )


def _state_count(cell: str) -> int:
    return 2 if cell == "lstm" else lookup("cell", cell).module.states


def _rules_read_merge(config: Config) -> bool:
    layout = layout_of(config)
    if layout.linear:
        return False
    try:
        return any(reads_merge(layer_rows(config.routing, *state, layout)) for state in product(LAYERS, STATE_KINDS))
    except Impossible:
        return False


def layout_of(config: Config) -> Layout:
    architecture = config.architecture
    if not architecture.routed:
        return Layout(0, False, "sum")
    single, one_state = architecture.decoder == "single", _state_count(architecture.cell) == 1
    return Layout(architecture.channels, architecture.joint, config.routing.merge, single, one_state)


def layer_rows(routing: Routing, layer: Layer, kind: StateKind, layout: Layout) -> tuple[Row, ...]:
    """Compile a row for each LSTM of a layer. Raise `Impossible` if a rule reads an LSTM that does not exist."""
    if kind == "cell" and layout.one_state:
        return ((),) * layout.width(layer)
    names = getattr(routing, layer).names(kind, layout.width(layer)) if layout.width(layer) else ()
    return tuple(compile_rule(name, Reader(layer, k, layout), routing.rules) for k, name in enumerate(names))


def wiring_of(config: Config) -> Wiring:
    """Compile the model's rules. Raise `Impossible` if no such model can be built."""
    structure, layout = structure_of(config), layout_of(config)
    if config.architecture.hidden_size % structure.parts.size_step:
        raise Impossible(UNEVEN_HEADS)
    if structure.parts.grounded and not structure.parts.routed:
        raise Impossible(NOTHING_TO_POINT_WITH)
    hidden, cell = (
        tuple(row for layer in LAYERS for row in layer_rows(config.routing, layer, kind, layout))
        for kind in STATE_KINDS
    )
    return Wiring(structure, hidden, cell)


def output_rates(config: Config) -> tuple[float, ...]:
    """Return the dropout rate of each hidden state in the meta hypothesis."""
    setting, outputs = config.training.output_dropout, config.architecture.outputs
    if isinstance(setting, OutputRates):
        if len(setting.rates) != outputs:
            raise Impossible(
                f"`training.output_dropout` lists {len(setting.rates)} rates, "
                "and needs one for each channel and one for a joint LSTM"
            )
        return setting.rates
    if isinstance(setting, float):
        return (setting,) * outputs
    if setting == "none" or outputs == 1:
        return (0.0,) * outputs
    return (0.3, 0.7) + (0.8,) * (outputs - 2)


def layer_parameters(config: Config, data: DataSizes) -> int:
    """Count all but the few parameters of learned rules, which an export no longer has."""
    d, e, a = (getattr(config.architecture, size) for size in SIZES)
    return structure_of(config).parameters(d, e, a, data)


def count_parameters(config: Config, data: DataSizes) -> int:
    wiring = wiring_of(config)
    learned = sum(len(row) for row in wiring.hidden + wiring.cell if is_learned(row))
    return layer_parameters(config, data) + learned


def fingerprint(config: Config) -> str:
    """Return a model's identity. A new key may enter it only when that key is not at its default."""
    wiring, architecture = wiring_of(config), config.architecture
    structure, parts = wiring.structure, wiring.structure.parts
    sizes = SIZES if parts.reads_attention_size else SIZES[:2]
    content = {name: getattr(structure, name) for name in _ALWAYS_HASHED} | parts.chosen()
    content |= {size: getattr(architecture, size) for size in sizes}
    optional = _HASHED_UNLESS_DEFAULT if parts.routed else _HASHED_UNLESS_DEFAULT - {"cell", "residual"}
    content |= architecture.model_dump(include=optional, exclude_defaults=True)
    if "cell" in content:
        content["cell_kind"] = content.pop("cell")  # `cell` names a matrix below
    content |= source_hashes({"cell": [structure.cell], "merge": [structure.merge], "decoder": [parts.decoder]})
    return _digest(content | {"hidden": wiring.hidden, "cell": wiring.cell})


def model_key(config: Config) -> str:
    """Return a model's identity whatever its recipe. The fingerprint holds one part of that, the output scale."""
    unscaled = config.architecture.model_copy(update={"output_scale": 1.0})
    return fingerprint(config.model_copy(update={"architecture": unscaled}))


def candidate_key(config: Config) -> str:
    """Return the identity of a model together with its training settings."""
    ignored = {"patience", "max_words"}  # only `train` stops early
    if not config.training.weight_decay:  # without which AdamW is Adam
        ignored.add("optimizer")
    if config.training.cuda_graphs is not True:
        ignored.add("cuda_graphs")
    training = config.training.model_dump(exclude=ignored, exclude_defaults=True)
    if config.training.max_words != _UNHASHED_MAX_WORDS:
        training["max_words"] = config.training.max_words
    training["output_dropout"] = output_rates(config)
    return _digest({"model": fingerprint(config), "training": training})


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:12]


def resized(config: Config, parameters: int, data: DataSizes, *, embedding: bool) -> Config:
    """Return `config` at the hidden size that comes nearest to `parameters`, and with `embedding` scale that too."""
    sizes = config.architecture
    heads = parts_of(sizes).size_step
    allowed = range(heads, MAX_SIZE + 1, heads)

    def at(hidden_size: int) -> Config:
        update = {"hidden_size": hidden_size}
        if embedding:
            embedding_size = round(hidden_size * sizes.embedding_size / sizes.hidden_size)
            update["embedding_size"] = min(max(embedding_size, 1), MAX_SIZE)
        return config.model_copy(update={"architecture": sizes.model_copy(update=update)})

    def excess(hidden_size: int) -> int:
        return layer_parameters(at(hidden_size), data) - parameters

    above = bisect_left(allowed, 0, lo=1, hi=len(allowed) - 1, key=excess)
    return at(min(allowed[above - 1 : above + 1], key=lambda size: abs(excess(size))))


def rule_name(layer: Layer, channel: int, kind: StateKind) -> str:
    return f"learned_{layer}_{kind}" + ("" if layer == "joint" else f"_{channel + 1}")


def rule_text(states: Sequence[State], weights: Sequence[float]) -> str:
    """Write a learned row as a rule, largest weight first. The weights keep three decimals and add up to exactly 1."""
    terms = sorted(zip((round(weight * 1000) for weight in weights), states, strict=True), reverse=True)
    terms[0] = (1000 - sum(thousandths for thousandths, _ in terms[1:]), terms[0][1])
    return " + ".join(f"{thousandths / 1000:g} * {state.source}" for thousandths, state in terms if thousandths)


def with_fixed_rules(config: Config, learned: Mapping[str, str] | None) -> Config:
    """Return `config` with each `learned` replaced by its rule in `learned`, as an epoch's record has them."""
    if not learned:
        return config
    tree, structure = config.model_dump(mode="json"), structure_of(config)
    tree["routing"]["rules"] |= learned
    for layer in structure.layers:
        tree["routing"][layer] = {}
        for kind in STATE_KINDS:
            names = getattr(config.routing, layer).names(kind, structure.layout.width(layer))
            names = [rule_name(layer, k, kind) if name == LEARNED else name for k, name in enumerate(names)]
            tree["routing"][layer][kind] = names[0] if len(set(names)) == 1 else {"channels": names}
    return Config.model_validate(tree)
