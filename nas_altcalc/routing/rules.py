"""Routing rules: the states that they can read, how they are parsed, and how they compile.

A rule is a weighted sum of sources, such as `0.5 * self + 0.5 * joint`. It compiles to one matrix row for each LSTM.
"""

import ast
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from nas_altcalc.messages import did_you_mean

Layer = Literal["attention", "language", "joint"]
LAYERS: tuple[Layer, ...] = ("attention", "language", "joint")  # in the order in which a step runs them

MERGED = -1  # in place of a channel: the result of a merge that is no weighted sum, and so needs a column of its own

LEARNED = "learned"  # the rule whose weights are trained
MAX_RULE_LENGTH = 2000
MAX_WEIGHT = 1000
_FORM = "Write a weighted sum of sources, such as `0.5 * self + 0.5 * joint`."
_NUMBER = ""  # the key of a sum's constant term
_NUMBERED = re.compile(r"(previous_)?(attention|language)_([1-9][0-9]?)")


class State(NamedTuple):
    """The hidden or cell state of one LSTM: a column of a routing matrix."""

    layer: Layer
    channel: int  # from 0; the joint LSTM is channel 0 of its layer
    current: bool  # from this step rather than the previous one

    @property
    def source(self) -> str:
        """The name by which a rule reads exactly this state."""
        if self.layer == "joint":
            return "joint"
        return f"{'' if self.current else 'previous_'}{self.layer}_{self.channel + 1}"


Terms = dict[str, Fraction]  # weights by the name of a source
Sum = dict[State, Fraction]
# The non-zero coefficients, sorted by column. In a learned row, training decides them all, and each is None.
Row = tuple[tuple[State, Fraction | None], ...]


class Layout(NamedTuple):
    """What a rule needs to know about the architecture."""

    channels: int
    joint: bool
    merge: str
    single: bool = False  # whether the attention layer is the only one
    one_state: bool = False  # whether the cell has a hidden state only

    @property
    def linear(self) -> bool:
        """Whether the merge is a weighted sum, as that of one channel always is."""
        return self.merge in ("sum", "mean") or self.channels == 1

    def width(self, layer: Layer) -> int:
        if layer == "joint":
            return int(self.joint)
        return 0 if self.single and layer == "language" else self.channels

    def states(self, layer: Layer, current: bool) -> list[State]:
        return [State(layer, channel, current) for channel in range(self.width(layer))]

    def merged(self, layer: Layer, current: bool) -> Sum:
        if not self.linear and self.width(layer) > 1:
            return {State(layer, MERGED, current): Fraction(1)}
        weight = Fraction(1, self.width(layer) if self.merge == "mean" else 1)
        return dict.fromkeys(self.states(layer, current), weight)

    def readable(self, layer: Layer) -> list[State]:
        """Return every previous state, and this step's states of the layers that run before `layer`."""
        previous = [state for name in LAYERS for state in self.states(name, current=False)]
        return previous + [state for name in LAYERS[: LAYERS.index(layer)] for state in self.states(name, current=True)]

    def columns(self, layer: Layer) -> list[State]:
        """Return the columns of a layer's routing matrix: the readable states, then any non-linear merges of them."""
        readable = self.readable(layer)
        merges = [state._replace(channel=MERGED) for state in readable if state.channel == 1 and not self.linear]
        return readable + merges


class Reader(NamedTuple):
    """The LSTM whose start state is being worked out."""

    layer: Layer
    channel: int
    layout: Layout

    def previous(self, channel: int) -> Sum:
        return {State(self.layer, channel % self.layout.width(self.layer), False): Fraction(1)}

    def in_layer(self, layer: Layer, current: bool) -> Sum:
        """Return this channel's state in `layer`. The joint LSTM belongs to all channels, so it reads their merge."""
        if self.layer == "joint":
            return self.layout.merged(layer, current)
        return {State(layer, self.channel, current): Fraction(1)}


SOURCES: dict[str, Callable[[Reader], Sum]] = {
    "self": lambda lstm: lstm.previous(lstm.channel),
    "neighbour": lambda lstm: lstm.previous(lstm.channel - 1),
    "layer": lambda lstm: lstm.layout.merged(lstm.layer, current=False),
    "joint": lambda _: {State("joint", 0, False): Fraction(1)},
    "attention": lambda lstm: lstm.in_layer("attention", current=True),
    "language": lambda lstm: lstm.in_layer("language", current=True),
    "previous_attention": lambda lstm: lstm.in_layer("attention", current=False),
    "previous_language": lambda lstm: lstm.in_layer("language", current=False),
}


def is_source(name: str) -> bool:
    return name in SOURCES or bool(_NUMBERED.fullmatch(name))


def read_source(name: str, lstm: Reader) -> Sum:
    numbered = _NUMBERED.fullmatch(name)
    if numbered:
        layer: Layer = "attention" if numbered[2] == "attention" else "language"
        return {State(layer, int(numbered[3]) - 1, current=not numbered[1]): Fraction(1)}
    return SOURCES[name](lstm)


@lru_cache(maxsize=1024)
def parse_rule(text: str) -> tuple[tuple[str, Fraction], ...]:
    """Return each source with its exact weight, or raise ValueError. Python parses the rule but never runs it."""
    if len(text) > MAX_RULE_LENGTH:
        raise ValueError(f"the rule is over the limit of {MAX_RULE_LENGTH:,} characters.")
    # The parser would take `#` for a comment, and raises another error at a null byte.
    code = " ".join(text.lower().split()).replace("#", "?").replace("\0", "?")
    try:
        with warnings.catch_warnings(action="ignore"):
            terms = _terms(ast.parse(code, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"`{text}` cannot be read. {_FORM}") from None
    if terms.pop(_NUMBER, 0):
        raise ValueError(f"`{text}` has a number that weighs no source. {_FORM}")
    if any(abs(weight) > MAX_WEIGHT for weight in terms.values()):
        raise ValueError(f"`{text}` has a weight over the limit of {MAX_WEIGHT:,}.")
    return tuple(terms.items())


def _terms(node: ast.expr) -> Terms:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool) and abs(number) != math.inf:
            return {_NUMBER: Fraction(repr(number))}
        case ast.Name(name):
            name = name.replace("neighbor", "neighbour")
            if not is_source(name):
                raise ValueError(f"`{name}` is not a source. {did_you_mean(name, SOURCES)}")
            return {name: Fraction(1)}
        case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
            return _scaled(_terms(operand), Fraction(-1 if isinstance(sign, ast.USub) else 1))
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            a, b = _terms(left), _scaled(_terms(right), Fraction(-1 if isinstance(sign, ast.Sub) else 1))
            return {name: a.get(name, Fraction(0)) + b.get(name, Fraction(0)) for name in a | b}
        case ast.BinOp(left, ast.Mult(), right):
            a, b = _terms(left), _terms(right)
            for factor, other in ((a, b), (b, a)):
                if factor.keys() == {_NUMBER}:
                    return _scaled(other, factor[_NUMBER])
        case ast.BinOp(left, ast.Div(), right):
            divisor = _terms(right)
            if divisor.keys() == {_NUMBER} and divisor[_NUMBER]:
                return _scaled(_terms(left), 1 / divisor[_NUMBER])
    raise ValueError(f"`{ast.unparse(node)}` has no place in a rule. {_FORM}")


def _scaled(terms: Terms, factor: Fraction) -> Terms:
    scaled = {name: weight * factor for name, weight in terms.items()}
    if any(max(abs(weight.numerator), weight.denominator) > 10**100 for weight in scaled.values()):
        raise ValueError("a weight has over 100 digits. Round it.")
    return scaled


class Impossible(ValueError):
    """These settings cannot exist together, or break a constraint. A space leaves such a combination out."""


class BuiltIn(NamedTuple):
    expression: str
    layers: tuple[Layer, ...]  # those that take the rule


RULES: dict[str, BuiltIn] = {
    "per_channel": BuiltIn("self", LAYERS),
    "merged": BuiltIn("layer", ("attention", "language")),
    "circular": BuiltIn("joint", ("attention", "language")),
    "ring": BuiltIn("neighbour", ("attention", "language")),
    "from_attention": BuiltIn("attention", ("language",)),
    "from_language": BuiltIn("language", ("joint",)),
}


def is_learned(row: Row) -> bool:
    return bool(row) and row[0][1] is None


def reads_merge(rows: Iterable[Row]) -> bool:
    """Return whether any of the rows reads a merge that is not linear."""
    return any(state.channel == MERGED for row in rows for state, _ in row)


def check_rule(name: str, layer: Layer, custom_rules: Mapping[str, str]) -> None:
    """Raise ValueError if `layer` can never take the rule, whatever the architecture."""
    built_in = [known for known, rule in RULES.items() if layer in rule.layers]
    allowed = [*built_in, LEARNED, *custom_rules]
    if name in RULES and name not in allowed:
        raise ValueError(f"the {layer} layer does not take `{name}`. Choose from: {', '.join(allowed)}.")
    if name not in allowed:
        raise ValueError(f"`{name}` is not a rule. {did_you_mean(name, allowed)}")
    if name not in custom_rules:
        return
    for source, _ in parse_rule(custom_rules[name]):
        for state in read_source(source, Reader(layer, 0, Layout(1, True, "sum"))):
            if state.current and LAYERS.index(state.layer) >= LAYERS.index(layer):
                raise ValueError(
                    f"`{name}` reads `{source}`, a state of this step that does not exist yet when the {layer} "
                    f"layer starts. Read `previous_{source}` instead."
                )


def compile_rule(name: str, lstm: Reader, custom_rules: Mapping[str, str]) -> Row:
    if name == LEARNED:
        return tuple((state, None) for state in sorted(lstm.layout.readable(lstm.layer)))
    row = _row(RULES[name].expression if name in RULES else custom_rules[name], lstm)
    for state, _ in row:
        if state.channel >= lstm.layout.width(state.layer):
            if lstm.layout.single and state.layer != "attention":
                raise Impossible(f"`{name}` reads the {state.layer} layer, which `decoder: single` does not have")
            if state.layer == "joint":
                raise Impossible(f"`{name}` reads the joint LSTM, so it needs `architecture.joint_lstm: true`")
            raise Impossible(f"`{name}` reads channel {state.channel + 1}, so it needs that many channels")
    return row


class _HashedRow(tuple):
    """Caches its hash, since counting a space's models hashes each row many times, and fractions hash slowly."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


@lru_cache(maxsize=2**16)
def _row(expression: str, lstm: Reader) -> Row:
    coefficients: Sum = defaultdict(Fraction)
    for source, weight in parse_rule(expression):
        for state, share in read_source(source, lstm).items():
            coefficients[state] += weight * share
    return _HashedRow(sorted((state, weight) for state, weight in coefficients.items() if weight))
