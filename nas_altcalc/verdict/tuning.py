"""Choosing a model's recipe on validation. Every model goes through the same steps, with the same budget."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import cycle, islice
from typing import Any, NamedTuple

from pydantic import ValidationError

from nas_altcalc.routing import Config, Impossible
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space import Choice, Point, Range
from nas_altcalc.verdict.models import Model, changed, values_at
from nas_altcalc.verdict.trainings import Trainings

_POINTS = 5  # along a range that is too fine to step through
_RETRAINED = 3  # recipes


class Tuned(NamedTuple):
    config: Config
    rounds: list[list[Request]]


def tune(model: Model, budget: int, trainings: Trainings) -> Tuned:
    """A coordinate search: each round moves one key of the best recipe so far a step in both directions.

    Once the best has no untried neighbour, the best few get further seeds. A score that is not yet known counts as
    the worst, so the rounds can be listed before any is trained.
    """
    tried: dict[Candidate, list[Request]] = {}
    keys = cycle(sorted(model.ranges, key=lambda key: (*model.order, key).index(key)))

    def best_first() -> list[Candidate]:
        return sorted(tried, key=lambda candidate: trainings.merit(tried[candidate]), reverse=True)

    def next_round() -> Iterable[Candidate]:
        if not tried:
            return dict.fromkeys(_possible(model.config, [{}, model.second_start]))
        best, *others = best_first()
        for key in islice(keys, len(model.ranges)):
            steps = ({key: value} for value in _neighbours(values_at(best.config, [key])[key], model.ranges[key]))
            if untried := [candidate for candidate in _possible(best.config, steps) if candidate not in tried]:
                return untried
        return [best, *others[: _RETRAINED - 1]] * len(tried[best])

    rounds: list[list[Request]] = []
    while model.ranges and (left := budget - sum(map(len, rounds))):
        rounds.append([])
        for candidate in islice(next_round(), left):
            requests = tried.setdefault(candidate, [])
            requests.append(trainings.fresh(candidate.config, "sweep", len(requests)))
            rounds[-1].append(requests[-1])
    return Tuned(best_first()[0].config if tried else model.config, rounds)


def steps_of(choice: Choice) -> tuple[Any, ...]:
    """The values of a choice that tuning moves between."""
    if not isinstance(choice, Range) or (choice.step is not None and choice.steps < 2 * _POINTS):
        return tuple(choice.values or ())
    shares = [place / (_POINTS - 1) for place in range(_POINTS)]
    low, high = choice.low, choice.high
    values = (low * (high / low) ** share if choice.log else low + (high - low) * share for share in shares)
    return tuple(dict.fromkeys(choice.nearest(float(f"{value:.3g}")) for value in values))


def _neighbours(value: Any, values: tuple[Any, ...]) -> list[Any]:
    """The next number up and the next down. Among words, every other one."""
    if not all(type(option) in (int, float) for option in (value, *values)):
        return [option for option in values if option != value]
    others = [option for option in values if not math.isclose(option, value)]
    above, below = sorted(x for x in others if x > value), sorted(x for x in others if x < value)
    return above[:1] + below[-1:]


def _possible(config: Config, points: Iterable[Point]) -> Iterator[Candidate]:
    for point in points:
        with suppress(Impossible, ValidationError):
            yield Candidate.of(changed(config, point))
