"""The driver's choice of what each worker trains in its next epoch, and of what is tried again after a failure.

Without stacks a worker gets one training. On a GPU it gets a stack for each of several shapes. The stacks are filled up
again before every epoch, so a member that ends costs the others nothing. Nothing here imports Ray.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal

from nas_altcalc.executors.job import Group, Outcome, OutOfMemory, Report
from nas_altcalc.messages import note
from nas_altcalc.runs.loop import Failure, Loop, Request
from nas_altcalc.training.stacks import SLOTS, slots_for, stack_key, trainings_that_fit
from nas_altcalc.training.task import Task

MAX_TRIES = 3  # of a training whose failures may be the machine's, counted anew whenever it gains an epoch


class Dispatcher:
    """Stands between the loop and an executor's workers. A `gpu_memory` is in bytes, and is 0 on a CPU."""

    def __init__(self, loop: Loop, task: Task, stack: int | Literal["auto"], notify: Callable[[str], None]) -> None:
        """`stack` is the setting `resources.stack`."""
        self._loop, self._task, self._stack, self._notify = loop, task, stack, notify
        self._shape = lru_cache(4096)(lambda candidate: stack_key(candidate.config, task))
        # By worker:
        self.groups: dict[str, list[Group]] = {}  # what it is training
        self._continuing: dict[str, list[Request]] = {}  # what it keeps between its report and its next epoch
        # The limits on a stack's size:
        self._slots_that_fit: dict[tuple[Hashable, float], int] = {}  # by shape and GPU memory
        self._limit_by_shape: dict[Hashable, int] = {}  # once a stack of that shape has run out of memory
        self._limit_by_training: dict[str, int] = {}  # once a stack with that training has failed
        # By training:
        self._most_epochs: Counter[str] = Counter()
        self._failed_tries: Counter[str] = Counter()

    def assign(self, worker: str, gpu_memory: float, workers: int = 1) -> list[Group]:
        """Return what this one of several `workers` trains next, which may be nothing."""
        continuing = self._continuing.pop(worker, [])
        with self._loop.together():
            groups = self._fill(continuing, gpu_memory, workers)
            while not groups and self._loop.waiting(1):  # the chosen requests needed no worker after all
                groups = self._fill([], gpu_memory, workers)
        if groups:
            self.groups[worker] = groups
        return groups

    def report(self, worker: str, outcomes: Sequence[Outcome]) -> None:
        """Take the outcome of each of the worker's groups after an epoch."""
        self._continuing[worker] = []
        with self._loop.together():
            for group, outcome in zip(self.groups.pop(worker), outcomes, strict=True):
                if not isinstance(outcome, Failure):
                    for request, report in zip(group.requests, outcome, strict=True):
                        self._on_report(worker, request, report)
                elif group.capacity == 1:
                    self._retry_or_fail(group.requests[0], outcome)
                else:
                    self._halve_stack(group.requests, outcome)

    def hand_back(self, worker: str) -> None:
        """Let all of the worker's trainings wait for another worker. This counts as no try."""
        self._hand_back([*self._requests(worker), *self._continuing.pop(worker, [])])
        self.groups.pop(worker, None)

    def is_retrying(self, training: str) -> bool:
        return training in self._failed_tries

    def _on_report(self, worker: str, request: Request, report: Report) -> None:
        if isinstance(report, Failure):
            self._retry_or_fail(request, report)
            return
        epochs, details = report
        training = request.training
        # Repeating an epoch is no progress: without a checkpoint, every try begins at the first.
        if len(epochs) > self._most_epochs[training]:
            self._most_epochs[training] = len(epochs)
            del self._failed_tries[training]
        if self._loop.on_epochs(training, epochs, details):
            self._continuing[worker].append(request)

    def _retry_or_fail(self, request: Request, failure: Failure) -> None:
        training = request.training
        if failure.machine_fault:
            self._failed_tries[training] += 1
            if self._failed_tries[training] < MAX_TRIES:
                name = "A training" if request.trial is None else f"Trial {request.trial}"
                note(f"{name} will be retried. {failure.reason}")
                self._hand_back([request])
                return
            reason = f"{failure.reason.rstrip('.')}. The training was tried {MAX_TRIES} times."
            failure = Failure(reason, machine_fault=True)
        del self._failed_tries[training]
        self._loop.on_failure(training, failure)

    def _halve_stack(self, requests: Sequence[Request], failure: Failure) -> None:
        """No member is blamed for a stack's failure. Only a training that goes on to fail alone has failed."""
        half = max(len(requests) // 2, 1)
        if isinstance(failure, OutOfMemory):
            self._limit_by_shape[self._shape(requests[0].candidate)] = half
            self._notify(f"A stack of {len(requests)} trainings ran out of memory, so such stacks now hold {half}.")
        else:
            self._limit_by_training |= {request.training: half for request in requests}
            self._notify(f"A stack failed, so its trainings go on in smaller ones, or alone. {failure.reason}")
        self._hand_back(requests)

    def _fill(self, continuing: list[Request], gpu_memory: float, workers: int) -> list[Group]:
        """Group the continuing trainings with this worker's share of the waiting ones."""
        queue = continuing or self._loop.waiting(1)
        if not queue:
            return []
        capacity = self._capacity(queue[0], gpu_memory)
        if capacity == 1:
            self._hand_back(continuing[1:])
            return [Group(queue[:1], 1)] if continuing or self._take(queue[0]) else []

        max_stack_size = SLOTS[-1] if self._stack == "auto" else self._stack
        idle_workers = max(workers - len(self.groups), 1)  # including this one
        wanted = min(max_stack_size, capacity) * idle_workers - len(continuing)
        waiting = self._loop.waiting(wanted, to_fill_stacks=True)
        elsewhere = sum(len(self._requests(other)) for other in self.groups)
        share = min(math.ceil((len(continuing) + len(waiting) + elsewhere) / workers), max_stack_size)
        if idle_workers > 1:
            self._hand_back(continuing[share:])
            continuing = continuing[:share]
        if waiting and self._capacity(waiting[0], gpu_memory) == 1:  # it has waited longest, and needs an empty worker
            waiting = []
        return self._build_stacks(continuing, waiting, share, gpu_memory)

    def _build_stacks(
        self, continuing: list[Request], waiting: list[Request], share: int, gpu_memory: float
    ) -> list[Group]:
        """The waiting requests are taken one shape after another, so that the stacks are few and large."""
        groups: dict[Hashable, Group] = {}

        def with_member(request: Request) -> dict[Hashable, Group]:
            shape, capacity = self._shape(request.candidate), self._capacity(request, gpu_memory)
            group = groups.get(shape, Group([], capacity))
            return groups | {shape: Group([*group.requests, request], min(group.capacity, capacity))}

        for request in continuing:
            if self._fits(with_member(request), gpu_memory):
                groups = with_member(request)
            else:
                self._hand_back([request])
        by_shape: dict[Hashable, list[Request]] = {shape: [] for shape in groups}
        for request in waiting:
            by_shape.setdefault(self._shape(request.candidate), []).append(request)
        for request in chain.from_iterable(by_shape.values()):
            if sum(len(group.requests) for group in groups.values()) >= share:
                break
            if self._fits(with_member(request), gpu_memory) and self._take(request):
                groups = with_member(request)
        if gpu_memory:
            return list(groups.values())
        # A CPU has no graphs to keep, so its stacks have no empty slots, and a single training needs no stack.
        return [Group(group.requests, len(group.requests)) for group in groups.values()]

    def _fits(self, groups: dict[Hashable, Group], gpu_memory: float) -> bool:
        if any(group.capacity < max(len(group.requests), 2) for group in groups.values()):
            return False
        if not gpu_memory:  # only a GPU gains from several stacks at once
            return len(groups) == 1
        memory_shares = (
            slots_for(len(group.requests), group.capacity) / self._slots_that_fit[shape, gpu_memory]
            for shape, group in groups.items()
        )
        return sum(memory_shares) <= 1

    def _capacity(self, request: Request, gpu_memory: float) -> int:
        """Return the most slots that a stack with this training may have, or 1 if it must train alone."""
        if self._stack == 1 or (self._stack == "auto" and not gpu_memory):
            return 1
        shape = self._shape(request.candidate)
        if shape is None:
            return 1
        if (shape, gpu_memory) not in self._slots_that_fit:
            slots = trainings_that_fit(request.config, self._task, gpu_memory)
            if self._stack != "auto":
                slots = max(slots, self._stack)
            elif slots < SLOTS[0]:  # so few would hardly win back their padding
                slots = 1
            self._slots_that_fit[shape, gpu_memory] = slots
        slots = self._slots_that_fit[shape, gpu_memory]
        return min(slots, self._limit_by_shape.get(shape, slots), self._limit_by_training.get(request.training, slots))

    def _requests(self, worker: str) -> list[Request]:
        return [request for group in self.groups.get(worker, ()) for request in group.requests]

    def _take(self, request: Request) -> bool:
        is_taken = self._loop.take(request)
        if is_taken:
            self._loop.on_start(request.training)
        return is_taken

    def _hand_back(self, requests: Sequence[Request]) -> None:
        for request in reversed(requests):
            self._loop.hand_back(request.training)
