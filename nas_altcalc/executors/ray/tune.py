"""Running jobs on Ray Tune. Import this only once Ray has been started: it imports Ray.

Tune places the jobs and reuses workers. It decides nothing and keeps no record:
its searcher, scheduler and callback only relay to the `Loop`.
"""

import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from nas_altcalc.errors import InputError
from nas_altcalc.executors.faults import NOTHING_IS_SPENT, Failure, Fault
from nas_altcalc.executors.hardware import gpu_memory
from nas_altcalc.executors.job import Report
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.embedded import environment
from nas_altcalc.executors.ray.nodes import Bundle, Nodes, Notify, check_access
from nas_altcalc.executors.ray.quarantine import Quarantine
from nas_altcalc.executors.ray.startup import cause_of
from nas_altcalc.executors.ray.watchdog import Watchdog
from nas_altcalc.executors.ray.worker import Assignment, StepResult, Worker
from nas_altcalc.executors.signals import uninterrupted
from nas_altcalc.executors.stacks import Stacks
from nas_altcalc.runs.loop import Loop, Request
from nas_altcalc.space.settings import Resources
from nas_altcalc.training.task import Task

RETRIES = 2  # after a worker's death, counted anew from each epoch gained

REST_SECONDS = 120  # that a worker without a job is kept, since a new one takes long to start
_UNSEEN_GPU_BYTES = 16 * 2**30  # as assumed of a node that has not joined yet
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # Tune reads it once, so the relay keeps the limit as a cluster grows
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # or Tune would restart that job by itself
}
_log = logging.getLogger(__name__)


def run_on_tune(
    loop: Loop,
    task: Task,
    resources: Resources,
    access: Access,
    *,
    joined: bool,
    wait: bool,
    logs: Path,
) -> None:
    notify = cache(_log.warning)  # each notice once
    nodes = Nodes(resources, logs, may_grow=joined and wait)
    nodes.require_room(notify, joined=joined)
    if joined:
        nodes.roll_call().wait(notify)
    memory = check_access(access, nodes, notify) if joined else gpu_memory()
    stacks = Stacks(loop, task, resources.stack, nodes.bundle.get("GPU", 0) * (memory or _UNSEEN_GPU_BYTES), notify)
    try:
        _tune(_Relay(loop, stacks, access, nodes, notify), nodes.bundle)
    except _Abort as abort:
        raise abort.error from None


def _tune(relay: "_Relay", bundle: Bundle) -> None:
    with tempfile.TemporaryDirectory() as scratch, environment(_TUNE_SETTINGS):
        tune.run(
            Worker,
            search_alg=_Searcher(relay),
            scheduler=_Scheduler(relay),
            callbacks=[relay],
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory([bundle]),
            reuse_actors=True,
            max_failures=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            trial_dirname_creator=lambda trial: trial.trial_id,
            storage_path=scratch,
            raise_on_failed_trial=False,
            verbose=0,
        )


class _Abort(BaseException):
    """Carries the driver's error out through Tune, which would wrap an `Exception` or blame a trial for it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def _in_the_driver() -> Iterator[None]:
    try:
        with uninterrupted():
            yield
    except Exception as error:
        raise _Abort(error) from None


class _Relay(tune.Callback):
    """A job is one of Tune's trials, and is known by that trial's id. A retry is a new job."""

    def __init__(self, loop: Loop, stacks: Stacks, access: Access, nodes: Nodes, notify: Notify) -> None:
        self._stacks = stacks
        self._loop, self._access, self._nodes, self._notify = loop, access, nodes, notify
        self._requests: dict[str, list[Request]] = {}  # of the jobs that have not ended; several are a stack
        self._running: set[str] = set()  # those that have a worker
        self._resting: dict[str, float] = {}  # until when, by the job that has ended
        self._freed = 0  # workers that are on their way to a waiting job
        self._furthest: Counter[str] = Counter()  # epochs, by training
        self._deaths: Counter[str] = Counter()  # by training, since it last gained an epoch
        self._false_starts = 0  # of workers, in a row
        self._quarantine, self._watchdog = Quarantine(notify), Watchdog(nodes)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its helpers for a resume of its own, which is never used

    @_in_the_driver()
    def suggest(self, job: str) -> Any:
        """None makes Tune ask again later."""
        if len(self._requests) - len(self._running) >= self._nodes.queue_length():
            return None
        if not (stack := self._stacks.next(self._vacancies())):
            return None if self._loop.has_work() else Searcher.FINISHED
        self._requests[job], bundle = stack, self._nodes.bundle
        return {"assignment": Assignment(stack, self._access, bundle["CPU"], bundle.get("GPU", 0))}

    @_in_the_driver()
    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._running.add(trial.trial_id)
        self._false_starts, self._freed = 0, max(self._freed - 1, 0)
        self._stacks.start(self._requests[trial.trial_id])

    @_in_the_driver()
    def goes_on(self, job: str, step: StepResult) -> bool:
        for notice in step.notices:
            self._notify(notice)
        if isinstance(step.outcome, InputError):
            raise step.outcome
        if job in self._resting:
            return self._rests(job)
        if isinstance(step.outcome, list):
            return self._on_reports(job, step.device, step.outcome)
        if step.outcome:
            self._on_trouble(job, step.device, step.outcome)
        if (blockage := self._quarantine.blockage(self._nodes.slots())) and not self._nodes.may_grow:
            raise InputError(f"{blockage}\n{NOTHING_IS_SPENT}")
        return self._quarantine.holds(job) and self._loop.has_work()

    def _on_reports(self, job: str, device: str, reports: list[Report]) -> bool:
        for request, report in zip(self._requests[job], reports, strict=True):
            if isinstance(report, Failure):
                continue
            training, epochs = request.training, len(report[0])
            if epochs > self._furthest[training]:  # a long job may be pre-empted any number of times
                self._furthest[training], self._deaths[training] = epochs, 0
            self._quarantine.on_epoch(training, device)
        if self._stacks.report(self._requests[job], reports):
            return True
        pairs = zip(self._end(job), reports, strict=True)
        is_over = all(isinstance(report, tuple) and len(report[0]) == one.candidate.epochs for one, report in pairs)
        self._resting[job] = time.monotonic() + REST_SECONDS * is_over  # any other worker would train on
        return self._rests(job)

    def _rests(self, job: str) -> bool:
        """Tune ends all but one of the workers that no job waits for, as between the rounds of a verdict."""
        if len(self._requests) - len(self._running) > self._freed:
            self._freed += 1
        elif time.monotonic() < self._resting[job] and self._loop.has_work():
            return True
        del self._resting[job]
        return False

    def _on_trouble(self, job: str, device: str, trouble: Failure | Fault) -> None:
        request, *others = stack = self._end(job)
        if others and isinstance(trouble, Failure):
            self._stacks.split(stack, trouble)
        elif not self._quarantine.retries(request.training, job, device, trouble, self._nodes.gpus()):
            self._fail(request, trouble.reason)
        else:
            self._stacks.hand_back(stack)

    @_in_the_driver()
    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """The job's worker has died."""
        self._quarantine.release(job := trial.trial_id)
        if job not in self._requests:
            return  # it only held a device
        error, had_begun, stack = trial.get_pickled_error(), job in self._running, self._end(job)
        if not had_begun:
            self._on_false_start(error)
        counts = had_begun and not getattr(error, "preempted", False)
        if len(stack) == 1:
            self._on_lone_death(stack[0], error, counts)
        elif counts:
            self._stacks.split(stack, Failure("Its worker died."))
        else:
            self._stacks.hand_back(stack)

    def _on_lone_death(self, request: Request, error: Exception | None, counts: bool) -> None:
        self._deaths[request.training] += counts
        if self._deaths[request.training] > RETRIES:
            cause = error.cause if isinstance(error, RayTaskError) else "The usual cause is too little memory."
            self._fail(request, f"Its worker died {RETRIES + 1} times in a row. {cause}")
            return
        self._stacks.hand_back([request])
        name = "A training" if request.trial is None else f"Trial {request.trial}"
        _log.warning("%s lost its worker, and will be retried.", name)

    def _on_false_start(self, error: Exception | None) -> None:
        self._false_starts += 1
        if self._false_starts > RETRIES:
            message = f"Workers die as they start: {cause_of(error)}"
            # Sound nodes may only be slower to start theirs, so each slot has its tries.
            if not self._running and self._false_starts > RETRIES * self._nodes.slots():
                raise InputError(f"{message}\n{NOTHING_IS_SPENT}")
            self._notify(message)

    @_in_the_driver()
    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._watchdog(bool(self._running))

    def _fail(self, request: Request, reason: str) -> None:
        self._quarantine.acquit(request.training)
        del self._deaths[request.training]
        self._loop.on_failure(request.training, reason)

    def _vacancies(self) -> int:
        """Workers without a job, or once all have one, those for which none waits."""
        slots = max(self._nodes.slots(), 1)
        return slots - len(self._requests) % slots

    def _end(self, job: str) -> list[Request]:
        self._running.discard(job)
        return self._requests.pop(job)


class _Searcher(Searcher):
    def __init__(self, relay: _Relay) -> None:
        super().__init__()
        self.relay = relay

    def suggest(self, trial_id: str) -> Any:
        return self.relay.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The relay has heard of it."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger keeps the record."""


class _Scheduler(FIFOScheduler):
    def __init__(self, relay: _Relay) -> None:
        super().__init__()
        self.relay = relay

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return TrialScheduler.CONTINUE if self.relay.goes_on(trial.trial_id, result["step"]) else TrialScheduler.STOP
