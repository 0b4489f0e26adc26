"""Timing a few steps of some models on the executor that a search would use, and watching its memory."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from nas_altcalc.routing import Config
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.training.schedules import steps_per_pass
from nas_altcalc.training.task import Task

_FEWEST_EXAMPLES = 32  # to validate on; fewer would be far slower each than in a full batch


@dataclass
class Excerpt:
    """A training whose epochs are cut short, with its steps and its validation in the same proportion."""

    config: Config  # of the whole
    share: float  # of a whole epoch
    requests: list[Request]  # one for each member of a stack
    times: list[float] = field(default_factory=list)  # of the first member: its start, and the end of both epochs
    failure: str | None = None

    @classmethod
    def of(cls, config: Config, task: Task, steps: int, members: int) -> "Excerpt":
        training = config.training
        all_steps = training.steps_per_epoch or steps_per_pass(task.sizes["train"], training)
        examples = min(training.validation_images or task.sizes["val"], task.sizes["val"])
        steps = min(max(steps, math.ceil(all_steps * _FEWEST_EXAMPLES / examples)), all_steps)
        changes = {
            "steps_per_epoch": steps,
            "validation_images": max(round(examples * steps / all_steps), 2),
            "epochs": max(training.epochs * all_steps // steps, 2),  # a long training is compiled, a short one not
            "self_critical": None,
        }
        candidate = Candidate.of(config.model_copy(update={"training": training.model_copy(update=changes)}))
        return cls(config, steps / all_steps, [Request(candidate, seed, until=2) for seed in range(members)])


class Rehearsal:
    """A policy that asks for two epochs of each excerpt. The first warms up, and the second is the measure."""

    def __init__(self, excerpts: list[Excerpt]) -> None:
        self._queue = deque(request for excerpt in excerpts for request in excerpt.requests)
        self._led_by = {excerpt.requests[0]: excerpt for excerpt in excerpts}

    def next_request(self, wanted: int) -> Request | None:
        return self._queue.popleft() if self._queue else None

    def on_start(self, request: Request) -> None:
        if excerpt := self._led_by.get(request):
            excerpt.times = [time.monotonic()]

    def on_epoch(self, request: Request) -> bool:
        self.on_end(request, None)
        return True

    def on_end(self, request: Request, failure: str | None) -> None:
        if excerpt := self._led_by.get(request):
            excerpt.times.append(time.monotonic())
            excerpt.failure = failure


@contextmanager
def watching_memory() -> Iterator[list[dict[int, int]]]:
    """Yields a growing list of readings: the bytes of this process and of each below it, by process id."""
    readings: list[dict[int, int]] = []
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.1 if readings else 0):
            readings.append(_reading())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield readings
    finally:
        ended.set()
        thread.join()
        readings.append(_reading())


def _reading() -> dict[int, int]:
    """The libraries that they all map count once, for this process."""
    me = psutil.Process()
    sizes = {me.pid: me.memory_info().rss}
    for process in me.children(recursive=True):
        with suppress(psutil.Error):
            memory = process.memory_info()
            sizes[process.pid] = memory.rss - getattr(memory, "shared", 0)
    return sizes
