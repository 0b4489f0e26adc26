"""What a search chooses among.

A sampler draws `Params`. A space turns them into a `Candidate`, which can be trained. Once a search has tried a
candidate, it is a `Trial`.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Protocol, Self

import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, Impossible, candidate_key, count_parameters, fingerprint, model_key
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.space import Choice, Options, Point, Space
from nas_altcalc.space.overlay import with_value
from nas_altcalc.space.recipes import is_recipe

Params = dict[str, Any]  # a value for each choice, by dotted key, in the plain form that Optuna can store


@dataclass(frozen=True)
class Candidate:
    """A model with its training settings. In a search, it also knows where it lies in the space."""

    key: str  # the same for every seed
    config: Config = field(compare=False, repr=False)
    params: Params = field(default_factory=dict, compare=False)
    baseline: str | None = field(default=None, compare=False)  # its name, if it runs as one
    in_space: bool = field(default=True, compare=False)  # if not, it is a baseline and `params` hold only its recipe

    @classmethod
    def of(cls, config: Config, params: Params | None = None) -> Self:
        return cls(candidate_key(with_seed(config, 0)), config, params or {})

    @property
    def epochs(self) -> int:
        return self.config.training.all_epochs

    @property
    def identity(self) -> str:
        """The name of its first training. A run tries each identity once, whichever params give it."""
        return self.training(self.config.training.seed)

    def training(self, seed: int) -> str:
        """Return the name of its training with this seed, in the ledger and on disk."""
        return f"{self.key}-{seed}"


class Candidates(Protocol):
    """The candidates of a space, or those that a table of finished trainings holds."""

    distributions: dict[str, BaseDistribution]
    max_count: float  # an upper bound on their number, without the first trial of a baseline outside the space
    max_seeds: float  # with which a candidate can be trained
    baselines: list[Candidate]

    def at(self, params: Mapping[str, Any]) -> Candidate | None:
        """Return the candidate with these params, or None if it cannot exist."""

    def retuned(self, baseline: Candidate, recipe: Params) -> Candidate | None:
        """Return a baseline with another recipe, or None if it cannot train with that."""

    def in_order(self) -> Iterator[Candidate]:
        """Yield them all, some perhaps twice. A real-valued range stays at its middle."""

    def attributes(self, candidate: Candidate) -> dict[str, Any]:
        """Return the `routing`, `fingerprint`, `model` and `parameters` of its trial."""


class SpaceCandidates:
    max_seeds = math.inf

    def __init__(self, space: Space) -> None:
        """Refuse a space that the data's sizes leave empty, or that its sampler cannot list."""
        continuous = [key for key, choice in space.choices.items() if choice.values is None]
        if space.search.sampler == "grid" and continuous:
            raise InputError(
                f"`sampler: grid` cannot list the real-valued range of `{continuous[0]}`. "
                "Give it a `step` or a list, or use `sampler: pooled`."
            )
        self._space = space
        self.distributions = distributions(space)
        self.max_count = space.distinct.most_candidates()
        self.baselines = [self._baseline(name) for name in space.search.baselines]
        self._outside = [baseline for baseline in self.baselines if not baseline.in_space]
        recipes = math.prod(len(choice.values) for choice in space.recipe.values() if choice.values)
        self.max_count += len(self._outside) * (recipes - 1)

    def at(self, params: Mapping[str, Any]) -> Candidate | None:
        point = point_of(self._space, params)
        try:
            return Candidate.of(self._space.config(point), params_of(point))
        except Impossible:
            return None

    def retuned(self, baseline: Candidate, recipe: Params) -> Candidate | None:
        if baseline.in_space:
            candidate = self.at(baseline.params | recipe)
            return candidate and replace(candidate, baseline=baseline.baseline)
        tree = baseline.config.model_dump(mode="json")
        for key, value in point_of(self._space, recipe).items():
            tree = with_value(tree, key, value)
        try:
            candidate = Candidate.of(Config.model_validate(tree), baseline.params | recipe)
        except Impossible:
            return None
        return replace(candidate, baseline=baseline.baseline, in_space=False)

    def in_order(self) -> Iterator[Candidate]:
        recipes: list[Params] = []
        for params in map(params_of, self._space.distinct.points()):
            recipe = recipe_in(params)
            if self._outside and recipe not in recipes:
                recipes.append(recipe)
                yield from filter(None, (self.retuned(baseline, recipe) for baseline in self._outside))
            candidate = self.at(params)
            if candidate:
                yield candidate

    def attributes(self, candidate: Candidate) -> dict[str, Any]:
        assert self._space.data_sizes
        return {
            "routing": routing_summary(candidate.config),
            "fingerprint": fingerprint(candidate.config),
            "model": model_key(candidate.config),
            "parameters": count_parameters(candidate.config, self._space.data_sizes),
        }

    def locate(self, candidate: Candidate) -> Candidate | None:
        """Return a candidate of an earlier space as this space holds it, or None if it does not."""
        for baseline in self.baselines:
            # With another recipe, a baseline's model in the space is an ordinary trial unless it ran as that baseline.
            may_be_retuned = baseline.baseline == candidate.baseline or not baseline.in_space
            match: Candidate | None = baseline
            if baseline.identity != candidate.identity and may_be_retuned:
                match = self.retuned(baseline, self._recipe_of(candidate.config))
            if match and match.identity == candidate.identity:
                return replace(match, config=candidate.config)
        point = self._point_of(candidate.config)
        return None if point is None else Candidate(candidate.key, candidate.config, params_of(point))

    def _point_of(self, config: Config) -> Point | None:
        """Return the point as `config` writes it if the space allows that, or else any point that gives it."""
        space = self._space
        point = space.values_of(config)
        is_allowed = all(key in point and point[key] in choice for key, choice in space.choices.items())
        with suppress(Impossible):
            if is_allowed and candidate_key(space.config(point)) == candidate_key(config):
                return point
        return space.distinct.locate(config)

    def _recipe_of(self, config: Config) -> Params:
        """Return those of its recipe's values that are among the space's choices."""
        values = recipe_in(self._space.values_of(config))
        return params_of({key: value for key, value in values.items() if value in self._space.choices[key]})

    def _baseline(self, name: str) -> Candidate:
        config = self._space.baseline(name)
        point = self._space.distinct.locate(config)
        if point is None:
            return replace(Candidate.of(config, self._recipe_of(config)), baseline=name, in_space=False)
        return replace(Candidate.of(self._space.config(point), params_of(point)), baseline=name)


def with_seed(config: Config, seed: int) -> Config:
    return config.model_copy(update={"training": config.training.model_copy(update={"seed": seed})})


def recipe_in(params: Params) -> Params:
    return {key: value for key, value in params.items() if is_recipe(key)}


def distributions(space: Space) -> dict[str, BaseDistribution]:
    """Return the space's choices as Optuna's parameters."""
    return {key: _distribution(choice) for key, choice in space.choices.items()}


def params_of(point: Point) -> Params:
    return {key: _label(value) for key, value in point.items()}


def point_of(space: Space, params: Mapping[str, Any]) -> Point:
    return {key: _value(choice, params[key]) for key, choice in space.choices.items() if key in params}


def _distribution(choice: Choice) -> BaseDistribution:
    if isinstance(choice, Options):
        return CategoricalDistribution([_label(value) for value in choice.values])
    if isinstance(choice.low, int):
        return IntDistribution(choice.low, int(choice.high), log=choice.log, step=int(choice.step or 1))
    return FloatDistribution(choice.low, choice.high, log=choice.log, step=choice.step)


def _value(choice: Choice, param: Any) -> Any:
    if isinstance(choice, Options):
        return next(value for value in choice.values if _label(value) == param)
    return choice.nearest(param)


def _label(value: Any) -> Any:
    """Optuna takes plain values only, so a mapping becomes one line of YAML. Stored runs hold PyYAML's spelling."""
    return _flow_yaml(json.dumps(value)) if isinstance(value, dict) else value


@cache
def _flow_yaml(as_json: str) -> str:
    return yaml.safe_dump(json.loads(as_json), default_flow_style=True, sort_keys=False, width=10**6).strip()
