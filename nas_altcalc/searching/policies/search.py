"""What every search does, whatever its sampler: baselines, the budget, failures, and keeping the study up to date."""

import math
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from time import monotonic

from nas_altcalc.messages import InputError
from nas_altcalc.runs import Candidates, Proposal, Request, Study, Trial
from nas_altcalc.runs.candidates import recipe_in
from nas_altcalc.runs.loop import Failure
from nas_altcalc.runs.trials import mean_score, ranked
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space.settings import Search, seconds_in
from nas_altcalc.training.epoch import Epoch

FAILURES_THAT_STOP = 3  # if the first trials all fail alike, so will the rest
_SHARE_AHEAD = 1 / 3  # of the budget, that may be under way at once for the sake of stacks
_TRIALS_FOR_A_RETUNING = 10  # of a baseline, in a search whose end is far off or is set by the clock


@dataclass(frozen=True)
class Progress:
    trials: list[Trial]  # by number
    started: set[int]  # running trials that have a worker; the others wait for one
    budget: int  # or the number of candidates, if the space ends first
    done: float  # in trials, where a running one counts by its epochs
    deadline: float = math.inf  # on the clock of `time.monotonic`
    ranking: Ranking | None = None  # of `trials`; it costs nothing until it is read


Listener = Callable[[Progress], None]


class SearchPolicy(ABC):
    """All that it knows can be read back from the study and the ledger, so any search resumes."""

    def __init__(self, study: Study, candidates: Candidates, search: Search) -> None:
        self.study, self.candidates, self.search = study, candidates, search
        self._deadline = monotonic() + (seconds_in(search.time) if search.time else math.inf)
        study.pause_all()
        self.trials = {trial.number: trial for trial in study.trials()}
        self._tried = {trial.proposal.identity for trial in self.trials.values()}
        self._queue: deque[Request] = deque()
        self.open: dict[Request, bool] = {}  # those that have not ended, and whether a worker has taken each
        self.on_finish: Callable[[int], None] = lambda number: None  # called once a trial's end is stored
        self._retry_after_false_start()

    @abstractmethod
    def plan(self, wanted: int) -> None:
        """Calls `train`, unless there is nothing to do before more is known. It may do so up to `wanted` times."""

    @abstractmethod
    def review(self, trial: Trial) -> None:
        """Decides on a running trial whose requests have all ended, short of its last epoch."""

    def pick(self, trials: Sequence[Trial]) -> Trial | None:
        """The one that its sampler goes by, when these are its trials."""
        return next(iter(ranked(trial for trial in trials if trial.state == "COMPLETE" and trial.in_space)), None)

    def next_request(self, wanted: int) -> Request | None:
        if self._is_late():
            return None
        if not self._queue and (room := 1 if wanted == 1 else min(wanted, self._room_ahead())) > 0:
            self.plan(room)
        return self._queue.popleft() if self._queue else None

    def on_start(self, request: Request) -> None:
        self.open[request] = True

    def on_epoch(self, request: Request) -> bool:
        return self._catch_up(request).state != "FAIL" and not self._is_late()

    def on_end(self, request: Request, failure: Failure | None) -> None:
        del self.open[request]
        trial = self._catch_up(request)
        if trial.finished:
            return
        if failure:
            self.finish(trial, "FAIL", failure.reason)
            self._stop_if_hopeless(failure.reason)
        elif all(other.trial != trial.number for other in self.open):
            if len(trial.epochs) >= trial.candidate.epochs:
                self.finish(trial, "COMPLETE")
            else:
                self.review(trial)

    def progress(self) -> Progress:
        trials = list(self.trials.values())
        outside = sum(not baseline.in_space for baseline in self.candidates.baselines)
        return Progress(
            trials,
            started={asked.trial for asked, taken in self.open.items() if taken and asked.trial is not None},
            budget=int(min(self.search.trials, self.candidates.most + outside)),
            done=sum(trial.finished or len(trial.epochs) / trial.candidate.epochs for trial in trials),
            deadline=self._deadline,
        )

    def is_new(self, proposal: Proposal) -> bool:
        return proposal.identity not in self._tried

    def next_baseline(self) -> Proposal | None:
        return next(filter(self.is_new, self.candidates.baselines), None)

    def retuned_baseline(self, leader: Trial | None) -> Proposal | None:
        """A baseline with the leader's recipe, if one is due: now and then, and among the last trials."""
        for baseline in self.candidates.baselines:
            trials = sum(trial.baseline == baseline.baseline for trial in self.trials.values())
            if leader and (self.is_ending() or trials <= len(self.trials) // _TRIALS_FOR_A_RETUNING):
                proposal = self.candidates.retuned(baseline, recipe_in(leader.params))
                if proposal and self.is_new(proposal):
                    return proposal
        return None

    def awaits_leader(self) -> bool:
        """The last trials may go to the baselines, so they wait for the trainings that could change the leader."""
        running = (self.trials[request.trial] for request in self.open if request.trial is not None)
        has_recipe = bool(recipe_in(self.candidates.distributions))
        return has_recipe and self.is_ending() and any(not trial.baseline for trial in running)

    def add(self, proposal: Proposal, replaces: int | None = None) -> Trial:
        trial = self.study.add(proposal, self.candidates, replaces)
        self.trials[trial.number] = trial
        self._tried.add(proposal.identity)
        return trial

    def train(self, trial: Trial, until: int, seeds: Iterable[int] | None = None) -> None:
        """Asks for `seeds`, or else those of `search.seeds`. They go first, so that a worker keeps its training."""
        if trial.state == "WAITING":
            self.study.start(trial.number, self.candidates.distributions)
        if seeds is None:
            seeds = list(trial.histories)[: self.search.seeds]
            until = max(until, *(len(trial.histories[seed]) for seed in seeds))  # a seed that was added catches up
        requests = [Request(trial.candidate, seed, until, trial.number) for seed in seeds]
        self._queue.extendleft(reversed(requests))
        self.open |= dict.fromkeys(requests, False)
        self._refresh(trial.number)

    def pause(self, trial: Trial) -> None:
        self.study.pause(trial.number)
        self._refresh(trial.number)

    def finish(self, trial: Trial, state: str, failure: str | None = None) -> None:
        values = None
        if state == "COMPLETE":
            values = trial.values(self.search.objectives)
        elif state == "PRUNED" and trial.epochs:
            values = [self.signal(trial.epochs[-1])]
        self.study.finish(trial.number, state, values, failure)
        for request in [request for request in self._queue if request.trial == trial.number]:
            self._queue.remove(request)
            del self.open[request]
        self._refresh(trial.number)
        self.on_finish(trial.number)

    def stop(self) -> None:
        """As when `search.time` is over."""
        self._deadline = monotonic()

    def signal(self, seeds: list[Epoch]) -> float:
        """What the study shows of an epoch, and a pruner compares. It has the score's direction."""
        if self.search.prune_on == "val_loss":
            return -self.study.metric.sign * fmean(seed.val_loss for seed in seeds)
        return mean_score(seeds)

    def on_report(self, trial: Trial) -> None:  # noqa: B027
        """The study has one more of the trial's epochs."""

    def _room_ahead(self) -> int:
        """How many more trials may be chosen only to fill stacks. A sampler that learns must not choose all at once."""
        most = self.search.trials if self.search.sampler == "grid" else math.ceil(_SHARE_AHEAD * self.search.trials)
        return most - len(self.open) // self.search.seeds

    def is_ending(self) -> bool:
        return self.search.trials - len(self.trials) <= len(self.candidates.baselines)

    def _is_late(self) -> bool:
        """Once `search.time` is over, each training pauses at the end of its epoch."""
        return monotonic() >= self._deadline

    def _catch_up(self, request: Request) -> Trial:
        assert request.trial is not None
        trial = self._refresh(request.trial)
        if len(self.search.objectives) == 1 and not trial.finished:  # with several, Optuna keeps no curves
            for epoch in range(len(self.study.stored(trial.number).intermediate_values), len(trial.epochs)):
                self.study.report(trial.number, epoch + 1, self.signal(trial.epochs[epoch]))
                self.on_report(trial)
        return trial

    def _refresh(self, number: int) -> Trial:
        self.trials[number] = self.study.trial(number)
        return self.trials[number]

    def _finished(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.finished]

    def _stop_if_hopeless(self, reason: str) -> None:
        finished = self._finished()
        # Second tries do not count, or three unlucky candidates would stop every start.
        if sum(trial.replaces is None for trial in finished) < FAILURES_THAT_STOP or not _failed_alike(finished):
            return
        furthest = max(len(trial.epochs) for trial in finished)
        if all(len(trial.epochs) <= furthest for trial in self.trials.values()):
            raise InputError(
                f"The first {len(finished)} trials all failed alike, so the search has stopped. {reason}\n"
                "If the cause lies outside the space, fix it: the same command then tries them again."
            )

    def _retry_after_false_start(self) -> None:
        """Where nothing has ever worked, the machine was the likely cause, and the candidates are not spent.

        Optuna cannot reopen a finished trial, so a new one replaces each.
        """
        failed = self._finished()
        if len(failed) >= min(FAILURES_THAT_STOP, self.search.trials) and _failed_alike(failed):
            for trial in failed:
                self.add(trial.proposal, replaces=trial.number)
                del self.trials[trial.number]


def _failed_alike(trials: list[Trial]) -> bool:
    """Numbers aside: the bytes that were asked for, or the epoch, differ from trial to trial."""
    reasons = {re.sub(r"[\d.]+( ?[KMG]iB)?", "", trial.failure or "") for trial in trials}
    return len(reasons) == 1 and all(trial.state == "FAIL" for trial in trials)
