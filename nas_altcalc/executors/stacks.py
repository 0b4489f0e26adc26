"""The driver's side of `resources.stack`: which requests go to a worker together. Nothing here imports Ray.

A stack lasts while all its members go on. When one ends, the others wait again, and are stacked anew from their
checkpoints. So a worker needs no word from the driver but whether to go on, and stacks stay full.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Literal

from nas_altcalc.executors.faults import Failure
from nas_altcalc.executors.job import Report
from nas_altcalc.runs.loop import Loop, Request
from nas_altcalc.space.settings import MOST_STACKED
from nas_altcalc.training.stacked.grouping import stack_key, stack_size
from nas_altcalc.training.task import Task

_LOOK_AHEAD = 4  # stacks' worth of requests. A policy may give fewer, so as to choose them with more known.


class Stacks:
    def __init__(
        self, loop: Loop, task: Task, setting: int | Literal["auto"], gpu_memory: float, notify: Callable[[str], None]
    ) -> None:
        """`gpu_memory` is a worker's, and 0 on a CPU."""
        self._loop, self._notify = loop, notify
        self._never = setting == 1 or (setting == "auto" and not gpu_memory)
        self._size = partial(stack_size, setting, task=task, gpu_memory=gpu_memory)
        self._key = lru_cache(4096)(lambda request: stack_key(request.config, task))
        self._fitting: dict[Hashable, int] = {}  # members, by key
        self._company: dict[str, int] = {}  # the most members, by training, once it has been in a stack that failed

    def next(self, idle_workers: int = 1) -> list[Request]:
        """Empty if there is nothing to start just now. A stack leaves the other `idle_workers` their share."""
        if self._never:
            return [request] if (request := self._loop.next_request()) else []
        with self._loop.together():
            stack: list[Request] = []
            while not stack and (waiting := self._loop.waiting(1)):
                first, size = waiting[0], self._most(waiting[0])
                ahead = size * max(_LOOK_AHEAD, idle_workers)
                if size > 1 and len(waiting) <= ahead // 2:  # many at once cost the policy less
                    waiting = self._loop.waiting(ahead)
                size = min(size, math.ceil(len(waiting) / idle_workers))
                for request in waiting:
                    suits = len(stack) < size and self._key(request) == self._key(first) and self._most(request) >= size
                    if suits and self._loop.take(request):
                        stack.append(request)
        return stack

    def start(self, stack: Sequence[Request]) -> None:
        with self._loop.together():
            for request in stack:
                self._loop.on_start(request.training)

    def report(self, stack: Sequence[Request], reports: Sequence[Report]) -> bool:
        """Tells the loop of an epoch. True if the stack goes on as it is."""
        going = []
        with self._loop.together() if len(stack) > 1 else nullcontext():
            for request, report in zip(stack, reports, strict=True):
                if isinstance(report, Failure):
                    self._loop.on_failure(request.training, report.reason)
                elif self._loop.on_epochs(request.training, *report):
                    going.append(request)
        if len(going) < len(stack):
            self.hand_back(going)
        return len(going) == len(stack)

    def split(self, stack: Sequence[Request], failure: Failure) -> None:
        """No member is blamed for a stack's failure. They try again in halves, and only one that fails alone fails."""
        half = len(stack) // 2
        if failure.out_of_memory:
            self._fitting[self._key(stack[0])] = min(half, self._most(stack[0]))
            self._notify(f"A stack of {len(stack)} trainings ran out of memory, so such stacks now hold {half}.")
        else:
            self._company |= {request.training: half for request in stack}
            self._notify(f"A stack failed, so its trainings go on in smaller ones, or alone. {failure.reason}")
        self.hand_back(stack)

    def hand_back(self, stack: Sequence[Request]) -> None:
        for request in reversed(stack):
            self._loop.hand_back(request.training)

    def _most(self, request: Request) -> int:
        if (key := self._key(request)) not in self._fitting:
            self._fitting[key] = self._size(request.config)
        return min(self._fitting[key], self._company.get(request.training, MOST_STACKED))
