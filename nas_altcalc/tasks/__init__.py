"""What a model is trained to do. Each folder implements `training.task.Task`."""

from pathlib import Path
from typing import cast

from nas_altcalc.files import PathLike
from nas_altcalc.routing import DataSizes
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.training.task import Task


def open_task(source: PathLike) -> Task:
    """Open the task of a data file that `prepare` wrote, of the word `demo`, or of `task:NAME`. This imports torch."""
    from nas_altcalc.tasks.captioning.store import open_dataset
    from nas_altcalc.tasks.captioning.task import Captioning
    from nas_altcalc.tasks.sequences.task import open_sequence_task

    source = str(source)
    if _is_captioning(source):
        return Captioning(open_dataset(source))
    return cast(Task, open_sequence_task(source))  # mypy takes its cached properties for read-only


def dimensions_of(source: str) -> DataSizes:
    """Return the sizes that the data gives a model. For captioning, this imports no torch."""
    from nas_altcalc.tasks.captioning.store import open_dataset

    if _is_captioning(source):
        return open_dataset(source).dimensions
    return open_task(source).dimensions


def _is_captioning(source: str) -> bool:
    from nas_altcalc.tasks.data_file import task_of

    return source == "demo" or (not source.startswith(TASK_PREFIX) and task_of(Path(source)) == "captioning")
