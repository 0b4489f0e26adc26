"""Where trainings run: on Ray Tune, in this process, or not at all, from a table. Each implements `Executor`."""

from collections.abc import Callable, Sequence

from nas_altcalc.messages import note
from nas_altcalc.runs import Run
from nas_altcalc.runs.loop import Executor, Loop, Request
from nas_altcalc.training.records import Epoch
from nas_altcalc.training.task import Task


def choose_executor(run: Run, task: Task, address: str | None, wait: bool) -> Executor:
    """Return the executor that `resources.executor` names, or Ray if there is an `address`. This imports torch."""
    from nas_altcalc.executors.in_process import InProcessExecutor
    from nas_altcalc.executors.ray import RayExecutor

    resources = run.space.resources
    if "decoding_time" in run.space.search.objectives:
        if resources.stack not in ("auto", 1):
            note("`resources.stack` has no effect: `decoding_time` can only be measured on a model alone.")
        resources = resources.model_copy(update={"stack": 1})
    if resources.executor == "in_process" and not address:
        return InProcessExecutor(task, run.checkpoints, resources)
    return RayExecutor(task, run.checkpoints, resources, address, wait)


class TableExecutor:
    """Looks trainings up in a table of finished ones. Its clock advances by the CPU seconds that they once took."""

    def __init__(self, look_up: Callable[[Request], Sequence[Epoch]], after_epoch: Callable[[], bool]) -> None:
        """`look_up` returns all epochs of a request's training. The work stops when `after_epoch` returns False."""
        self.seconds = 0.0
        self._look_up, self._after_epoch = look_up, after_epoch
        self._epochs_done: dict[str, int] = {}  # by training, instead of checkpoints

    def run(self, loop: Loop) -> None:
        while request := loop.next_request():
            training, epochs = request.training, self._look_up(request)
            loop.on_start(training)
            goes_on = True
            while goes_on:
                done = self._epochs_done[training] = self._epochs_done.get(training, 0) + 1
                self.seconds += epochs[done - 1].cpu_seconds
                goes_on = loop.on_epochs(training, epochs[:done])
                if not self._after_epoch():
                    return
