"""Running trainings on Ray Tune. Import this only once Ray has been started: it imports Ray.

Each of Tune's trials is one worker. Tune places it, asks it for one step after another, and tells of its death. It
decides nothing and keeps no record: its searcher, scheduler and callback only relay to the `Dispatcher`.
"""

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

from nas_altcalc.executors.dispatch import Dispatcher
from nas_altcalc.executors.faults import NOTHING_IS_SPENT, Failure, Fault
from nas_altcalc.executors.job import Outcome
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.embedded import environment
from nas_altcalc.executors.ray.nodes import Nodes, Notify, check_access
from nas_altcalc.executors.ray.quarantine import Quarantine
from nas_altcalc.executors.ray.startup import cause_of
from nas_altcalc.executors.ray.watchdog import Watchdog
from nas_altcalc.executors.ray.worker import Allotment, StepResult, Worker
from nas_altcalc.executors.signals import uninterrupted
from nas_altcalc.messages import InputError, note
from nas_altcalc.runs.loop import Loop
from nas_altcalc.space.settings import Resources
from nas_altcalc.training.task import Task

RETRIES = 2  # after a worker's death, counted anew from each epoch gained
REST_SECONDS = 120  # that a worker without work is kept, since a new one takes long to start
_START_SECONDS = 60  # for which work is left for a worker that is starting
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # Tune reads it once, so the relay keeps the limit as a cluster grows
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # or Tune would restart that worker by itself
}


def run_on_tune(
    loop: Loop, task: Task, resources: Resources, access: Access, *, joined: bool, wait: bool, logs: Path
) -> None:
    notify = cache(note)  # each notice once
    nodes = Nodes(resources, logs, may_grow=joined and wait)
    nodes.require_room(notify, joined=joined)
    if joined:
        nodes.roll_call().wait(notify)
        check_access(access, nodes, notify)
    relay = _Relay(loop, Dispatcher(loop, task, resources.stack, notify), access, nodes, notify)
    try:
        with tempfile.TemporaryDirectory() as scratch, environment(_TUNE_SETTINGS):
            tune.run(
                Worker,
                search_alg=_Searcher(relay),
                scheduler=_Scheduler(relay),
                callbacks=[relay],
                num_samples=-1,
                resources_per_trial=tune.PlacementGroupFactory([nodes.bundle]),
                max_failures=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                trial_dirname_creator=lambda trial: trial.trial_id,
                storage_path=scratch,
                raise_on_failed_trial=False,
                verbose=0,
            )
    except _Leave as leaving:
        if leaving.error:
            raise leaving.error from None


class _Leave(BaseException):
    """Ends Tune's run, perhaps with the driver's error. Tune would wrap an `Exception`, or blame a worker for it."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


@contextmanager
def _in_the_driver() -> Iterator[None]:
    try:
        with uninterrupted():
            yield
    except Exception as error:
        raise _Leave(error) from None


class _Relay(tune.Callback):
    """A worker is known by the id of its Tune trial."""

    def __init__(self, loop: Loop, dispatcher: Dispatcher, access: Access, nodes: Nodes, notify: Notify) -> None:
        self._loop, self._dispatcher, self._nodes, self._notify = loop, dispatcher, nodes, notify
        self._allotment = Allotment(access, nodes.bundle["CPU"], nodes.bundle.get("GPU", 0))
        self._starting: dict[str, float] = {}  # since when
        self._running: dict[str, float] = {}  # and when each last had work
        self._spent: set[str] = set()  # those whose device only a new process can use again
        self._furthest: Counter[str] = Counter()  # epochs, by training
        self._deaths: Counter[str] = Counter()  # by training, since it last gained an epoch
        self._false_starts = 0  # of workers, in a row
        self._quarantine, self._watchdog = Quarantine(notify), Watchdog(nodes)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its helpers for a resume of its own, which is never used

    @_in_the_driver()
    def suggest(self, worker: str) -> dict[str, Any] | None:
        """Starts one if there is room, and a request that no other will take. None makes Tune ask again later."""
        if len(self._starting) >= self._nodes.room_for_workers(len(self._running)):
            return None
        free = len(self._starting) + sum(other not in self._dispatcher.groups for other in self._usable())
        if len(self._loop.waiting(free + 1)) <= free:
            return None
        self._starting[worker] = time.monotonic()
        return {"allotment": self._allotment}

    @_in_the_driver()
    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        del self._starting[trial.trial_id]
        self._running[trial.trial_id], self._false_starts = time.monotonic(), 0

    @_in_the_driver()
    def goes_on(self, worker: str, step: StepResult) -> bool:
        """Takes in a worker's step, and assigns its next one."""
        for notice in step.notices:
            self._notify(notice)
        if isinstance(step.outcomes, InputError):
            raise step.outcomes
        if isinstance(step.outcomes, Fault):
            self._quarantine.set_aside(worker, step.device, step.outcomes)
            self._spent.add(worker)
        elif step.outcomes:
            self._on_outcomes(worker, step.device, step.outcomes)
        if (blockage := self._quarantine.blockage(self._nodes.slots())) and not self._nodes.may_grow:
            raise InputError(f"{blockage}\n{NOTHING_IS_SPENT}")

        if worker not in self._usable():
            self._dispatcher.hand_back(worker)
            stays = self._quarantine.holds(worker)
        else:
            if groups := self._dispatcher.assign(worker, step.gpu_memory, self._expected_workers()):
                step.worker.assign.remote(groups)
                self._running[worker] = time.monotonic()
            stays = time.monotonic() < self._running[worker] + REST_SECONDS
        if not stays:
            del self._running[worker]
        return stays

    def _on_outcomes(self, worker: str, device: str, outcomes: list[Outcome]) -> None:
        for group, outcome in zip(self._dispatcher.groups[worker], outcomes, strict=True):
            if not isinstance(outcome, Failure):
                for request, report in zip(group.requests, outcome, strict=True):
                    if not isinstance(report, Failure):
                        self._on_epoch(request.training, len(report[0]), device)
            elif outcome.poisons:
                self._spent.add(worker)
        if failure := self._dispatcher.report(worker, outcomes):
            (request,) = self._dispatcher.requests(worker)
            if self._quarantine.retries(request.training, worker, device, failure, self._nodes.gpus()):
                self._dispatcher.hand_back(worker)
            else:
                self._fail(worker, failure)

    def _on_epoch(self, training: str, epochs: int, device: str) -> None:
        if epochs > self._furthest[training]:  # a long training may be pre-empted any number of times
            self._furthest[training], self._deaths[training] = epochs, 0
        self._quarantine.on_epoch(training, device)

    @_in_the_driver()
    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """The worker has died."""
        worker, error = trial.trial_id, trial.get_pickled_error()
        self._quarantine.release(worker)
        self._running.pop(worker, None)
        if self._starting.pop(worker, None):
            self._on_false_start(error)
        groups = [] if getattr(error, "preempted", False) else self._dispatcher.groups.get(worker)
        if groups and self._dispatcher.report(worker, [Failure("Its worker died.")] * len(groups)):
            self._on_lone_death(worker, error)
        self._dispatcher.hand_back(worker)

    def _on_lone_death(self, worker: str, error: Exception | None) -> None:
        (request,) = self._dispatcher.requests(worker)
        self._deaths[request.training] += 1
        if self._deaths[request.training] > RETRIES:
            cause = error.cause if isinstance(error, RayTaskError) else "The usual cause is too little memory."
            self._fail(worker, Failure(f"Its worker died {RETRIES + 1} times in a row. {cause}", may_pass=True))
        else:
            name = "A training" if request.trial is None else f"Trial {request.trial}"
            note(f"{name} lost its worker, and will be retried.")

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
        if not self._loop.has_work():
            raise _Leave  # and leaving Ray ends the workers, also those that still wait for a node
        self._watchdog(bool(self._running))

    def _fail(self, worker: str, failure: Failure) -> None:
        (request,) = self._dispatcher.requests(worker)
        self._quarantine.acquit(request.training)
        del self._deaths[request.training]
        self._dispatcher.fail(worker, failure)

    def _usable(self) -> list[str]:
        return [worker for worker in self._running if not (worker in self._spent or self._quarantine.holds(worker))]

    def _expected_workers(self) -> int:
        """With those that are about to start, unless they only stand for the demand that an autoscaler is shown."""
        starting = sum(time.monotonic() < since + _START_SECONDS for since in self._starting.values())
        return len(self._usable()) + max(min(starting, self._nodes.slots() - len(self._running)), 0)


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
