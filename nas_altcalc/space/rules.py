"""Routing rules. A rule is a weighted sum of states, and compiles to one matrix row for each LSTM."""

from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple

Layer = Literal["attention", "language", "joint"]
Merge = Literal["sum", "mean"]
LAYERS: tuple[Layer, ...] = ("attention", "language", "joint")  # in the order in which a step runs them


class Impossible(ValueError):
    """These settings cannot exist together. A space leaves such a combination out."""


class State(NamedTuple):
    """The hidden or cell state of one LSTM: a column of a routing matrix."""

    layer: Layer
    channel: int  # from 0; the joint LSTM is channel 0 of its layer
    current: bool  # from this step rather than the previous one


Row = tuple[tuple[State, Fraction], ...]  # the non-zero coefficients, sorted by column


class Layout(NamedTuple):
    """What a rule needs to know about the architecture."""

    channels: int
    joint: bool
    merge: Merge

    def width(self, layer: Layer) -> int:
        return int(self.joint) if layer == "joint" else self.channels

    def merged(self, layer: Layer, current: bool) -> dict[State, Fraction]:
        weight = Fraction(1, self.width(layer) if self.merge == "mean" else 1)
        return {State(layer, channel, current): weight for channel in range(self.width(layer))}


class Reader(NamedTuple):
    """The LSTM whose start state is being worked out."""

    layer: Layer
    channel: int
    layout: Layout

    def previous(self, channel: int) -> dict[State, Fraction]:
        return {State(self.layer, channel % self.layout.width(self.layer), False): Fraction(1)}

    def own(self, layer: Layer, current: bool) -> dict[State, Fraction]:
        """This channel's LSTM in `layer`. The joint LSTM belongs to all channels, so it reads their merge."""
        if self.layer == "joint":
            return self.layout.merged(layer, current)
        return {State(layer, self.channel, current): Fraction(1)}


SOURCES: dict[str, Callable[[Reader], dict[State, Fraction]]] = {
    "self": lambda lstm: lstm.previous(lstm.channel),
    "neighbour": lambda lstm: lstm.previous(lstm.channel - 1),
    "layer": lambda lstm: lstm.layout.merged(lstm.layer, current=False),
    "joint": lambda _: {State("joint", 0, False): Fraction(1)},
    "attention": lambda lstm: lstm.own("attention", current=True),
    "language": lambda lstm: lstm.own("language", current=True),
}


class Rule(NamedTuple):
    terms: tuple[tuple[str, Fraction], ...]  # each source with its weight
    layers: tuple[Layer, ...]  # those that take the rule


def _reads(source: str, *layers: Layer) -> Rule:
    return Rule(((source, Fraction(1)),), layers)


RULES: dict[str, Rule] = {
    "per_channel": _reads("self", *LAYERS),
    "merged": _reads("layer", "attention", "language"),
    "circular": _reads("joint", "attention", "language"),
    "ring": _reads("neighbour", "attention", "language"),
    "from_attention": _reads("attention", "language"),
    "from_language": _reads("language", "joint"),
}


def compile_rule(name: str, layer: Layer, layout: Layout) -> tuple[Row, ...]:
    """One row for each LSTM of `layer`."""
    return tuple(_row(name, Reader(layer, channel, layout)) for channel in range(layout.width(layer)))


def _row(name: str, lstm: Reader) -> Row:
    coefficients: dict[State, Fraction] = defaultdict(Fraction)
    for source, weight in RULES[name].terms:
        for state, share in SOURCES[source](lstm).items():
            coefficients[state] += weight * share
    row = tuple(sorted((state, weight) for state, weight in coefficients.items() if weight))
    if not lstm.layout.joint and any(state.layer == "joint" for state, _ in row):
        raise Impossible(f"`{name}` reads the joint LSTM, so it needs `architecture.joint_lstm: true`")
    return row
