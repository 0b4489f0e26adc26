"""The wiring: a decoder in canonical form. The model, its equations and its identity derive from it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from nas_altcalc.space.rules import LAYERS, Impossible, Layer, Layout, Merge, Row, State, compile_rule
from nas_altcalc.space.settings import SIZES, Config, OutputRates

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
        return round(float(np.abs(np.linalg.eigvals(self._cell_bound[:, :-1])).max()), 6)

    def can_reach_clamp(self, steps: int) -> bool:
        """Whether any entering cell could pass the clamp within `steps` steps."""
        if self.frame.cell_clamp is None:
            return False
        largest = np.zeros(len(self.cell))
        for _ in range(steps):
            largest = self._cell_bound @ np.append(largest, 1)
            if largest.max() - 1 > self.frame.cell_clamp:
                return True
        return False

    @cached_property
    def _cell_bound(self) -> np.ndarray:
        """Row i bounds LSTM i's new cell by the previous cells and, in the last column, by what steps add."""
        lstms = self.frame.lstms
        *previous, added = np.eye(len(lstms) + 1)
        bound = np.zeros((len(lstms), len(lstms) + 1))

        def read(state: State) -> np.ndarray:
            return (bound if state.current else previous)[lstms.index((state.layer, state.channel))]

        for index, (lstm, row) in enumerate(zip(lstms, self.cell, strict=True)):
            gate = max(self.frame.gate_terms(*lstm), 1) if self.frame.gates == "cascaded" else 1
            bound[index] = added + gate * sum(abs(float(weight)) * read(state) for state, weight in row)
        return bound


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


def wiring_of(config: Config) -> Wiring:
    """Raises `Impossible` if a rule reads an LSTM that the architecture lacks."""
    layout = layout_of(config)

    def matrix(kind: StateKind) -> tuple[Row, ...]:
        rules = {layer: getattr(getattr(config.routing, layer), kind) for layer in LAYERS}
        return tuple(row for layer, rule in rules.items() for row in compile_rule(rule, layer, layout))

    return Wiring(frame_of(config), matrix("hidden"), matrix("cell"))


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


def count_parameters(config: Config, vocab_size: int, feature_size: int) -> int:
    frame = frame_of(config)
    d, e, a = (getattr(config.architecture, size) for size in SIZES)

    def linear(inputs: int, outputs: int) -> int:
        return (inputs + 1) * outputs

    def lstm(inputs: int) -> int:
        return linear(inputs, 4 * d) + linear(d, 4 * d)

    upper_lstms = frame.channels + frame.joint
    return (
        2 * linear(feature_size, d)
        + 2 * linear(d, a)
        + linear(a, 1)
        + vocab_size * e
        + frame.channels * lstm(frame.feedback * d + d + e)
        + upper_lstms * lstm(2 * d)
        + upper_lstms * linear(d, d) * (frame.gates != "none")
        + linear(d, vocab_size)
    )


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
