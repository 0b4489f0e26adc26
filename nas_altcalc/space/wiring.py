"""The wiring: a decoder in canonical form. The model, its equations and its identity derive from it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from nas_altcalc.space.growth import CellBound
from nas_altcalc.space.rules import Impossible, Row, compile_rule, is_learned
from nas_altcalc.space.settings import SIZES, Config, OutputRates, Routing
from nas_altcalc.space.sources import LAYERS, Layer, Layout, Merge, Reader

StateKind = Literal["hidden", "cell"]
STATE_KINDS: tuple[StateKind, ...] = ("hidden", "cell")


class Frame(NamedTuple):
    """All of a wiring but its matrices. Settings that change nothing are brought to one value."""

    channels: int
    joint: bool
    merge: Merge  # as feedback and the joint LSTM read it; the matrices hold the rules' own use of it
    gates: str
    feedback: bool
    cell_clamp: float | None

    @property
    def layout(self) -> Layout:
        return Layout(self.channels, self.joint, self.merge)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return LAYERS if self.joint else LAYERS[:2]

    @property
    def lstms(self) -> list[tuple[Layer, int]]:
        """Each LSTM's layer and channel, in the order of a matrix's rows."""
        return [(layer, channel) for layer in self.layers for channel in range(self.layout.width(layer))]

    def gate_terms(self, layer: Layer, channel: int) -> int:
        """How many sigmoids are summed into the gate on this LSTM's entering cell; 0 without a gate."""
        if self.gates == "none" or layer == "attention":
            return 0
        return self.channels + 1 if layer == "joint" else channel + 1

    def cell_bound(self, cell_rows: tuple[Row, ...]) -> CellBound:
        largest_gates = [max(self.gate_terms(*lstm), 1) if self.gates == "cascaded" else 1 for lstm in self.lstms]
        return CellBound(self.lstms, cell_rows, largest_gates)

    def parameters(self, d: Any, e: Any, a: Any, vocab_size: int, feature_size: int) -> Any:
        """For a hidden, an embedding and an attention size, or for arrays of them."""

        def linear(inputs: Any, outputs: Any) -> Any:
            return (inputs + 1) * outputs

        def lstm(inputs: Any) -> Any:
            return linear(inputs, 4 * d) + linear(d, 4 * d)

        upper_lstms = self.channels + self.joint
        return (
            2 * linear(feature_size, d)
            + 2 * linear(d, a)
            + linear(a, 1)
            + vocab_size * e
            + self.channels * lstm(self.feedback * d + d + e)
            + upper_lstms * lstm(2 * d)
            + upper_lstms * linear(d, d) * (self.gates != "none")
            + linear(d, vocab_size)
        )


@dataclass(frozen=True)
class Wiring:
    frame: Frame
    hidden: tuple[Row, ...]
    cell: tuple[Row, ...]

    def rows(self, kind: StateKind, layer: Layer) -> tuple[Row, ...]:
        matrix = self.hidden if kind == "hidden" else self.cell
        return tuple(row for row, lstm in zip(matrix, self.frame.lstms, strict=True) if lstm[0] == layer)

    def cell_growth(self) -> float:
        """The largest factor by which cells can grow in a step: forget gates at 1, every gate at its top."""
        return self.frame.cell_bound(self.cell).factor()

    def can_reach_clamp(self, steps: int) -> bool:
        """Whether any entering cell could pass the clamp within `steps` steps."""
        return self.frame.cell_clamp is not None and steps > self._unclamped_steps

    @cached_property
    def _unclamped_steps(self) -> int:
        return self.frame.cell_bound(self.cell).steps_within(self.frame.cell_clamp or 0)


def frame_of(config: Config) -> Frame:
    architecture, routing = config.architecture, config.routing
    merge_is_read = architecture.channels > 1 and (architecture.joint_lstm or architecture.feedback)
    return Frame(
        channels=architecture.channels,
        joint=architecture.joint_lstm,
        merge=routing.merge if merge_is_read else "sum",
        gates=routing.gates if architecture.outputs > 1 else "none",
        feedback=architecture.feedback,
        cell_clamp=routing.cell_clamp,
    )


def layout_of(config: Config) -> Layout:
    return Layout(config.architecture.channels, config.architecture.joint_lstm, config.routing.merge)


def layer_rows(routing: Routing, layer: Layer, kind: StateKind, layout: Layout) -> tuple[Row, ...]:
    """Raises `Impossible` if a rule reads an LSTM that the architecture lacks."""
    names = getattr(routing, layer).names(kind, layout.width(layer))
    return tuple(compile_rule(name, Reader(layer, k, layout), routing.rules) for k, name in enumerate(names))


def wiring_of(config: Config) -> Wiring:
    layout = layout_of(config)
    hidden, cell = (
        tuple(row for layer in LAYERS for row in layer_rows(config.routing, layer, kind, layout))
        for kind in STATE_KINDS
    )
    return Wiring(frame_of(config), hidden, cell)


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
    if setting == "none" or outputs == 1:
        return (0.0,) * outputs
    return (0.3, 0.7) + (0.8,) * (outputs - 2)


def layer_parameters(config: Config, vocab_size: int, feature_size: int) -> int:
    """All but the few parameters of learned rules, which an export no longer has."""
    d, e, a = (getattr(config.architecture, size) for size in SIZES)
    return frame_of(config).parameters(d, e, a, vocab_size, feature_size)


def count_parameters(config: Config, vocab_size: int, feature_size: int) -> int:
    wiring = wiring_of(config)
    learned = sum(len(row) for row in wiring.hidden + wiring.cell if is_learned(row))
    return layer_parameters(config, vocab_size, feature_size) + learned


def fingerprint(config: Config) -> str:
    """A model's identity. Stored runs hold it: a key added later may enter only when not at its default."""
    wiring = wiring_of(config)
    sizes = {size: getattr(config.architecture, size) for size in SIZES}
    return _digest(wiring.frame._asdict() | sizes | {"hidden": wiring.hidden, "cell": wiring.cell})


def candidate_key(config: Config) -> str:
    """The identity of a model together with its training settings."""
    training = config.training.model_dump(exclude_defaults=True) | {"output_dropout": output_rates(config)}
    return _digest({"model": fingerprint(config), "training": training})


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:12]
