"""The driver's choice of what each worker trains in its next epoch. Nothing here imports Ray.

Without stacks that is one training. On a GPU it is a stack for each of several shapes. They are filled up again before
every epoch, so a member that ends costs the others nothing.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal

from nas_altcalc.executors.faults import Failure
from nas_altcalc.executors.job import Group, Outcome
from nas_altcalc.runs.loop import Loop, Request
from nas_altcalc.training.stacked.grouping import SLOTS, slots_for, stack_key, trainings_that_fit
from nas_altcalc.training.task import Task


class Dispatcher:
    def __init__(self, loop: Loop, task: Task, stack: int | Literal["auto"], notify: Callable[[str], None]) -> None:
        """`stack` is the setting `resources.stack`."""
        self._loop, self._task, self._stack, self._notify = loop, task, stack, notify
        self.groups: dict[str, list[Group]] = {}  # by worker, while it trains them
        self._continuing: dict[str, list[Request]] = {}  # by worker, from its report to its next epoch
        self._shape = lru_cache(4096)(lambda candidate: stack_key(candidate.config, task))
        self._fitting: dict[tuple[Hashable, float], int] = {}  # slots, by shape and GPU memory
        self._shape_limits: dict[Hashable, int] = {}  # members, once a stack has run out of memory
        self._training_limits: dict[str, int] = {}  # members beside a training that was in a stack that failed

    def assign(self, worker: str, gpu_memory: float, workers: int = 1) -> list[Group]:
        """Empty if there is nothing to train just now. A CPU has no `gpu_memory`, and `workers` share the work."""
        continuing = self._continuing.pop(worker, [])
        with self._loop.together():
            groups = self._fill(continuing, gpu_memory, workers)
            while not groups and self._loop.waiting(1):  # those that were chosen needed no worker after all
                groups = self._fill([], gpu_memory, workers)
        if groups:
            self.groups[worker] = groups
        return groups

    def report(self, worker: str, outcomes: Sequence[Outcome]) -> Failure | None:
        """Tells the loop of an epoch. Gives the failure of a lone training, for `fail` or `hand_back` to settle."""
        if isinstance(outcomes[0], Failure) and self.groups[worker][0].capacity == 1:
            return outcomes[0]
        continuing = self._continuing[worker] = []
        with self._loop.together():
            for group, outcome in zip(self.groups.pop(worker), outcomes, strict=True):
                if isinstance(outcome, Failure):
                    self._split(group.requests, outcome)
                    continue
                for request, report in zip(group.requests, outcome, strict=True):
                    if isinstance(report, Failure):
                        self._loop.on_failure(request.training, report.for_the_policy)
                    elif self._loop.on_epochs(request.training, *report):
                        continuing.append(request)
        return None

    def fail(self, worker: str, failure: Failure) -> None:
        (request,) = self.requests(worker)
        del self.groups[worker]
        self._loop.on_failure(request.training, failure.for_the_policy)

    def hand_back(self, worker: str) -> None:
        """All its trainings wait for another."""
        self._hand_back([*self.requests(worker), *self._continuing.pop(worker, [])])
        self.groups.pop(worker, None)

    def requests(self, worker: str) -> list[Request]:
        return [request for group in self.groups.get(worker, ()) for request in group.requests]

    def _fill(self, continuing: list[Request], gpu_memory: float, workers: int) -> list[Group]:
        """The continuing trainings, and this worker's share of those that wait."""
        queue = continuing or self._loop.waiting(1)
        if not queue:
            return []
        capacity = self._capacity(queue[0], gpu_memory)
        if capacity == 1:
            self._hand_back(continuing[1:])
            return [Group(queue[:1], 1)] if continuing or self._take(queue[0]) else []

        most = SLOTS[-1] if self._stack == "auto" else self._stack
        idle = max(workers - len(self.groups), 1)  # with this one
        waiting = self._loop.waiting(min(most, capacity) * idle - len(continuing), to_fill_stacks=True)
        elsewhere = sum(len(self.requests(other)) for other in self.groups)
        share = min(math.ceil((len(continuing) + len(waiting) + elsewhere) / workers), most)
        if idle > 1:
            self._hand_back(continuing[share:])
            continuing = continuing[:share]
        if waiting and self._capacity(waiting[0], gpu_memory) == 1:  # it has waited longest, and needs an empty worker
            waiting = []
        return self._stacked(continuing, waiting, share, gpu_memory)

    def _stacked(self, continuing: list[Request], waiting: list[Request], share: int, gpu_memory: float) -> list[Group]:
        """Those that wait are taken one shape after another, so that the stacks are few and large."""
        groups: dict[Hashable, Group] = {}

        def with_member(request: Request) -> dict[Hashable, Group]:
            shape, capacity = self._shape(request.candidate), self._capacity(request, gpu_memory)
            group = groups.get(shape, Group([], capacity))
            return groups | {shape: Group([*group.requests, request], min(group.capacity, capacity))}

        for request in continuing:
            if self._have_room(with_member(request), gpu_memory):
                groups = with_member(request)
            else:
                self._hand_back([request])
        by_shape: dict[Hashable, list[Request]] = {shape: [] for shape in groups}
        for request in waiting:
            by_shape.setdefault(self._shape(request.candidate), []).append(request)
        for request in chain.from_iterable(by_shape.values()):
            if sum(len(group.requests) for group in groups.values()) >= share:
                break
            if self._have_room(with_member(request), gpu_memory) and self._take(request):
                groups = with_member(request)
        # A CPU has no graphs to keep, so its stacks have no empty slots, and a single training is in none.
        return [group if gpu_memory else Group(group.requests, len(group.requests)) for group in groups.values()]

    def _have_room(self, groups: dict[Hashable, Group], gpu_memory: float) -> bool:
        if any(group.capacity < max(len(group.requests), 2) for group in groups.values()):
            return False
        if not gpu_memory:  # only a GPU gains from several stacks at once
            return len(groups) == 1
        shares = (
            slots_for(len(group.requests), group.capacity) / self._fitting[shape, gpu_memory]
            for shape, group in groups.items()
        )
        return sum(shares) <= 1

    def _capacity(self, request: Request, gpu_memory: float) -> int:
        """The most slots that a stack with this training may have. 1 is for one that trains alone."""
        if self._stack == 1 or (self._stack == "auto" and not gpu_memory):
            return 1
        shape = self._shape(request.candidate)
        if shape is None:
            return 1
        if (shape, gpu_memory) not in self._fitting:
            fitting = trainings_that_fit(request.config, self._task, gpu_memory)
            if self._stack != "auto":
                fitting = max(fitting, self._stack)
            elif fitting < SLOTS[0]:  # so few would hardly win back their padding
                fitting = 1
            self._fitting[shape, gpu_memory] = fitting
        limits = [self._shape_limits.get(shape), self._training_limits.get(request.training)]
        return min([self._fitting[shape, gpu_memory], *filter(None, limits)])

    def _take(self, request: Request) -> bool:
        is_taken = self._loop.take(request)
        if is_taken:
            self._loop.on_start(request.training)
        return is_taken

    def _split(self, requests: Sequence[Request], failure: Failure) -> None:
        """No member is blamed for a stack's failure. They try again in halves, and only one that fails alone fails."""
        half = max(len(requests) // 2, 1)
        if failure.out_of_memory:
            self._shape_limits[self._shape(requests[0].candidate)] = half
            self._notify(f"A stack of {len(requests)} trainings ran out of memory, so such stacks now hold {half}.")
        else:
            self._training_limits |= {request.training: half for request in requests}
            self._notify(f"A stack failed, so its trainings go on in smaller ones, or alone. {failure.reason}")
        self._hand_back(requests)

    def _hand_back(self, requests: Sequence[Request]) -> None:
        for request in reversed(requests):
            self._loop.hand_back(request.training)
