"""The distinct models of a space: counting them, listing them, and finding one among them.

Once the architecture and the merge are set, each rule's choice fills rows of its own. The wirings are then
a product of small sets, so they can be counted exactly without being listed.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nas_altcalc.display import Displayed
from nas_altcalc.messages import InputError, pluralise
from nas_altcalc.routing.config import SIZES, Config, Routing, Training
from nas_altcalc.routing.parts import Parts
from nas_altcalc.routing.rules import LAYERS, Impossible, Layer, Layout, Row, reads_merge
from nas_altcalc.routing.wiring import (
    NOTHING_TO_POINT_WITH,
    STATE_KINDS,
    UNEVEN_HEADS,
    StateKind,
    Structure,
    candidate_key,
    layer_parameters,
    layer_rows,
    layout_of,
    output_rates,
    structure_of,
    wiring_of,
)
from nas_altcalc.space.choices import Point
from nas_altcalc.space.recipes import is_recipe

if TYPE_CHECKING:
    from nas_altcalc.space.space import Space

TOO_FAST = "cells can grow faster than `search.constraints.max_cell_growth` allows"
TOO_LARGE = "the model is larger than `search.constraints.max_parameters` allows"
_STRUCTURE_KEYS = (
    "architecture.channels",
    "architecture.joint_lstm",
    "architecture.feedback",
    "architecture.cell",
    "architecture.residual",
    "routing.merge",
    "routing.gates",
    *(f"architecture.{part}" for part in Parts._fields),
)
_SIZE_KEYS = tuple(f"architecture.{size}" for size in SIZES)
_MAX_STRUCTURES = 100_000
# Constraints are checked model by model. Past these amounts of work the count ignores them, and says so.
_MAX_CELL_ROWS = 100_000
_MAX_SIZES = 20_000_000
_MAX_MODULE_SIZES = 5_000  # a registered cell or merge must be built for its parameters to be counted


@dataclass(frozen=True)
class Count(Displayed):
    combinations: int | None  # None with a real-valued range
    models: int
    exact: bool  # False if `models` is an upper bound
    left_out: tuple[str, ...]  # why some combinations cannot exist
    parameters: tuple[int, int] | None = None  # the smallest and largest model, where the data's sizes are known

    @property
    def in_brief(self) -> str:
        points = "a real-valued range" if self.combinations is None else pluralise(self.combinations, "combination")
        return f"{points}, {'' if self.exact else 'at most '}{pluralise(self.models, 'distinct model')}"

    def remarks(self) -> Iterator[str]:
        if not self.exact:
            yield "That is an upper bound: the constraints need --vocab-size and --feature-size, or there are too many."
        if self.parameters:
            yield "Before any constraint, they have from {:,} to {:,} parameters.".format(*self.parameters)
        yield from (f"Some combinations are left out: {reason}." for reason in self.left_out)

    def blocks(self) -> list[str]:
        return [f"The space is valid: {self.in_brief}.", *self.remarks()]


@dataclass(frozen=True)
class _Slot:
    """The rows that one routing key fills: each distinct filling, with the first choice that gives it."""

    layer: Layer
    kinds: tuple[StateKind, ...]
    fillings: dict[tuple[tuple[Row, ...], ...], Point]

    def shared_with(self, other: "_Slot") -> "_Slot":
        return replace(self, fillings={rows: point for rows, point in self.fillings.items() if rows in other.fillings})

    def where(self, *, merging: bool) -> "_Slot":
        """Keep only the fillings that read a merge that is not linear, or only the others."""
        kept = {rows: point for rows, point in self.fillings.items() if any(map(reads_merge, rows)) == merging}
        return replace(self, fillings=kept)


class _Family(NamedTuple):
    """The wirings that differ only in their rules."""

    point: Point
    slots: list[_Slot]

    @property
    def first(self) -> Point:
        return reduce(or_, [next(iter(slot.fillings.values())) for slot in self.slots], self.point)


class Distinct:
    """The distinct models of a space. Reach it as `space.distinct`, which does the work once."""

    def __init__(self, space: "Space") -> None:
        self.space = space
        self._count: Count | None = None
        self._left_out: dict[str, None] = {}
        self._known_routings: dict[str, list[tuple[Point, Routing]]] = {}
        # A structure has several families where its merge is read by the rules alone, and otherwise one.
        self._families: dict[Structure, dict[Hashable, _Family]] = defaultdict(dict)
        slots: dict[Layout, list[_Slot]] = {}
        structures = self._combination_count(_STRUCTURE_KEYS)
        if structures > _MAX_STRUCTURES:
            raise InputError(
                f"the choices of architecture, merge and gates make {structures:,} combinations beside the sizes, "
                f"over the limit of {_MAX_STRUCTURES:,}. Search fewer of them at once."
            )
        typical = space.written({})
        for point in combinations(self._values(_STRUCTURE_KEYS)):
            config = with_checked_values(typical, point)
            layout = layout_of(config)
            if layout not in slots:
                slots[layout] = list(self._slots(layout))
            if self._can_train(config) and all(slot.fillings for slot in slots[layout]):
                for structure, key, family_slots in _split_by_structure(config, layout, slots[layout]):
                    if all(slot.fillings for slot in family_slots):
                        self._families[structure].setdefault(key, _Family(point, family_slots))

    def on_data(self, space: "Space") -> Self:
        """Return a copy for the space with its data's sizes, which change the count only under `max_parameters`."""
        other = copy(self)
        other.space, other._left_out = space, {reason: None for reason in self._left_out if reason != TOO_LARGE}
        if space.search.constraints.max_parameters:
            other._count = None
        return other

    def count(self) -> Count:
        """Count the models. Raise `InputError` if there is none."""
        self._count = self._count or self._count_models()
        return self._count

    def _count_models(self) -> Count:
        structures = [
            (structure, [family.slots for family in families.values()], self._count_sizes(structure))
            for structure, families in self._families.items()
        ]
        work = sum(
            len(structure.lstms) * math.prod(len(slot.fillings) for slot in slots if structure.kinds[-1] in slot.kinds)
            for structure, families, _ in structures
            for slots in families
        )
        limits = self.space.search.constraints
        growth = limits.max_cell_growth if work <= _MAX_CELL_ROWS else None
        models = 0
        for structure, families, sizes in structures:
            for size in range(1, len(families) + 1):  # families may overlap: inclusion and exclusion
                for group in itertools.combinations(families, size):
                    shared = [reduce(_Slot.shared_with, slots) for slots in zip(*group, strict=True)]
                    models += (-1) ** (size + 1) * self._count_wirings(structure, shared, growth) * sizes
        models *= self._combination_count(["routing.cell_clamp", "architecture.readout"])
        if not models:
            raise InputError(f"no model can be built: {'; '.join(self._left_out)}.")
        is_continuous = any(choice.values is None for choice in self.space.choices.values())
        exact = growth == limits.max_cell_growth and (not limits.max_parameters or self._can_count_parameters)
        written = [key for key in self.space.choices if key not in self.space.search.tune]
        return Count(None if is_continuous else self._combination_count(written), models, exact, tuple(self._left_out))

    def most_candidates(self) -> float:
        """Return an upper bound on the candidates, which is infinite with a real-valued range."""
        count = self.count()
        training = [key for key in self.space.choices if key.startswith("training.") or is_recipe(key)]
        return math.inf if count.combinations is None else count.models * self._combination_count(training)

    def parameter_range(self) -> tuple[int, int]:
        """Return the parameters of the smallest and the largest model, constraints aside."""
        space, sizes, counts = self.space, self._values(_SIZE_KEYS), []
        assert space.data_sizes
        for pick in (min, max):
            extreme = {key: pick(values) for key, values in sizes.items()}
            for family in self._all_families():
                config = space.matched(space.written(family.first | extreme))
                counts.append(layer_parameters(config, space.data_sizes))
        return min(counts), max(counts)

    def points(self) -> Iterator[Point]:
        """Yield a point for every candidate; a real-valued range stays at its middle.

        Some points may be impossible or give the same candidate, which `candidate_key` tells.
        """
        rules = [key for key in self.space.choices if key.split(".")[1] in LAYERS]
        others = self._values([key for key in self.space.choices if key not in (*_STRUCTURE_KEYS, *rules)])
        for rest in combinations(others):
            for family in self._all_families():
                for parts in itertools.product(*(slot.fillings.values() for slot in family.slots)):
                    yield self._full_point(family.point, rest, *parts)

    def locate(self, config: Config) -> Point | None:
        """Return a point that gives `config`, however that is spelt, or None if it lies outside the space."""
        wiring, key = wiring_of(config), candidate_key(config)
        values = self.space.values_of(config)
        allowed = {name: value for name, value in values.items() if value in self.space.choices[name]}
        structure = wiring.structure._replace(cell_clamp=self.space.settings.routing.cell_clamp)
        for family in self._families.get(structure, {}).values():
            parts = [
                slot.fillings.get(tuple(wiring.rows(kind, slot.layer) for kind in slot.kinds)) for slot in family.slots
            ]
            if None in parts:
                continue
            for rest in combinations(self._values(["routing.cell_clamp", "training.output_dropout"])):
                point = self._full_point(allowed, family.point, rest, *filter(None, parts))
                with suppress(Impossible):
                    if candidate_key(self.space.config(point)) == key:
                        return point
        return None

    def _all_families(self) -> list[_Family]:
        return [family for families in self._families.values() for family in families.values()]

    def _count_wirings(self, structure: Structure, slots: list[_Slot], max_growth: float | None) -> int:
        if max_growth is None:
            return math.prod(len(slot.fillings) for slot in slots)
        memory = structure.kinds[-1]
        # The slots stand in the order of the matrix's rows.
        memory_slots = [slot for slot in slots if memory in slot.kinds]
        cells = [[rows[slot.kinds.index(memory)] for rows in slot.fillings] for slot in memory_slots]
        allowed = [structure.cell_bound(sum(rows, ())).factor() <= max_growth for rows in itertools.product(*cells)]
        if not all(allowed):
            self._left_out[TOO_FAST] = None
        return sum(allowed) * math.prod(len(slot.fillings) for slot in slots if memory not in slot.kinds)

    @property
    def _can_count_parameters(self) -> bool:
        return bool(self.space.data_sizes) and self._has_few_sizes

    @cached_property
    def _has_few_sizes(self) -> bool:
        modules = {
            (structure.cell, structure.merge, structure.channels)
            for structure in self._families
            if structure.has_modules
        }
        return (
            self._combination_count(_SIZE_KEYS) * len(self._families) <= _MAX_SIZES
            and self._combination_count(_SIZE_KEYS[:2]) * len(modules) <= _MAX_MODULE_SIZES
        )

    def _count_sizes(self, structure: Structure) -> int:
        fixed, chosen = self.space.settings.architecture, self._values(_SIZE_KEYS)
        d, e, a = (np.asarray(chosen.get(f"architecture.{size}", [getattr(fixed, size)])) for size in SIZES)
        heads = structure.parts.size_step
        if not self.space.search.match_parameters and (d % heads).any():
            self._left_out[UNEVEN_HEADS] = None
            d = d[d % heads == 0]
        if not structure.parts.reads_attention_size:
            a = a[:1]
        limit = self.space.search.constraints.max_parameters
        if not (limit and self._can_count_parameters and self.space.data_sizes):
            return len(d) * len(e) * len(a)
        d, e, a = np.ix_(d, e, a)
        allowed = structure.parameters(d, e, a, self.space.data_sizes) <= limit
        if not allowed.all():
            self._left_out[TOO_LARGE] = None
        return int(allowed.sum())

    def _combination_count(self, keys: Sequence[str]) -> int:
        return math.prod(map(len, self._values(keys).values()))

    def _full_point(self, *parts: Point) -> Point:
        chosen = {key: value for part in parts for key, value in part.items()}
        return {key: chosen.get(key, choice.typical) for key, choice in self.space.choices.items()}

    def _values(self, keys: Sequence[str]) -> dict[str, Sequence[Any]]:
        choices = self.space.choices
        return {key: choices[key].values or [choices[key].typical] for key in keys if key in choices}

    def _slots(self, layout: Layout) -> Iterator[_Slot]:
        for layer in LAYERS:
            tied = f"routing.{layer}"
            apart = {f"{tied}.{kind}": (kind,) for kind in STATE_KINDS}
            for key, kinds in ({tied: STATE_KINDS} if tied in self.space.choices else apart).items():
                slot = _Slot(layer, kinds, {})
                for point, routing in self._routings(key):
                    try:
                        filling = tuple(layer_rows(routing, layer, kind, layout) for kind in kinds)
                    except Impossible as reason:
                        self._left_out[str(reason)] = None
                    else:
                        slot.fillings.setdefault(filling, point)
                yield slot

    def _routings(self, key: str) -> list[tuple[Point, Routing]]:
        if key not in self._known_routings:
            points = combinations(self._values([key]))
            self._known_routings[key] = [(point, self.space.written(point).routing) for point in points]
        return self._known_routings[key]

    def _can_train(self, config: Config) -> bool:
        if config.architecture.head == "grounded" and not config.architecture.routed:
            self._left_out[NOTHING_TO_POINT_WITH] = None
            return False
        possible = False
        for training in self._dropouts:
            try:
                output_rates(config.model_copy(update={"training": training}))
                possible = True
            except Impossible as reason:
                self._left_out[str(reason)] = None
        return possible

    @cached_property
    def _dropouts(self) -> list[Training]:
        return [self.space.written(point).training for point in combinations(self._values(["training.output_dropout"]))]


def _split_by_structure(
    config: Config, layout: Layout, slots: list[_Slot]
) -> Iterator[tuple[Structure, Hashable, list[_Slot]]]:
    """Where only rules can read a merge that is not linear, a model has that merge only if one of its rules does."""
    structure = structure_of(config)
    if layout.linear or config.architecture.merges:
        yield structure, layout, slots
        return
    unmerged = [slot.where(merging=False) for slot in slots]
    yield structure._replace(merge="sum"), None, unmerged
    for first, slot in enumerate(slots):  # the first slot that reads the merge
        family_slots = [*unmerged[:first], slot.where(merging=True), *slots[first + 1 :]]
        yield structure._replace(merge=layout.merge), first, family_slots


def with_checked_values(config: Config, point: Point) -> Config:
    """Set plain values without validating them again, which would be most of the cost of counting."""
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in point.items():
        section, name = key.split(".")
        sections[section][name] = value
    return config.model_copy(
        update={section: getattr(config, section).model_copy(update=values) for section, values in sections.items()}
    )


def combinations(values: Mapping[str, Sequence[Any]]) -> Iterator[Point]:
    return (dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values()))
