"""Routing rules. A rule is a weighted sum of states, and compiles to one matrix row for each LSTM."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

from nas_altcalc.messages import suggest
from nas_altcalc.routing.expressions import parse_rule
from nas_altcalc.routing.sources import LAYERS, MERGED, Layer, Layout, Reader, State, Sum, read_source

LEARNED = "learned"

# The non-zero coefficients, sorted by column. In a learned row, training decides them all, and each is None.
Row = tuple[tuple[State, Fraction | None], ...]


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
    """Whether any of them reads a merge that is not linear."""
    return any(state.channel == MERGED for row in rows for state, _ in row)


def check_rule(name: str, layer: Layer, own_rules: Mapping[str, str]) -> None:
    """Raises ValueError if `layer` can never take the rule, whatever the architecture."""
    taken = [*(name for name, rule in RULES.items() if layer in rule.layers), LEARNED, *own_rules]
    if name in RULES and name not in taken:
        raise ValueError(f"the {layer} layer does not take `{name}`. Choose from: {', '.join(taken)}.")
    if name not in taken:
        raise ValueError(f"`{name}` is not a rule. {suggest(name, taken)}")
    for source, _ in parse_rule(own_rules[name]) if name in own_rules else ():
        for state in read_source(source, Reader(layer, 0, Layout(1, True, "sum"))):
            if state.current and LAYERS.index(state.layer) >= LAYERS.index(layer):
                raise ValueError(
                    f"`{name}` reads `{source}`, a state of this step that does not exist yet when the {layer} "
                    f"layer starts. Read `previous_{source}` instead."
                )


def compile_rule(name: str, lstm: Reader, own_rules: Mapping[str, str]) -> Row:
    if name == LEARNED:
        return tuple((state, None) for state in sorted(lstm.layout.readable(lstm.layer)))
    row = _row(RULES[name].expression if name in RULES else own_rules[name], lstm)
    for state, _ in row:
        if state.channel >= lstm.layout.width(state.layer):
            if lstm.layout.single and state.layer != "attention":
                raise Impossible(f"`{name}` reads the {state.layer} layer, which `decoder: single` does not have")
            if state.layer == "joint":
                raise Impossible(f"`{name}` reads the joint LSTM, so it needs `architecture.joint_lstm: true`")
            raise Impossible(f"`{name}` reads channel {state.channel + 1}, so it needs that many channels")
    return row


class _HashedRow(tuple):
    """Counting hashes each row many times, and fractions are slow to hash."""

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
