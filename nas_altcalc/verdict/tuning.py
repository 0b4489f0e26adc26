"""Choosing a model's recipe on validation. Every model goes through the same steps, with the same budget.

`tune` lists the recipes to train. `Surface` then estimates which is best, and how much luck is left in that choice.
"""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, cycle, islice, product
from typing import Any, NamedTuple

import numpy as np

from nas_altcalc.routing import Config
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space import Choice, Point, Range
from nas_altcalc.verdict.models import Model, changed_if_possible, values_at
from nas_altcalc.verdict.trainings import Trainings

_GRID_POINTS = 5  # along a range that is too fine to step through
_MAX_RECIPES = 200  # the nearest to the centre. A larger budget goes into further seeds.
_SPREAD = 1.5  # steps from the centre, beyond which a recipe is tried later and later

# The Gaussian process averages over these hyperparameters.
_LENGTH_SCALES = (1.0, 2.0, 4.0)  # in steps
_SIGNAL_VARIANCES = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)  # over recipes, in variances of a seed
_MEAN_VARIANCE = 1e5  # the prior variance of the mean score, in the same unit
_DRAWS, _RETUNINGS = 200, 20
# Few trainings tell little of their own luck, so N of them have it raised by this number over N. And the validation
# examples rank near recipes otherwise than the test's do, which leaves a minimum, in variances of a seed.
# experiments/verdict_simulation/tuning.py shows that the two keep false alarms at their level.
_CAUTION, _MIN_LUCK = 4, 0.05


class Tuning(NamedTuple):
    config: Config  # with the recipe that is best by the scores so far
    requests: Sequence[Request] = ()
    surface: "Surface | None" = None  # None until a training has a score

    def luck(self, retrained: Sequence[Request], trainings: Trainings) -> float:
        """Return the variance that the choice of a recipe adds to the model's score. `retrained` have that recipe."""
        return self.surface.luck(_signed_scores(retrained, trainings)) if self.surface else 0.0


def tune(model: Model, budget: int, trainings: Trainings) -> Tuning:
    """List `budget` trainings of recipes around the model's first one, and choose the best by those that have ended.

    No recipe depends on another's score, so all train at once, and fill a stack. If there are too few recipes, they
    get further seeds. A larger budget begins with the trainings of a smaller one.
    """
    if not (model.ranges and budget):
        return Tuning(model.config)
    by_recipe: dict[Candidate, list[Request]] = {}
    for recipe in chain([{}, model.second_recipe], _spread_out(model)):
        config = changed_if_possible(model.config, recipe)
        if config:
            by_recipe.setdefault(Candidate.of(config), [])
        if len(by_recipe) == budget:
            break
    for candidate, requests in islice(cycle(by_recipe.items()), budget):
        requests.append(trainings.fresh(candidate.config, "sweep", len(requests)))
    all_requests = [request for requests in by_recipe.values() for request in requests]

    # Only the recipes with the fewest failures compete, so that none wins on its lucky seeds.
    fewest = min(trainings.failed(requests) for requests in by_recipe.values())
    configs, scores = [], []
    for candidate, requests in by_recipe.items():
        known = _signed_scores(requests, trainings)
        if known and trainings.failed(requests) == fewest:
            configs.append(candidate.config)
            scores.append(known)
    if not configs:
        return Tuning(model.config, all_requests)
    recipes = [values_at(config, model.ranges) for config in configs]
    surface = Surface(_squared_distances(recipes, model.ranges), scores)
    return Tuning(configs[surface.best], all_requests, surface)


def _signed_scores(requests: Sequence[Request], trainings: Trainings) -> list[float]:
    return [trainings.run.metric.sign * score for score in trainings.validation(requests)]


def grid_values(choice: Choice) -> tuple[Any, ...]:
    """Return the values of a choice that tuning steps between."""
    if not isinstance(choice, Range) or (choice.step is not None and choice.steps < 2 * _GRID_POINTS):
        return tuple(choice.values or ())
    shares = [index / (_GRID_POINTS - 1) for index in range(_GRID_POINTS)]
    low, high = choice.low, choice.high
    values = (low * (high / low) ** share if choice.log else low + (high - low) * share for share in shares)
    return tuple(dict.fromkeys(choice.nearest(float(f"{value:.3g}")) for value in values))


def _squared_distances(recipes: Sequence[Point], ranges: Mapping[str, tuple[Any, ...]]) -> np.ndarray:
    """Return the squared distances in steps, [recipes, recipes]. Values that are not numbers are all one step apart."""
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
    """Yield recipes that each lie far from those before, yet near the centre. So a few trainings move every key."""
    recipes = list(islice(_nearest_first(model), _MAX_RECIPES))
    distances = _squared_distances(recipes, model.ranges)
    nearness = np.exp(-distances[0] / (2 * _SPREAD**2))
    gaps = np.full(len(recipes), np.inf)  # to the nearest recipe that was yielded
    for _ in recipes:
        index = int((gaps * nearness).argmax())
        yield recipes[index]
        gaps = np.minimum(gaps, distances[index])


def _nearest_first(model: Model) -> Iterator[Point]:
    """Yield the grid of the model's ranges, by distance from its centre.

    Every key moves a step before any moves the other way, and before two move together.
    """
    centre = values_at(model.config, model.ranges)
    if model.centre_on_second:
        centre |= model.second_recipe
    keys = sorted(model.ranges, key=lambda key: (*model.key_order, key).index(key))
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
    """Return `start` and the other values, the nearest first, each with its distance in steps."""
    if not all(type(value) in (int, float) for value in (start, *values)):
        return [(0, start), *((1, value) for value in values if value != start)]
    others = [value for value in values if not math.isclose(value, start)]
    line = sorted([start, *others])
    steps = [(abs(line.index(value) - line.index(start)), value) for value in [start, *others]]
    return sorted(steps, key=lambda pair: pair[0])


class _Fit(NamedTuple):
    """The Gaussian process under one length scale and one signal variance."""

    log_likelihood: float
    smoother: np.ndarray  # [recipes, recipes], from mean scores to the posterior mean
    squares: float  # the sum of squares that estimates a seed's variance


class Surface:
    """A model's true score at each recipe that was tried, as far as noisy validation scores tell it.

    It is a Gaussian process, under which recipes that are few steps apart score alike. Its length scale and its signal
    variance are averaged over by their likelihood. So where the differences are clear the best score wins, and where
    they are not, a recipe is judged together with its neighbours.
    """

    def __init__(self, distances: np.ndarray, scores: Sequence[Sequence[float]]) -> None:
        """`distances` are squared, [recipes, recipes]. Each recipe has one score or more, and higher is better."""
        self._distances, self._scores = distances, scores
        self._counts = np.array([len(seeds) for seeds in scores])
        means = np.array([np.mean(seeds) for seeds in scores])
        self._within = sum(np.var(seeds) * len(seeds) for seeds in scores)  # the sum of squares over seeds
        # How far a hopeless recipe falls says nothing of the good ones, and would pass for noise or for roughness.
        means -= np.median(means)
        self._means = np.maximum(means, -3 * means.max()) if means.max() > 0 else means
        self._is_flat = not (self._within or self._means.any())

    @cached_property
    def best(self) -> int:
        """The index of the recipe with the highest posterior mean."""
        return 0 if self._is_flat else int((self._smoother @ self._means).argmax())

    def luck(self, retrained: Sequence[float]) -> float:
        """Return the expected squared gap between the chosen recipe's true score and what tuning reaches on average.

        `retrained` are that recipe's scores on fresh seeds, which tell a seed's noise and how lucky the choice was.
        Surfaces are drawn from the posterior, and on each the tuning is repeated with new noise.
        """
        if self._is_flat or len(self._scores) < 2:
            return 0.0
        chosen, rng = self.best, np.random.default_rng(0)
        scores = list(self._scores)
        scores[chosen] = [*scores[chosen], *retrained]
        surfaces, deviations = Surface(self._distances, scores)._draws(rng)
        noise = rng.normal(size=(_RETUNINGS, *surfaces.shape)) * deviations / np.sqrt(self._counts)
        choices = ((surfaces + noise) @ self._smoother.T).argmax(-1)  # [retunings, surfaces]
        reached = surfaces[np.arange(len(surfaces)), choices].mean(0)
        luck = np.mean((surfaces[:, chosen] - reached) ** 2) * (1 + _CAUTION / self._counts.sum())
        return float(max(luck, _MIN_LUCK * np.mean(deviations**2)))

    @cached_property
    def _fits(self) -> tuple[list[_Fit], np.ndarray]:
        """A fit for each pair of hyperparameters, and the posterior probability of each fit."""
        fits, noise = [], np.diag(1 / self._counts)
        for length_scale, signal in product(_LENGTH_SCALES, _SIGNAL_VARIANCES):
            covariance = _MEAN_VARIANCE + signal * np.exp(-self._distances / (2 * length_scale**2)) + noise
            precision = np.linalg.inv(covariance)
            squares = self._means @ precision @ self._means + self._within
            log_likelihood = -(np.linalg.slogdet(covariance)[1] + (self._counts.sum() - 1) * np.log(squares)) / 2
            fits.append(_Fit(log_likelihood, np.eye(len(noise)) - precision / self._counts[:, None], squares))
        logs = np.array([fit.log_likelihood for fit in fits])
        weights = np.exp(logs - logs.max())
        return fits, weights / weights.sum()

    @cached_property
    def _smoother(self) -> np.ndarray:
        fits, weights = self._fits
        return np.average([fit.smoother for fit in fits], axis=0, weights=weights)

    def _draws(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw true scores [surfaces, recipes] from the posterior, each with a seed's deviation [surfaces, 1]."""
        fits, weights = self._fits
        surfaces, deviations = [], []
        for fit, count in zip(fits, rng.multinomial(_DRAWS, weights), strict=True):
            deviation = np.sqrt(fit.squares / rng.chisquare(self._counts.sum() - 1, (count, 1)))
            root = np.linalg.cholesky(fit.smoother / self._counts + 1e-6 * np.eye(len(self._counts)))
            surfaces.append(fit.smoother @ self._means + deviation * rng.normal(size=(count, len(root))) @ root.T)
            deviations.append(deviation)
        return np.concatenate(surfaces), np.concatenate(deviations)
