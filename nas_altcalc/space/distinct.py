"""The distinct models of a space: counting them, listing them, and finding one among them.

Once the architecture and the merge are set, each rule's choice fills rows of its own. The wirings are then
a product of small sets, so they can be counted exactly without being listed.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nas_altcalc.space.choices import Point
from nas_altcalc.space.rules import LAYERS, Impossible, Layer, Layout, Row, compile_rule
from nas_altcalc.space.settings import SIZES, Config
from nas_altcalc.space.space import Space
from nas_altcalc.space.wiring import (
    STATE_KINDS,
    Frame,
    StateKind,
    candidate_key,
    count_parameters,
    frame_of,
    layout_of,
    output_rates,
    wiring_of,
)

_FRAME_KEYS = (
    "architecture.channels",
    "architecture.joint_lstm",
    "architecture.feedback",
    "routing.merge",
    "routing.gates",
)
_SIZE_KEYS = tuple(f"architecture.{size}" for size in SIZES)
_OTHER_MODEL_KEYS = (*_SIZE_KEYS, "routing.cell_clamp")


class Count(NamedTuple):
    combinations: int | None  # None with a real-valued range
    models: int
    left_out: tuple[str, ...]  # why some combinations cannot exist
    parameters: tuple[int, int] | None = None  # the smallest and largest model, where the data's sizes are known


@dataclass(frozen=True)
class _Slot:
    """The rows that one routing key fills: each distinct filling, with the first choice that gives it."""

    layer: Layer
    kinds: tuple[StateKind, ...]
    fillings: dict[tuple[tuple[Row, ...], ...], Point]


class _Family(NamedTuple):
    """The wirings that differ only in their rules."""

    point: Point
    slots: list[_Slot]


class Distinct:
    def __init__(self, space: Space) -> None:
        self.space = space
        self._left_out: dict[str, None] = {}
        # A frame has two families where its merge is read by the rules alone, and otherwise one.
        self._families: dict[Frame, dict[Layout, _Family]] = defaultdict(dict)
        slots: dict[Layout, list[_Slot]] = {}
        for point in _product(self._values(_FRAME_KEYS)):
            config = space.config(point)
            layout = layout_of(config)
            if layout not in slots:
                slots[layout] = list(self._slots(layout))
            if self._can_train(point) and all(slot.fillings for slot in slots[layout]):
                self._families[frame_of(config)].setdefault(layout, _Family(point, slots[layout]))

    def count(self) -> Count:
        wirings = 0
        for families in self._families.values():
            wirings += sum(math.prod(len(slot.fillings) for slot in f.slots) for f in families.values())
            if len(families) == 2:
                pairs = zip(*(family.slots for family in families.values()), strict=True)
                wirings -= math.prod(len(a.fillings.keys() & b.fillings.keys()) for a, b in pairs)
        models = wirings * math.prod(map(len, self._values(_OTHER_MODEL_KEYS).values()))
        values = [choice.values for choice in self.space.choices.values()]
        combinations = None if None in values else math.prod(len(each) for each in values if each)
        return Count(combinations, models, tuple(self._left_out))

    def parameter_range(self, vocab_size: int, feature_size: int) -> tuple[int, int]:
        """The sizes of the smallest and the largest model."""
        sizes = self._values(_SIZE_KEYS)
        counts = [
            count_parameters(self.space.config(family.point | extreme), vocab_size, feature_size)
            for extreme in ({key: pick(values) for key, values in sizes.items()} for pick in (min, max))
            for families in self._families.values()
            for family in families.values()
        ]
        return min(counts), max(counts)

    def points(self) -> Iterator[Point]:
        """A point for every candidate; a real-valued range stays at its middle.

        Some points may be impossible or give the same candidate, which `candidate_key` tells.
        """
        rules = [key for key in self.space.choices if key.split(".")[1] in LAYERS]
        others = self._values([key for key in self.space.choices if key not in (*_FRAME_KEYS, *rules)])
        for rest in _product(others):
            for families in self._families.values():
                for family in families.values():
                    for parts in itertools.product(*(slot.fillings.values() for slot in family.slots)):
                        yield self._whole(family.point, rest, *parts)

    def locate(self, config: Config) -> Point | None:
        """The point that gives `config`, whose sizes and training settings must be the typical ones."""
        wiring = wiring_of(config)
        frame = wiring.frame._replace(cell_clamp=self.space.settings.routing.cell_clamp)
        for family in self._families.get(frame, {}).values():
            parts = [
                slot.fillings.get(tuple(wiring.rows(kind, slot.layer) for kind in slot.kinds)) for slot in family.slots
            ]
            if None in parts:
                continue
            for rest in _product(self._values(["routing.cell_clamp", "training.output_dropout"])):
                point = self._whole(family.point, rest, *filter(None, parts))
                try:
                    if candidate_key(self.space.config(point)) == candidate_key(config):
                        return point
                except Impossible:
                    continue
        return None

    def _whole(self, *parts: Point) -> Point:
        chosen = {key: value for part in parts for key, value in part.items()}
        return {key: chosen.get(key, c.typical) for key, c in self.space.choices.items()}

    def _values(self, keys: Sequence[str]) -> dict[str, Sequence[Any]]:
        choices = self.space.choices
        return {key: choices[key].values or [choices[key].typical] for key in keys if key in choices}

    def _slots(self, layout: Layout) -> Iterator[_Slot]:
        for layer in LAYERS:
            tied = f"routing.{layer}"
            apart = {f"{tied}.{kind}": (kind,) for kind in STATE_KINDS}
            for key, kinds in ({tied: STATE_KINDS} if tied in self.space.choices else apart).items():
                slot = _Slot(layer, kinds, {})
                for point in _product(self._values([key])):
                    rules = getattr(self.space.config(point).routing, layer)
                    try:
                        filling = tuple(compile_rule(getattr(rules, kind), layer, layout) for kind in kinds)
                    except Impossible as reason:
                        self._left_out[str(reason)] = None
                    else:
                        slot.fillings.setdefault(filling, point)
                yield slot

    def _can_train(self, point: Point) -> bool:
        possible = False
        for rates in _product(self._values(["training.output_dropout"])):
            try:
                output_rates(self.space.config(point | rates))
                possible = True
            except Impossible as reason:
                self._left_out[str(reason)] = None
        return possible


def _product(values: Mapping[str, Sequence[Any]]) -> Iterator[Point]:
    return (dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values()))
