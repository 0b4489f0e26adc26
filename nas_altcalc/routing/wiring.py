"""The wiring: a decoder in canonical form. The model, its equations and its identity derive from it."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from nas_altcalc.migrations import FIRST_MAX_WORDS
from nas_altcalc.routing.config import SIZES, Config, OutputRates, Routing
from nas_altcalc.routing.growth import CellBound, Node
from nas_altcalc.routing.parts import DataSizes, Parts, linear, lstm, parts_of
from nas_altcalc.routing.registry import Kind, lookup, source_hashes
from nas_altcalc.routing.rules import Impossible, Row, compile_rule, is_learned, reads_merge
from nas_altcalc.routing.sources import LAYERS, MERGED, Layer, Layout, Reader, State

StateKind = Literal["hidden", "cell"]
STATE_KINDS: tuple[StateKind, ...] = ("hidden", "cell")
Matrix = list[list[float]]
UNEVEN_HEADS = "`architecture.hidden_size` must be a multiple of `architecture.attention_heads`"
NOTHING_TO_POINT_WITH = "the grounded head reads the states of LSTMs, so it needs a routed `architecture.decoder`"
_FIRST_FIELDS = (
    "channels",
    "joint",
    "merge",
    "gates",
    "feedback",
    "cell_clamp",
)  # of a structure, in every fingerprint
_LATER_FIELDS = {"output_scale", "cell", "residual", "readout"}  # of an architecture, only when not at their defaults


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
        return LAYERS[: 1 if self.parts.single else 2 + self.joint] if self.parts.routed else ()

    @property
    def lstms(self) -> list[tuple[Layer, int]]:
        """Each LSTM's layer and channel, in the order of a matrix's rows."""
        return [(layer, channel) for layer in self.layers for channel in range(self.layout.width(layer))]

    def gate_terms(self, layer: Layer, channel: int) -> int:
        """How many sigmoids are summed into the gate on this LSTM's entering cell; 0 without a gate."""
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
        gain, nodes = 1 if self.cell == "lstm" else lookup("cell", self.cell).module.gain, []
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
        """For a hidden, an embedding and an attention size, or for arrays of them."""
        if not self.parts.routed:
            decoder = _counter("decoder", self.parts.decoder)(d, self.parts.layers, self.parts.attention_heads, 0)
            return decoder + self.parts.parameters(d, e, a, data)
        # A single layer adds its feedback to the mean feature, where two layers set it beside.
        first_inputs = (self.feedback and not self.parts.single) * d + d + e
        upper_lstms = len(self.lstms) - self.channels
        cell = lstm if self.cell == "lstm" else _counter("cell", self.cell)
        return (
            self.channels * cell(first_inputs, d)
            + upper_lstms * (cell(2 * d, d) + linear(d, d) * (self.gates != "none"))
            + (0 if self.layout.linear else _counter("merge", self.merge)(self.channels, d))
            + self.parts.parameters(d, e, a, data)
        )


def _counter(kind: Kind, name: str) -> Callable[..., Any]:
    """A module's number of parameters for some sizes, or for arrays of them."""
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
        """A layer's fixed coefficients of the states `columns`."""
        return [[float(row.get(state) or 0) for state in columns] for row in map(dict, self.rows(kind, layer))]

    def cell_growth(self) -> float:
        """The largest factor by which cells can grow in a step: forget gates at 1, every gate at its top."""
        return self.structure.cell_bound(getattr(self, self.structure.kinds[-1])).factor()

    def can_reach_clamp(self, steps: int) -> bool:
        """Whether any entering cell could pass the clamp within `steps` steps."""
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
    if not (layout := layout_of(config)).linear:
        with suppress(Impossible):
            return any(
                reads_merge(layer_rows(config.routing, *state, layout)) for state in product(LAYERS, STATE_KINDS)
            )
    return False


def layout_of(config: Config) -> Layout:
    if not (architecture := config.architecture).routed:
        return Layout(0, False, "sum")
    single, one_state = architecture.decoder == "single", _state_count(architecture.cell) == 1
    return Layout(architecture.channels, architecture.joint, config.routing.merge, single, one_state)


def layer_rows(routing: Routing, layer: Layer, kind: StateKind, layout: Layout) -> tuple[Row, ...]:
    """Raises `Impossible` if a rule reads an LSTM that the architecture lacks."""
    if kind == "cell" and layout.one_state:
        return ((),) * layout.width(layer)
    names = getattr(routing, layer).names(kind, layout.width(layer)) if layout.width(layer) else ()
    return tuple(compile_rule(name, Reader(layer, k, layout), routing.rules) for k, name in enumerate(names))


def wiring_of(config: Config) -> Wiring:
    """Raises `Impossible` if no such model can be built."""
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
    """The dropout rate of each hidden state in the meta hypothesis."""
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
    """All but the few parameters of learned rules, which an export no longer has."""
    d, e, a = (getattr(config.architecture, size) for size in SIZES)
    return structure_of(config).parameters(d, e, a, data)


def count_parameters(config: Config, data: DataSizes) -> int:
    wiring = wiring_of(config)
    learned = sum(len(row) for row in wiring.hidden + wiring.cell if is_learned(row))
    return layer_parameters(config, data) + learned


def fingerprint(config: Config) -> str:
    """A model's identity. Stored runs hold it: a key added later may enter only when not at its default."""
    wiring = wiring_of(config)
    structure, parts = {name: getattr(wiring.structure, name) for name in _FIRST_FIELDS}, wiring.structure.parts
    read = SIZES if parts.reads_attention_size else SIZES[:2]
    sizes = {size: getattr(config.architecture, size) for size in read}
    later = config.architecture.model_dump(include=_LATER_FIELDS, exclude_defaults=True)
    if not parts.routed:
        later = {name: value for name, value in later.items() if name not in ("cell", "residual")}
    if "cell" in later:
        later["cell_kind"] = later.pop("cell")  # `cell` names a matrix below
    later |= source_hashes(
        {"cell": [wiring.structure.cell], "merge": [wiring.structure.merge], "decoder": [parts.decoder]}
    )
    return _digest(structure | parts.chosen() | sizes | later | {"hidden": wiring.hidden, "cell": wiring.cell})


def model_key(config: Config) -> str:
    """A model's identity whatever its recipe, of which the fingerprint holds the output scale."""
    unscaled = config.architecture.model_copy(update={"output_scale": 1.0})
    return fingerprint(config.model_copy(update={"architecture": unscaled}))


def candidate_key(config: Config) -> str:
    """The identity of a model together with its training settings."""
    # Only `train` stops early, and without weight decay AdamW is Adam.
    idle = {"patience"} if config.training.weight_decay else {"patience", "optimizer"}
    idle |= set() if config.training.cuda_graphs is True else {"cuda_graphs"}  # as stored keys have it
    training = config.training.model_dump(exclude=idle | {"max_words"}, exclude_defaults=True)
    if config.training.max_words != FIRST_MAX_WORDS:  # which stored keys leave out
        training["max_words"] = config.training.max_words
    training["output_dropout"] = output_rates(config)
    return _digest({"model": fingerprint(config), "training": training})


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:12]
