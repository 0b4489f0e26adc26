"""What every search does, whatever its sampler: it runs the baselines, keeps to the budget and handles failures."""

import math
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from nas_altcalc.messages import InputError
from nas_altcalc.runs import Candidate, Candidates, Request, Trial, TrialLog
from nas_altcalc.runs.candidates import recipe_in
from nas_altcalc.runs.loop import Failure
from nas_altcalc.runs.trials import ranked
from nas_altcalc.space.settings import Search, seconds_in

if TYPE_CHECKING:
    from nas_altcalc.searching.ranking import Ranking

FAILURES_THAT_STOP = 3  # if the first trials all fail alike, so will the rest
_MAX_PENDING_SHARE = 1 / 3  # of the budget, that may be pending at once in order to fill stacks
_TRIALS_PER_RETUNING = 10  # of a baseline, in a search whose end is far off or is set by the clock


@dataclass(frozen=True)
class Progress:
    trials: list[Trial]  # by number
    started: set[int]  # running trials that have a worker; the others wait for one
    budget: int  # or the number of candidates, if the space ends first
    done: float  # in trials, where a running one counts by its epochs
    deadline: float = math.inf  # on the clock of `time.monotonic`
    ranking: "Ranking | None" = None  # of `trials`; it costs nothing until it is read


Listener = Callable[[Progress], None]


class SearchPolicy(ABC):
    """A `runs.loop.Policy` whose whole state can be read back from the ledger, so that any search resumes."""

    def __init__(self, log: TrialLog, candidates: Candidates, search: Search) -> None:
        self.log, self.candidates, self.search = log, candidates, search
        log.pause_all()
        self.trials = {trial.number: trial for trial in log.trials()}
        self.pending: dict[Request, bool] = {}  # the requests that have not ended, and whether each has a worker
        self.on_finish: Callable[[Trial], None] = lambda trial: None  # called once a trial's end is recorded
        self._queue: deque[Request] = deque()  # the pending requests that the loop has not yet taken
        self._tried = {trial.candidate.identity for trial in self.trials.values()}
        self._deadline = monotonic() + (seconds_in(search.time) if search.time else math.inf)
        self._retry_after_false_start()

    @abstractmethod
    def plan(self, wanted: int) -> None:
        """Call `train` up to `wanted` times, unless there is nothing to do before more is known."""

    @abstractmethod
    def review(self, trial: Trial) -> None:
        """Decide on a running trial whose requests have all ended before its last epoch."""

    def pick(self, trials: Sequence[Trial]) -> Trial | None:
        """Return the trial that this sampler takes for the best of `trials`."""
        return next(iter(ranked(trial for trial in trials if trial.state == "COMPLETE" and trial.in_space)), None)

    # What the loop and the command call.

    def next_request(self, wanted: int) -> Request | None:
        if self._is_out_of_time():
            return None
        if wanted > 1:
            wanted = min(wanted, self._room_for_pending())
        if not self._queue and wanted > 0:
            self.plan(wanted)
        return self._queue.popleft() if self._queue else None

    def on_start(self, request: Request) -> None:
        self.pending[request] = True

    def on_epoch(self, request: Request) -> bool:
        return self._reread(request).state != "FAIL" and not self._is_out_of_time()

    def on_end(self, request: Request, failure: Failure | None) -> None:
        del self.pending[request]
        trial = self._reread(request)
        if trial.finished:
            return
        if failure:
            self.finish(trial, "FAIL", failure.reason)
            self._stop_if_all_fail(failure.reason)
        elif all(other.trial != trial.number for other in self.pending):
            if len(trial.epochs) >= trial.candidate.epochs:
                self.finish(trial, "COMPLETE")
            else:
                self.review(trial)

    def stop(self) -> None:
        """Pause each training at the end of its epoch, as when `search.time` is over."""
        self._deadline = monotonic()

    def progress(self) -> Progress:
        trials = list(self.trials.values())
        outside = sum(not baseline.in_space for baseline in self.candidates.baselines)
        return Progress(
            trials,
            started={request.trial for request, taken in self.pending.items() if taken and request.trial is not None},
            budget=int(min(self.search.trials, self.candidates.max_count + outside)),
            done=sum(1 if trial.finished else len(trial.epochs) / trial.candidate.epochs for trial in trials),
            deadline=self._deadline,
        )

    # What a sampler's `plan` and `review` call.

    def add(self, candidate: Candidate) -> Trial:
        trial = self.log.add(candidate, self.candidates.attributes(candidate))
        self.trials[trial.number] = trial
        self._tried.add(candidate.identity)
        return trial

    def train(self, trial: Trial, until: int, seeds: Iterable[int] | None = None) -> None:
        """Ask for `seeds`, or else those of `search.seeds`. They go first, so that a worker keeps its training."""
        if trial.state == "WAITING":
            self.trials[trial.number] = self.log.set_state(trial.number, "RUNNING")
        if seeds is None:
            seeds = list(trial.histories)[: self.search.seeds]
            until = max(until, *(len(trial.histories[seed]) for seed in seeds))  # a seed that was added catches up
        requests = [Request(trial.candidate, seed, until, trial.number) for seed in seeds]
        self._queue.extendleft(reversed(requests))
        self.pending |= dict.fromkeys(requests, False)

    def pause(self, trial: Trial) -> None:
        self.trials[trial.number] = self.log.set_state(trial.number, "WAITING")

    def finish(self, trial: Trial, state: str, failure: str | None = None) -> None:
        self.trials[trial.number] = self.log.set_state(trial.number, state, failure=failure)
        for request in [request for request in self._queue if request.trial == trial.number]:
            self._queue.remove(request)
            del self.pending[request]
        self.on_finish(self.trials[trial.number])

    def is_new(self, candidate: Candidate) -> bool:
        return candidate.identity not in self._tried

    def waiting_trials(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.state == "WAITING"]

    def pending_trials(self) -> list[Trial]:
        return [self.trials[request.trial] for request in self.pending if request.trial is not None]

    def next_baseline(self) -> Candidate | None:
        return next(filter(self.is_new, self.candidates.baselines), None)

    def retuned_baseline(self, leader: Trial | None) -> Candidate | None:
        """Return a baseline with the leader's recipe, if one is due: now and then, and among the last trials."""
        if leader is None:
            return None
        for baseline in self.candidates.baselines:
            tried = sum(trial.baseline == baseline.baseline for trial in self.trials.values())
            if self.is_ending() or tried <= len(self.trials) // _TRIALS_PER_RETUNING:
                candidate = self.candidates.retuned(baseline, recipe_in(leader.params))
                if candidate and self.is_new(candidate):
                    return candidate
        return None

    def is_ending(self) -> bool:
        """Return whether the trials that are left may all be needed for the baselines."""
        return self.search.trials - len(self.trials) <= len(self.candidates.baselines)

    def awaits_leader(self) -> bool:
        """Return whether the last trials must wait for trainings that could change the leader's recipe."""
        has_recipe = bool(recipe_in(self.candidates.distributions))
        return has_recipe and self.is_ending() and any(not trial.baseline for trial in self.pending_trials())

    def _reread(self, request: Request) -> Trial:
        assert request.trial is not None
        self.trials[request.trial] = self.log.trial(request.trial)
        return self.trials[request.trial]

    def _is_out_of_time(self) -> bool:
        return monotonic() >= self._deadline

    def _room_for_pending(self) -> int:
        """Return how many more trials may be chosen only to fill stacks. A sampler that learns must leave some."""
        share = 1 if self.search.sampler == "grid" else _MAX_PENDING_SHARE
        return math.ceil(share * self.search.trials) - len(self.pending) // self.search.seeds

    def _stop_if_all_fail(self, reason: str) -> None:
        finished = [trial for trial in self.trials.values() if trial.finished]
        # Retries do not count, or three unlucky candidates would stop every start.
        if sum(not trial.is_retry for trial in finished) < FAILURES_THAT_STOP or not _failed_alike(finished):
            return
        furthest = max(len(trial.epochs) for trial in finished)
        if all(len(trial.epochs) <= furthest for trial in self.trials.values()):
            raise InputError(
                f"The first {len(finished)} trials all failed alike, so the search has stopped. {reason}\n"
                "If the cause lies outside the space, fix it: the same command then tries them again."
            )

    def _retry_after_false_start(self) -> None:
        """Reopen the failed trials if nothing has ever worked, since the machine was then the likely cause."""
        finished = [trial for trial in self.trials.values() if trial.finished]
        if len(finished) >= min(FAILURES_THAT_STOP, self.search.trials) and _failed_alike(finished):
            for trial in finished:
                self.trials[trial.number] = self.log.set_state(trial.number, "WAITING", failure=None, is_retry=True)


def _failed_alike(trials: list[Trial]) -> bool:
    """Return whether all failed for one reason. Numbers are ignored, such as an epoch or an amount of memory."""
    reasons = {re.sub(r"[\d.]+( ?[KMG]iB)?", "", trial.failure or "") for trial in trials}
    return len(reasons) == 1 and all(trial.state == "FAIL" for trial in trials)
