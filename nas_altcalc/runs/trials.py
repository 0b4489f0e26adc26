"""A trial: a candidate that a search has tried, with its state from the study and its epochs from the ledger."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from nas_altcalc.runs.candidates import Proposal
from nas_altcalc.runs.ledger import Candidate, Details
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.task import Metric

STATES = ("COMPLETE", "RUNNING", "PRUNED", "WAITING", "FAIL")  # in the order of a ranking


@dataclass(frozen=True)
class Trial:
    number: int
    state: str  # Optuna's name for it
    fingerprint: str
    model: str  # the same for every recipe
    params: dict[str, Any]  # by dotted key; only the recipe for a baseline outside the space
    parameters: int
    routing: str  # in one line
    baseline: str | None
    in_space: bool
    failure: str | None
    epochs: list[list[Epoch]]  # by epoch, then by each of `search.seeds`; as far as all of those have come
    details: Details | None  # of its first seed
    replaces: int | None  # the failed trial whose candidate it tries again
    candidate: Candidate
    histories: dict[int, tuple[Epoch, ...]] = field(repr=False)  # by seed: `search.seeds`, then any further ones
    metric: Metric = field(repr=False)

    @property
    def proposal(self) -> Proposal:
        return Proposal(self.candidate, self.params, self.baseline, self.in_space)

    @property
    def finished(self) -> bool:
        return self.state in ("COMPLETE", "PRUNED", "FAIL")

    @cached_property
    def score(self) -> float | None:
        """On validation in the last epoch, as a mean over `search.seeds`."""
        return mean_score(self.epochs[-1]) if self.epochs and self.state != "FAIL" else None

    @property
    def seeds(self) -> int:
        """That it has been trained with, further ones included."""
        return sum(map(bool, self.histories.values()))

    @property
    def decoding_ms(self) -> float | None:
        """For one example, in the last epoch."""
        return fmean(seed.decoding_ms for seed in self.epochs[-1]) if self.epochs else None

    def values(self, objectives: Iterable[str]) -> list[float]:
        costs = {"parameters": self.parameters, "decoding_time": self.decoding_ms}
        return [costs.get(objective, self.score) or 0.0 for objective in objectives]

    @cached_property
    def seconds(self) -> float:
        return sum(epoch.seconds for history in self.histories.values() for epoch in history)


def mean_score(seeds: Iterable[Epoch]) -> float:
    return fmean(epoch.score for epoch in seeds)


def ranked(trials: Iterable[Trial], best_first: Iterable[Trial] | None = None) -> list[Trial]:
    """Complete trials first. Those in one state follow `best_first`, or else their own scores."""
    places = {trial.number: place for place, trial in enumerate(best_first or ())}

    def order(trial: Trial) -> tuple[float, ...]:
        by_score = trial.score is None, -trial.metric.sign * (trial.score or 0), trial.number
        return STATES.index(trial.state), places.get(trial.number, len(places)), *by_score

    return sorted(trials, key=order)
