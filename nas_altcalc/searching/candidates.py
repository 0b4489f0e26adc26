"""What a search chooses among: the candidates of a space, by Optuna's parameters."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from optuna.distributions import BaseDistribution

from nas_altcalc.errors import InputError
from nas_altcalc.routing import Impossible, candidate_key, count_parameters, fingerprint, model_key
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.searching.distributions import distributions, params_of, point_of
from nas_altcalc.searching.ledger import Candidate
from nas_altcalc.space import Space

Params = dict[str, Any]  # a plain value for each choice, by dotted key


class Proposal(NamedTuple):
    candidate: Candidate
    params: Params
    baseline: str | None = None
    in_space: bool = True  # else it has no `params`

    @property
    def identity(self) -> str:
        """Of its first training. Two spellings of one candidate share it, and a run tries it once."""
        return self.candidate.training(self.candidate.config.training.seed)


class Candidates(Protocol):
    distributions: dict[str, BaseDistribution]
    most: float  # an upper bound on their number, baselines aside
    most_seeds: float  # that one of them can be trained with
    baselines: list[Proposal]

    def at(self, params: Mapping[str, Any]) -> Proposal | None:
        """None where no candidate can exist."""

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

    def at(self, params: Mapping[str, Any]) -> Proposal | None:
        point = point_of(self._space, params)
        try:
            return Proposal(Candidate.of(self._space.config(point)), params_of(point))
        except Impossible:
            return None

    def in_order(self) -> Iterator[Proposal]:
        return filter(None, (self.at(params_of(point)) for point in self._distinct.points()))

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
        point = self._distinct.locate(config)
        config = config if point is None else self._space.config(point)
        return Proposal(Candidate.of(config), params_of(point or {}), name, in_space=point is not None)
