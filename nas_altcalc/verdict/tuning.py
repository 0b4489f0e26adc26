"""Choosing a model's recipe on validation. Every model goes through the same steps, with the same budget."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from nas_altcalc.routing import Config, Impossible
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space import Choice, Point, Range
from nas_altcalc.verdict.models import Model, changed, values_at
from nas_altcalc.verdict.surface import Surface
from nas_altcalc.verdict.trainings import Trainings

_POINTS = 5  # along a range that is too fine to step through
_MOST_RECIPES = 200  # the nearest to the start. A larger budget goes into further seeds.
_SPREAD = 1.5  # steps from the start, beyond which a recipe is less and less worth trying


class Tuned(NamedTuple):
    config: Config
    requests: Sequence[Request] = ()
    surface: Surface | None = None  # None if no training of it has a score

    def luck(self, retrained: Sequence[Request], trainings: Trainings) -> float:
        """The variance that the choice of a recipe adds to the model's score. `retrained` have that recipe."""
        return self.surface.luck(_signed_scores(retrained, trainings)) if self.surface else 0.0


def tune(model: Model, budget: int, trainings: Trainings) -> Tuned:
    """Trains `budget` recipes around the model's own, and takes the one whose score is estimated best.

    No recipe depends on another's score, so all train at once, and fill a stack. If there are too few, they get
    further seeds. A larger budget begins with the trainings of a smaller one.
    """
    if not (model.ranges and budget):
        return Tuned(model.config)
    candidates: dict[Candidate, list[Request]] = {}
    for point in chain([{}, model.second_start], _spread_out(model)):
        with suppress(Impossible, ValidationError):
            candidates.setdefault(Candidate.of(changed(model.config, point)), [])
        if len(candidates) == budget:
            break
    for candidate, requests in islice(cycle(candidates.items()), budget):
        requests.append(trainings.fresh(candidate.config, "sweep", len(requests)))
    everything = [request for requests in candidates.values() for request in requests]

    # Fewer failures count first, so that no recipe wins on its lucky seeds.
    failures = {candidate: trainings.failed(requests) for candidate, requests in candidates.items()}
    fewest = min(failures.values())
    scores = {
        one: _signed_scores(requests, trainings) for one, requests in candidates.items() if failures[one] == fewest
    }
    configs = [candidate.config for candidate in scores if scores[candidate]]
    if not configs:
        return Tuned(model.config, everything)
    recipes = [values_at(config, model.ranges) for config in configs]
    surface = Surface(_distances(recipes, model.ranges), [own for own in scores.values() if own])
    return Tuned(configs[surface.best], everything, surface)


def _signed_scores(requests: Sequence[Request], trainings: Trainings) -> list[float]:
    return [trainings.run.metric.sign * score for score in trainings.validation(requests)]


def steps_of(choice: Choice) -> tuple[Any, ...]:
    """The values of a choice that tuning moves between."""
    if not isinstance(choice, Range) or (choice.step is not None and choice.steps < 2 * _POINTS):
        return tuple(choice.values or ())
    shares = [index / (_POINTS - 1) for index in range(_POINTS)]
    low, high = choice.low, choice.high
    values = (low * (high / low) ** share if choice.log else low + (high - low) * share for share in shares)
    return tuple(dict.fromkeys(choice.nearest(float(f"{value:.3g}")) for value in values))


def _distances(recipes: Sequence[Point], ranges: Mapping[str, tuple[Any, ...]]) -> np.ndarray:
    """The squared steps between any two, [recipes, recipes]. Words are all one step apart."""
    distances = np.zeros((len(recipes), len(recipes)))
    for key, steps in ranges.items():
        values = [recipe[key] for recipe in recipes]
        if all(type(value) in (int, float) for value in (*values, *steps)):
            positions = np.interp(values, sorted(steps), range(len(steps)))
            distances += (positions[:, None] - positions) ** 2
        else:
            words = np.array([repr(value) for value in values])
            distances += words[:, None] != words
    return distances


def _spread_out(model: Model) -> Iterator[Point]:
    """Each recipe is far from those before it, and yet near the start. So a few trainings already move every key."""
    recipes = list(islice(_nearest_first(model), _MOST_RECIPES))
    distances = _distances(recipes, model.ranges)
    nearness = np.exp(-distances[0] / (2 * _SPREAD**2))
    gaps = np.full(len(recipes), np.inf)  # to the nearest of those that were given
    for _ in recipes:
        index = int((gaps * nearness).argmax())
        yield recipes[index]
        gaps = np.minimum(gaps, distances[index])


def _nearest_first(model: Model) -> Iterator[Point]:
    """The grid of the model's ranges. Every key moves a step before any moves the other way, or two move together."""
    centre = values_at(model.config, model.ranges) | (model.second_start if model.is_unset else {})
    keys = sorted(model.ranges, key=lambda key: (*model.order, key).index(key))
    axes = [_by_steps_from(centre[key], model.ranges[key]) for key in keys]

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
