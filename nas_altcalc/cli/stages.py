"""Showing the progress of work that goes through images stage by stage."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from nas_altcalc.cli.common import err, say

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def showing_stages() -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar on a terminal; in a log, a line now and then."""
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
    last_line = time.monotonic()

    def show(stage: str, done: int, total: int | None) -> None:
        nonlocal last_line
        if not bar.tasks or bar.tasks[0].description != stage:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(stage, total=total, completed=done)
        bar.update(bar.task_ids[0], completed=done)
        if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            say(f"{stage}: {done:,}" + (f" of {total:,}" if total else ""))
            last_line = time.monotonic()

    if bar.disable:
        yield show
    else:
        with bar:
            yield show
