"""Choosing a model's recipe on validation. Every model goes through the same steps, with the same budget."""

import heapq
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

from pydantic import ValidationError

from nas_altcalc.routing import Config, Impossible
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space import Choice, Point, Range
from nas_altcalc.verdict.models import Model, changed, values_at
from nas_altcalc.verdict.trainings import Trainings

_POINTS = 5  # along a range that is too fine to step through


class Tuned(NamedTuple):
    config: Config
    requests: list[Request]


def tune(model: Model, budget: int, trainings: Trainings) -> Tuned:
    """Trains the `budget` recipes that are nearest to the model's own, and takes the best.

    No recipe depends on another's score, so all train at once, and fill a stack. If there are too few, they get
    further seeds.
    """
    if not (model.ranges and budget):
        return Tuned(model.config, [])
    candidates: dict[Candidate, list[Request]] = {}
    for point in chain([{}, model.second_start], _nearest_first(model)):
        with suppress(Impossible, ValidationError):
            candidates.setdefault(Candidate.of(changed(model.config, point)), [])
        if len(candidates) == budget:
            break
    for candidate, requests in islice(cycle(candidates.items()), budget):
        requests.append(trainings.fresh(candidate.config, "sweep", len(requests)))
    best = max(candidates, key=lambda candidate: trainings.merit(candidates[candidate]))
    return Tuned(best.config, [request for requests in candidates.values() for request in requests])


def steps_of(choice: Choice) -> tuple[Any, ...]:
    """The values of a choice that tuning moves between."""
    if not isinstance(choice, Range) or (choice.step is not None and choice.steps < 2 * _POINTS):
        return tuple(choice.values or ())
    shares = [index / (_POINTS - 1) for index in range(_POINTS)]
    low, high = choice.low, choice.high
    values = (low * (high / low) ** share if choice.log else low + (high - low) * share for share in shares)
    return tuple(dict.fromkeys(choice.nearest(float(f"{value:.3g}")) for value in values))


def _nearest_first(model: Model) -> Iterator[Point]:
    """The grid of the model's ranges. Every key moves a step before any moves the other way, or two move together."""
    keys = sorted(model.ranges, key=lambda key: (*model.order, key).index(key))
    axes = [_by_steps_from(value, model.ranges[key]) for key, value in values_at(model.config, keys).items()]

    def rank(indices: tuple[int, ...]) -> tuple[int, int, tuple[int, ...]]:
        distance = sum(axis[index][0] ** 2 for axis, index in zip(axes, indices, strict=True))
        return distance, sum(indices), indices[::-1]

    start = (0,) * len(keys)
    frontier, seen = [(rank(start), start)], {start}
    while frontier:
        _, indices = heapq.heappop(frontier)
        yield {key: axis[index][1] for key, axis, index in zip(keys, axes, indices, strict=True)}
        for moved, axis in enumerate(axes):
            further = (*indices[:moved], indices[moved] + 1, *indices[moved + 1 :])
            if further[moved] < len(axis) and further not in seen:
                seen.add(further)
                heapq.heappush(frontier, (rank(further), further))


def _by_steps_from(start: Any, values: tuple[Any, ...]) -> list[tuple[int, Any]]:
    """`start` and the other values, each with its number of steps. Words are all one step apart."""
    if not all(type(value) in (int, float) for value in (start, *values)):
        return [(0, start), *((1, value) for value in values if value != start)]
    others = [value for value in values if not math.isclose(value, start)]
    line = sorted([start, *others])
    steps = [(abs(line.index(value) - line.index(start)), value) for value in [start, *others]]
    return sorted(steps, key=lambda pair: pair[0])
