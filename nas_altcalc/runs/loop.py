"""The one control loop: a policy asks for trainings, an executor runs them, and the ledger records them.

Policy --Request--> Executor
  ^                    |
  +------ Ledger <-----+
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from nas_altcalc.routing import Config
from nas_altcalc.runs.candidates import Candidate, with_seed
from nas_altcalc.runs.ledger import Details, Ledger
from nas_altcalc.training.records import Epoch


@dataclass(frozen=True)
class Request:
    """Train this candidate, with this seed, up to this epoch."""

    candidate: Candidate
    seed: int
    until: int
    trial: int | None = None  # the number of its trial, in a search
    again: bool = False  # train even if the ledger has the epochs, since their weights are needed and are gone

    @property
    def training(self) -> str:
        return self.candidate.training(self.seed)

    @property
    def config(self) -> Config:
        return with_seed(self.candidate.config, self.seed)


@dataclass(frozen=True)
class Failure:
    """Why a training has ended early. The executor has already tried it as often as is worthwhile."""

    reason: str
    machine_fault: bool = False  # whether it may be the machine's, as a lack of memory or a lost worker may


class Policy(Protocol):
    """Reads the ledger and says what to train next. It does not know how a training runs."""

    def next_request(self, wanted: int) -> Request | None:
        """Return None if there is nothing to train before more is known. With nothing running, that ends the loop.

        `wanted` is above 1 if no worker is waiting, but about so many more requests would fill stacks.
        """

    def on_start(self, request: Request) -> None:
        """Learn that a worker has taken the request."""

    def on_epoch(self, request: Request) -> bool:
        """Return whether a request gets its next epoch. False pauses its training, and ends the request."""

    def on_end(self, request: Request, failure: Failure | None) -> None:
        """Learn that a request is met, paused or failed."""


class Executor(Protocol):
    """Takes requests and gives back epochs. It does not know why a training was asked for."""

    def run(self, loop: "Loop") -> None:
        """Work until `loop.has_work()` is False. The executor makes the calls, since Ray Tune runs its own events."""


class Loop:
    def __init__(self, policy: Policy, ledger: Ledger, on_change: Callable[[], None] = lambda: None) -> None:
        self._policy, self._ledger, self._on_change = policy, ledger, on_change
        self._depth = 0  # of nested `together` blocks
        self._changed = False  # since `on_change` was last called
        self._running: dict[str, Request] = {}  # by training
        self._ready: deque[Request] = deque()  # asked for, and not yet handed out
        self._blocked: list[Request] = []  # whose training is running for another request
        self._idle = False  # whether the policy has had nothing to ask since the last news

    @contextmanager
    def together(self) -> Iterator[None]:
        """Make one event of several calls, such as a stack's reports. `on_change` is called once, at the end."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if self._changed and not self._depth:
                self._changed = False
                self._on_change()

    def run(self, executor: Executor) -> None:
        if self.has_work():  # otherwise Ray need not start
            executor.run(self)

    def has_work(self) -> bool:
        return bool(self._running or self.waiting(1))

    def next_request(self) -> Request | None:
        """Hand out the next request, or return None if there is nothing to start just now."""
        if not self.waiting(1):
            return None
        request = self._ready.popleft()
        self._running[request.training] = request
        return request

    def waiting(self, count: int, *, to_fill_stacks: bool = False) -> list[Request]:
        """Ask the policy until `count` requests wait, and return them, for an executor to choose from with `take`."""
        while self._ready and not self._needs_a_worker(self._ready[0]):
            self._ready.popleft()
        while len(self._ready) < count:
            request = self._ask(count - len(self._ready) + 1 if to_fill_stacks else 1)
            if not request:
                break
            self._ready.append(request)
        return list(self._ready)

    def take(self, request: Request) -> bool:
        """Hand out a waiting request. Return False if it has been met meanwhile, or the time is over."""
        self._ready.remove(request)
        if not self._needs_a_worker(request):
            return False
        self._running[request.training] = request
        if self._policy.on_epoch(request):
            return True
        self._end(request, None)
        return False

    def hand_back(self, training: str) -> None:
        """Let a running request wait for a worker again, before all others."""
        self._ready.appendleft(self._running.pop(training))

    def on_start(self, training: str) -> None:
        with self.together():
            self._changed = True
            self._policy.on_start(self._running[training])

    def on_epochs(self, training: str, epochs: Sequence[Epoch], details: Details | None = None) -> bool:
        """Take all epochs so far, since a resumed training may repeat a report. Return whether to train one more."""
        self._ledger.record(training, epochs, details)
        self._idle, self._changed = False, True
        request = self._running[training]
        with self.together():
            if len(epochs) < request.until and self._policy.on_epoch(request):
                return True
            self._end(request, None)
        return False

    def on_failure(self, training: str, failure: Failure) -> None:
        with self.together():
            self._end(self._running[training], failure)

    def _end(self, request: Request, failure: Failure | None) -> None:
        del self._running[request.training]
        self._ready.extend(self._blocked)
        self._blocked.clear()
        self._idle, self._changed = False, True
        self._policy.on_end(request, failure)

    def _ask(self, wanted: int) -> Request | None:
        if self._idle:
            return None
        with self.together():
            while request := self._policy.next_request(wanted):
                self._changed = True
                if self._needs_a_worker(request):
                    return request
            self._idle = wanted == 1  # a policy that will not choose ahead may still have work for a free worker
        return None

    def _needs_a_worker(self, request: Request) -> bool:
        """End a request whose epochs are recorded, and hold back one whose training runs. No epoch trains twice."""
        if len(self._ledger.epochs(request.training)) >= request.until and not request.again:
            self._idle = False
            self._policy.on_end(request, None)
        elif request.training in self._running:
            self._blocked.append(request)
        else:
            return True
        return False
