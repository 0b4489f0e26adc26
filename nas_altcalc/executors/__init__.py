"""Where trainings run: on Ray Tune, in this process, or not at all, from a table. Each implements `Executor`."""

from nas_altcalc.messages import note
from nas_altcalc.runs import Run
from nas_altcalc.runs.loop import Executor
from nas_altcalc.training.task import Task


def choose_executor(run: Run, task: Task, address: str | None, wait: bool) -> Executor:
    """The one that `resources.executor` names, unless a cluster is. This imports torch."""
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
