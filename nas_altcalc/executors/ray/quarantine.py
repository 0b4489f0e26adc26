"""Which devices are set aside, and whether a training that failed on one is tried again. Nothing here imports Ray.

Ray cannot be told to avoid a device. So the worker that met the fault stays on it, idle, and the retry goes elsewhere.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from nas_altcalc.executors.faults import Failure, Fault

ASIDE_SECONDS = 600  # after which a device gets another training
TRIES = 3  # of a training whose failure may pass


@dataclass
class _Hold:
    device: str
    reason: str
    until: float
    suspect: str | None  # the training that may be to blame instead, until its retry has told


class Quarantine:
    def __init__(self, notify: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._notify, self._clock = notify, clock
        self._holds: dict[str, _Hold] = {}  # by worker
        self._failed_on: dict[str, list[str]] = defaultdict(list)  # devices, by training, since its last epoch

    def set_aside(self, worker: str, device: str, fault: Fault) -> None:
        self._holds[worker] = _Hold(device, fault.reason, self._clock() + ASIDE_SECONDS, suspect=None)
        self._announce(self._holds[worker])

    def retries(self, training: str, worker: str, device: str, failure: Failure, gpus: int) -> bool:
        """False if the candidate is to blame. `gpus` is how many the cluster has for trials."""
        tried = self._failed_on[training]
        tried.append(device)
        witnesses = TRIES if failure.may_pass else 2 if failure.out_of_memory else 1
        if len(set(tried)) < witnesses and gpus > len({hold.device for hold in self._holds.values()} | set(tried)):
            self._holds[worker] = _Hold(device, failure.reason, self._clock() + ASIDE_SECONDS, suspect=training)
            return True
        return failure.may_pass and len(tried) < TRIES

    def on_epoch(self, training: str, device: str) -> None:
        """It trains here, so the devices that it failed on were at fault."""
        for hold in self._holds.values():
            if hold.suspect == training and hold.device != device:
                hold.suspect, hold.reason = None, f"A training that runs elsewhere failed there. {hold.reason}"
                self._announce(hold)
        self.acquit(training)

    def acquit(self, training: str) -> None:
        """Frees the devices that were held only for this training's sake."""
        self._failed_on.pop(training, None)
        self._holds = {worker: hold for worker, hold in self._holds.items() if hold.suspect != training}

    def holds(self, worker: str) -> bool:
        if worker in self._holds and self._holds[worker].until <= self._clock():
            self.release(worker)
        return worker in self._holds

    def release(self, worker: str) -> None:
        self._holds.pop(worker, None)

    def blockage(self, slots: int) -> str | None:
        """Why nothing can train, if faults fill all `slots`. A device that is only suspected is freed instead."""
        if 0 < slots <= len(self._holds):
            self._holds = {worker: hold for worker, hold in self._holds.items() if not hold.suspect}
        if 0 < slots <= len(self._holds):
            return "\n".join({f"{hold.device} cannot train. {hold.reason}": None for hold in self._holds.values()})
        return None

    def _announce(self, hold: _Hold) -> None:
        self._notify(f"{hold.device} is set aside for {ASIDE_SECONDS // 60} minutes. {hold.reason}")
