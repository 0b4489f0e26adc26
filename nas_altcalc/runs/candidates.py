"""What a search chooses among: the candidates of a space, by Optuna's parameters."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from optuna.distributions import BaseDistribution

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, Impossible, candidate_key, count_parameters, fingerprint, model_key
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs.distributions import distributions, params_of, point_of
from nas_altcalc.runs.ledger import Candidate
from nas_altcalc.space import Space
from nas_altcalc.space.overlay import with_value
from nas_altcalc.space.recipes import is_recipe

Params = dict[str, Any]  # a plain value for each choice, by dotted key


def recipe_in(params: Params) -> Params:
    return {key: value for key, value in params.items() if is_recipe(key)}


class Proposal(NamedTuple):
    candidate: Candidate
    params: Params
    baseline: str | None = None
    in_space: bool = True  # else it is a baseline, and its `params` are its recipe alone

    @property
    def identity(self) -> str:
        """Of its first training. Two spellings of one candidate share it, and a run tries it once."""
        return self.candidate.training(self.candidate.config.training.seed)


class Candidates(Protocol):
    distributions: dict[str, BaseDistribution]
    most: float  # an upper bound on their number, less one for each baseline outside the space
    most_seeds: float  # that one of them can be trained with
    baselines: list[Proposal]

    def at(self, params: Mapping[str, Any]) -> Proposal | None:
        """None where no candidate can exist."""

    def retuned(self, baseline: Proposal, recipe: Params) -> Proposal | None:
        """One of `baselines` with other values for its recipe. None where it cannot train with them."""

    def in_order(self) -> Iterator[Proposal]:
        """All of them, some perhaps twice. A real-valued range stays at its middle."""

    def attributes(self, candidate: Candidate) -> dict[str, Any]:
        """What its trial shows of it: at least `routing`, `fingerprint` and `parameters`."""


class SpaceCandidates:
    most_seeds = math.inf

    def __init__(self, space: Space) -> None:
        endless = [key for key, choice in space.choices.items() if choice.values is None]
        if space.search.sampler == "grid" and endless:
            raise InputError(
                f"`sampler: grid` cannot list the real-valued range of `{endless[0]}`. "
                "Give it a `step` or a list, or use `sampler: pooled`."
            )
        self._space, self._distinct = space, space.distinct
        self.distributions = distributions(space)
        self.most = self._distinct.most_candidates()  # refuses a space that the data's sizes leave empty
        self.baselines = [self._baseline(name) for name in space.search.baselines]
        self._outside = [baseline for baseline in self.baselines if not baseline.in_space]
        self.most += len(self._outside) * (math.prod(len(one.values or [0]) for one in space.recipe.values()) - 1)

    def at(self, params: Mapping[str, Any]) -> Proposal | None:
        point = point_of(self._space, params)
        try:
            return Proposal(Candidate.of(self._space.config(point)), params_of(point))
        except Impossible:
            return None

    def in_order(self) -> Iterator[Proposal]:
        recipes: list[Params] = []
        for point in map(params_of, self._distinct.points()):
            if self._outside and (recipe := recipe_in(point)) not in recipes:
                recipes.append(recipe)
                yield from filter(None, (self.retuned(baseline, recipe) for baseline in self._outside))
            yield from filter(None, [self.at(point)])

    def retuned(self, baseline: Proposal, recipe: Params) -> Proposal | None:
        if baseline.in_space:
            proposal = self.at(baseline.params | recipe)
            return proposal and proposal._replace(baseline=baseline.baseline)
        tree = baseline.candidate.config.model_dump(mode="json")
        for key, value in point_of(self._space, recipe).items():
            tree = with_value(tree, key, value)
        try:
            return baseline._replace(
                candidate=Candidate.of(Config.model_validate(tree)), params=baseline.params | recipe
            )
        except Impossible:
            return None

    def recipe_of(self, config: Config) -> Params:
        """Its values for the recipe's choices, as far as they are among them."""
        values = recipe_in(self._space.values_of(config))
        return params_of({key: value for key, value in values.items() if value in self._space.choices[key]})

    def attributes(self, candidate: Candidate) -> dict[str, Any]:
        assert self._space.data_sizes
        return {
            "routing": routing_summary(candidate.config),
            "fingerprint": fingerprint(candidate.config),
            "model": model_key(candidate.config),
            "candidate": candidate_key(candidate.config),
            "parameters": count_parameters(candidate.config, self._space.data_sizes),
        }

    def _baseline(self, name: str) -> Proposal:
        config = self._space.baseline(name)
        if (point := self._distinct.locate(config)) is None:
            return Proposal(Candidate.of(config), self.recipe_of(config), name, in_space=False)
        return Proposal(Candidate.of(self._space.config(point)), params_of(point), name)
