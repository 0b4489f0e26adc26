"""Running trainings on Ray Tune. Import this only once Ray has been started: it imports Ray.

Each of Tune's trials is one worker. Tune places it, asks it for one step after another, and tells of its death. It
decides nothing and keeps no record: its searcher, scheduler and callback only relay to the `Dispatcher`.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from nas_altcalc.executors.dispatch import Dispatcher
from nas_altcalc.executors.job import NOTHING_IS_SPENT, CudaError, DeviceFault, Outcome
from nas_altcalc.executors.ray.access import Access
from nas_altcalc.executors.ray.embedded import environment
from nas_altcalc.executors.ray.nodes import Nodes, Notify, RollCall, Watchdog, cause_of, check_access
from nas_altcalc.executors.ray.worker import Allotment, StepResult, Worker
from nas_altcalc.executors.signals import uninterrupted
from nas_altcalc.messages import InputError, note
from nas_altcalc.runs.loop import Failure, Loop
from nas_altcalc.space.settings import Resources
from nas_altcalc.training.task import Task

_MAX_FAILED_STARTS = 2  # workers in a row that may die as they start, for each slot, before the search stops
IDLE_SECONDS = 120  # that a worker without work is kept, since a new one takes long to start
ASIDE_SECONDS = 600  # after which a device that was set aside gets another training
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
        RollCall(nodes).wait(notify)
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
    """Passes Tune's events on to the dispatcher. A worker is known by the id of its Tune trial."""

    def __init__(self, loop: Loop, dispatcher: Dispatcher, access: Access, nodes: Nodes, notify: Notify) -> None:
        self._loop, self._dispatcher, self._nodes, self._notify = loop, dispatcher, nodes, notify
        self._allotment = Allotment(access, nodes.bundle["CPU"], nodes.bundle.get("GPU", 0))
        self._starting: dict[str, float] = {}  # when each of these workers was asked for
        self._running: dict[str, float] = {}  # when each of these last had work
        self._broken: set[str] = set()  # workers whose device only a new process can use again
        self._failed_starts = 0  # in a row
        self._quarantine, self._watchdog = Quarantine(notify), Watchdog(nodes)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its helpers for a resume of its own, which is never used

    @_in_the_driver()
    def suggest(self, worker: str) -> dict[str, Any] | None:
        """Start a worker if there is room, and a request that no other will take. On None, Tune asks again later."""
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
        self._running[trial.trial_id], self._failed_starts = time.monotonic(), 0

    @_in_the_driver()
    def goes_on(self, worker: str, step: StepResult) -> bool:
        """Take in a worker's step and assign its next one. Return False to end the worker."""
        for notice in step.notices:
            self._notify(notice)
        if isinstance(step.outcomes, InputError):
            raise step.outcomes
        if isinstance(step.outcomes, DeviceFault):
            self._quarantine.set_aside(worker, step.device, step.outcomes.reason)
            self._broken.add(worker)
        elif step.outcomes:
            self._on_outcomes(worker, step.device, step.outcomes)
        blockage = self._quarantine.blockage(self._nodes.slots())
        if blockage and not self._nodes.may_grow:
            raise InputError(f"{blockage}\n{NOTHING_IS_SPENT}")

        if worker not in self._usable():
            self._dispatcher.hand_back(worker)
            stays = self._quarantine.holds(worker)
        else:
            groups = self._dispatcher.assign(worker, step.gpu_memory, self._expected_workers())
            if groups:
                step.worker.assign.remote(groups)
                self._running[worker] = time.monotonic()
            stays = time.monotonic() < self._running[worker] + IDLE_SECONDS
        if not stays:
            del self._running[worker]
        return stays

    def _on_outcomes(self, worker: str, device: str, outcomes: list[Outcome]) -> None:
        """Report an epoch to the dispatcher, and tell the quarantine what it shows of the device."""
        groups = self._dispatcher.groups[worker]
        self._dispatcher.report(worker, outcomes)
        for group, outcome in zip(groups, outcomes, strict=True):
            if isinstance(outcome, CudaError):
                self._broken.add(worker)
            if not isinstance(outcome, Failure):
                for request, report in zip(group.requests, outcome, strict=True):
                    if not isinstance(report, Failure):
                        self._quarantine.on_epoch(request.training, device)
            elif group.capacity == 1:
                training = group.requests[0].training
                if self._dispatcher.is_retrying(training):
                    self._quarantine.suspect(worker, device, outcome.reason, training, self._nodes.gpus())
                else:
                    self._quarantine.acquit(training)

    @_in_the_driver()
    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """Take in the death of a worker."""
        worker, error = trial.trial_id, trial.get_pickled_error()
        self._running.pop(worker, None)
        if self._starting.pop(worker, None):
            self._on_failed_start(error)
        groups = self._dispatcher.groups.get(worker)
        if groups and not getattr(error, "preempted", False):
            cause = error.cause if isinstance(error, RayTaskError) else "The usual cause is too little memory."
            death = Failure(f"Its worker died. {cause}", machine_fault=True)
            self._on_outcomes(worker, device="", outcomes=[death] * len(groups))
        self._quarantine.release(worker)  # only a live worker can hold a device
        self._dispatcher.hand_back(worker)

    def _on_failed_start(self, error: Exception | None) -> None:
        self._failed_starts += 1
        if self._failed_starts > _MAX_FAILED_STARTS:
            message = f"Workers die as they start: {cause_of(error)}"
            # Sound nodes may only be slower to start theirs, so each slot has its tries.
            if not self._running and self._failed_starts > _MAX_FAILED_STARTS * self._nodes.slots():
                raise InputError(f"{message}\n{NOTHING_IS_SPENT}")
            self._notify(message)

    @_in_the_driver()
    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if not self._loop.has_work():
            raise _Leave  # and leaving Ray ends the workers, also those that still wait for a node
        self._watchdog(bool(self._running))

    def _usable(self) -> list[str]:
        return [worker for worker in self._running if not (worker in self._broken or self._quarantine.holds(worker))]

    def _expected_workers(self) -> int:
        """Count the usable workers and those about to start, but not those that only show an autoscaler demand."""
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


@dataclass
class _Hold:
    device: str
    reason: str
    until: float
    training: str | None  # that may be to blame instead, until its retry shows which is


class Quarantine:
    """The devices that are set aside after a failure.

    Ray cannot be told to avoid a device. So the worker that met the fault stays on it, idle, and the retry goes
    elsewhere.
    """

    def __init__(self, notify: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._notify, self._clock = notify, clock
        self._holds: dict[str, _Hold] = {}  # by worker

    def set_aside(self, worker: str, device: str, reason: str) -> None:
        """Hold a device that is known to be at fault."""
        self._holds[worker] = _Hold(device, reason, self._clock() + ASIDE_SECONDS, training=None)
        self._announce(self._holds[worker])

    def suspect(self, worker: str, device: str, reason: str, training: str, gpus: int) -> None:
        """Hold the device that a training failed on, if the cluster's `gpus` leave another for its retry."""
        if gpus > len({hold.device for hold in self._holds.values()} | {device}):
            self._holds[worker] = _Hold(device, reason, self._clock() + ASIDE_SECONDS, training)

    def on_epoch(self, training: str, device: str) -> None:
        """The training runs on this device, so the others that it failed on were at fault."""
        for hold in self._holds.values():
            if hold.training == training and hold.device != device:
                hold.training, hold.reason = None, f"A training that runs elsewhere failed there. {hold.reason}"
                self._announce(hold)
        self.acquit(training)

    def acquit(self, training: str) -> None:
        """Free the devices that were held only for this training's sake."""
        self._holds = {worker: hold for worker, hold in self._holds.items() if hold.training != training}

    def holds(self, worker: str) -> bool:
        if worker in self._holds and self._holds[worker].until <= self._clock():
            self.release(worker)
        return worker in self._holds

    def release(self, worker: str) -> None:
        self._holds.pop(worker, None)

    def blockage(self, slots: int) -> str | None:
        """Return why nothing can train, if faults fill all `slots`. Devices that are only suspected are freed."""
        if 0 < slots <= len(self._holds):
            self._holds = {worker: hold for worker, hold in self._holds.items() if not hold.training}
        if 0 < slots <= len(self._holds):
            lines = [f"{hold.device} cannot train. {hold.reason}" for hold in self._holds.values()]
            return "\n".join(dict.fromkeys(lines))
        return None

    def _announce(self, hold: _Hold) -> None:
        self._notify(f"{hold.device} is set aside for {ASIDE_SECONDS // 60} minutes. {hold.reason}")
