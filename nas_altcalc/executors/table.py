"""Trainings that are looked up in a table of finished ones. Time passes by the CPU seconds that they once took."""

from collections.abc import Callable, Sequence

from nas_altcalc.runs.loop import Loop, Request
from nas_altcalc.training.epoch import Epoch


class TableExecutor:
    def __init__(self, look_up: Callable[[Request], Sequence[Epoch]], after_epoch: Callable[[], bool]) -> None:
        """`look_up` gives all epochs of a request's training. The work stops when `after_epoch` gives False."""
        self.seconds = 0.0
        self._look_up, self._after_epoch = look_up, after_epoch
        self._trained: dict[str, int] = {}  # in the checkpoints' place

    def run(self, loop: Loop) -> None:
        while request := loop.next_request():
            loop.on_start(training := request.training)
            epochs, goes_on = self._look_up(request), True
            while goes_on:
                done = self._trained[training] = self._trained.get(training, 0) + 1
                self.seconds += epochs[done - 1].cpu_seconds
                goes_on = loop.on_epochs(training, epochs[:done])
                if not self._after_epoch():
                    return
