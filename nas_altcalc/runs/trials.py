"""A search's trials, as they are read from the ledger and written to it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, takewhile
from statistics import fmean
from typing import Any

from nas_altcalc.routing import Config
from nas_altcalc.runs.candidates import Candidate, Params
from nas_altcalc.runs.ledger import Details, Entry, Ledger
from nas_altcalc.training.records import Epoch, Metric

STATES = ("COMPLETE", "RUNNING", "PRUNED", "WAITING", "FAIL")  # Optuna's names, in the order of a ranking
FINISHED = ("COMPLETE", "PRUNED", "FAIL")


@dataclass(frozen=True)
class Trial:
    """A candidate that a search has tried, at one moment."""

    number: int
    state: str
    candidate: Candidate
    fingerprint: str
    model: str  # a key that is the same for every recipe
    parameters: int
    routing: str  # in one line
    failure: str | None
    is_retry: bool  # whether it has failed once, and was reopened
    started: float | None  # in seconds since 1970
    ended: float | None
    epochs: list[list[Epoch]]  # by epoch, then by each of `search.seeds`; as far as all of those seeds have come
    details: Details | None  # of its first seed
    histories: dict[int, tuple[Epoch, ...]] = field(repr=False)  # by seed: `search.seeds`, then any further ones
    metric: Metric = field(repr=False)

    @property
    def params(self) -> Params:
        return self.candidate.params

    @property
    def baseline(self) -> str | None:
        return self.candidate.baseline

    @property
    def in_space(self) -> bool:
        return self.candidate.in_space

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @cached_property
    def score(self) -> float | None:
        """The validation score of the last epoch, as a mean over `search.seeds`."""
        return mean_score(self.epochs[-1]) if self.epochs and self.state != "FAIL" else None

    @property
    def seeds(self) -> int:
        """The number of seeds that it has been trained with, further ones included."""
        return sum(map(bool, self.histories.values()))

    @cached_property
    def seconds(self) -> float:
        return sum(epoch.seconds for history in self.histories.values() for epoch in history)

    @property
    def decoding_ms(self) -> float | None:
        """The time in which the last epoch decoded one example."""
        return fmean(epoch.decoding_ms for epoch in self.epochs[-1]) if self.epochs else None

    def values(self, objectives: Iterable[str]) -> list[float]:
        costs = {"parameters": self.parameters, "decoding_time": self.decoding_ms}
        return [costs.get(objective, self.score) or 0.0 for objective in objectives]

    def intermediate_value(self, epoch: int, prune_on: str) -> float:
        """Return what a pruner compares after this epoch, counted from 1. It has the score's direction."""
        if prune_on == "val_loss":
            return -self.metric.sign * fmean(record.val_loss for record in self.epochs[epoch - 1])
        return mean_score(self.epochs[epoch - 1])


def mean_score(epochs: Iterable[Epoch]) -> float:
    return fmean(epoch.score for epoch in epochs)


def ranked(trials: Iterable[Trial], best_first: Iterable[Trial] | None = None) -> list[Trial]:
    """Sort complete trials first. Those in one state follow `best_first`, or else their scores."""
    ranks = {trial.number: rank for rank, trial in enumerate(best_first or ())}

    def order(trial: Trial) -> tuple[float, ...]:
        by_score = trial.score is None, -trial.metric.sign * (trial.score or 0), trial.number
        return STATES.index(trial.state), ranks.get(trial.number, len(ranks)), *by_score

    return sorted(trials, key=order)


def stored_candidate(entry: Entry) -> Candidate:
    """Return a trial's candidate under its stored key, which covers a user's cell as it was when it trained."""
    config = Config.model_validate(entry["config"])
    return Candidate(entry["key"], config, entry["params"], entry["baseline"], entry["in_space"])


class TrialLog:
    """The trials of a ledger, as one space sees them.

    A trial's entry says where its candidate lies in a space, and names that space by its `revision`. After a change of
    the space, `locate` works that out anew, and returns None for a candidate that is now hidden.
    """

    def __init__(
        self,
        ledger: Ledger,
        metric: Metric,
        seeds: int,
        revision: str = "",
        locate: Callable[[Entry], Candidate | None] = stored_candidate,
    ) -> None:
        self.ledger, self.metric = ledger, metric
        self._seeds, self._revision, self._locate = seeds, revision, locate
        self._candidates: dict[int, Candidate | None] = {}  # by number

    @property
    def next_number(self) -> int:
        return max(self.ledger.trials, default=-1) + 1

    def trials(self) -> list[Trial]:
        """Return the trials that the space holds, by number, with all that other processes have recorded."""
        self.ledger.refresh()
        return [self.trial(number) for number in sorted(self.ledger.trials) if self._candidate(number)]

    def trial(self, number: int) -> Trial:
        entry, candidate = self.ledger.trials[number], self._candidate(number)
        assert candidate
        first = candidate.config.training.seed
        further = takewhile(lambda seed: self.ledger.epochs(candidate.training(seed)), count(first + self._seeds))
        seeds = [*range(first, first + self._seeds), *further]
        histories = {seed: self.ledger.epochs(candidate.training(seed)) for seed in seeds}
        scored = list(histories.values())[: self._seeds]

        # A change of the space reopens a trial that now lacks a seed, or that was pruned and is now a baseline.
        state = entry["state"]
        lacks_epochs = state == "COMPLETE" and min(map(len, scored)) < candidate.epochs
        if lacks_epochs or (state == "PRUNED" and candidate.baseline):
            state = "WAITING"
        if state in FINISHED:  # a seed that was added after it had stopped does not count
            scored = [history for history in scored if history]
        return Trial(
            number=number,
            state=state,
            candidate=candidate,
            fingerprint=entry["fingerprint"],
            model=entry["model"],
            parameters=entry["parameters"],
            routing=entry["routing"],
            failure=entry.get("failure"),
            is_retry=entry.get("is_retry", False),
            started=entry.get("started"),
            ended=entry.get("ended") if state in FINISHED else None,
            epochs=[list(records) for records in zip(*scored, strict=False)],
            details=self.ledger.details.get(candidate.identity),
            histories=histories,
            metric=self.metric,
        )

    def add(self, candidate: Candidate, attributes: dict[str, Any]) -> Trial:
        """Record a waiting trial. It takes one line, so a crash cannot leave half of it."""
        number = self.next_number
        self._candidates[number] = candidate
        entry = {"state": "WAITING", "key": candidate.key, "config": candidate.config.model_dump(mode="json")}
        self.ledger.append([self._location(number) | entry | attributes])
        return self.trial(number)

    def set_state(self, number: int, state: str, **fields: Any) -> Trial:
        if state in FINISHED:
            fields["ended"] = time.time()
        elif not self.ledger.trials[number].get("started"):
            fields["started"] = time.time()
        self.ledger.append([{"trial": number, "state": state, **fields}])
        return self.trial(number)

    def pause_all(self) -> None:
        """Let the trials that no process is training any more wait for the next start."""
        running = [number for number, entry in self.ledger.trials.items() if entry["state"] == "RUNNING"]
        self.ledger.append([{"trial": number, "state": "WAITING"} for number in running])

    def outdated(self) -> list[int]:
        """Return the numbers of the trials whose entries were written for another space."""
        return [number for number, entry in self.ledger.trials.items() if entry["revision"] != self._revision]

    def record_locations(self) -> None:
        """Store where the outdated trials now lie, so that readers need not work it out."""
        self.ledger.append([self._location(number) for number in self.outdated()])

    def _location(self, number: int) -> Entry:
        candidate = self._candidate(number)
        entry = {"trial": number, "revision": self._revision, "hidden": candidate is None}
        if candidate:
            entry |= {"params": candidate.params, "baseline": candidate.baseline, "in_space": candidate.in_space}
        return entry

    def _candidate(self, number: int) -> Candidate | None:
        if number not in self._candidates:
            self._candidates[number] = self._locate(self.ledger.trials[number])
        return self._candidates[number]
