"""Starting or resuming a search."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.executors import choose_executor
from nas_altcalc.executors.ray.joining import refuse_job_copy
from nas_altcalc.executors.signals import exiting_on_termination, uninterrupted
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.notes import note
from nas_altcalc.routing import Config
from nas_altcalc.runs import Loop, Run, SpaceCandidates
from nas_altcalc.runs.beginning import begin_run, refuse_foreign
from nas_altcalc.runs.database import Mirror, open_database
from nas_altcalc.runs.folder import RECORD, quiet_optuna
from nas_altcalc.searching.policies import search_policy
from nas_altcalc.searching.policies.search import Listener, Progress
from nas_altcalc.searching.ranking import Ranking, sources_of
from nas_altcalc.searching.retention import BEST_KEPT, tidy
from nas_altcalc.space import Options, Overrides, Range, Space, SpaceSource
from nas_altcalc.space.fairness import warn_of_tilted_space
from nas_altcalc.space.loading import read_space, refuse_idle_keys
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.task import SequenceTask
from nas_altcalc.views.rows import RunPath

_STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE)


def search(
    space: SpaceSource,
    out: PathLike | None = None,
    *,
    trials: int | None = None,
    time: str | timedelta | None = None,
    overrides: Overrides = None,
    address: str | None = None,
    wait: bool = False,
    progress: Listener | None = None,
) -> Path:
    """Search `space`, or resume the run in `out`, up to a total of `trials`. Gives the run folder.

    `time`, such as `2h`, limits this call, after which the running trainings pause at the end of their epochs.
    `address` or RAY_ADDRESS names a Ray cluster to join. With `wait`, it need not yet have a node that fits a trial.
    """
    budgets = {key: value for key, value in {"search.trials": trials, "search.time": time}.items() if value is not None}
    space = read_space(space, {**(overrides or {}), **budgets})
    space.require_same_code("The space")
    warn_of_tilted_space(space)
    task = open_task(space.settings.data or "")
    SpaceCandidates(space.on_data(task.dimensions))  # refuses a space that the data leaves empty
    task.check(_each_choice(space))  # what would fail many trials is better said before the first
    folder = default_folder(space) if out is None else Path(out)
    refuse_idle_keys(space, captions=not isinstance(task, SequenceTask), resuming=(folder / RECORD).exists())
    refuse_foreign(folder)
    refuse_job_copy(folder)
    database = open_database(space.search.storage) if space.search.storage else None
    with claiming(folder, "search"), quiet_optuna(), _explaining_lost_writes(folder), exiting_on_termination():
        run = begin_run(folder, space, task)
        if mirror := Mirror(run, database) if database else None:
            note(f"The study's name in the database is `{mirror.name}`.")
        try:
            listener = _noting_zeros(_tidying(run, mirror, progress))
            policy = search_policy(run.study, SpaceCandidates(run.space), run.space.search, sources_of(run))
            loop = Loop(policy, run.ledger, on_change=lambda: listener(policy.progress()))
            loop.run(choose_executor(run, task, address, wait))
        finally:
            with uninterrupted():
                run.study.pause_all()
                tidy(run, run.trials())
                if mirror:
                    mirror.update(last=True)
    return RunPath(folder)


def default_folder(space: Space) -> Path:
    return Path("runs", re.sub(r"[^\w.-]+", "-", space.settings.name or "").strip("-.") or "search")


def _each_choice(space: Space) -> list[Config]:
    """The baselines, and the typical settings with all ranges at their top, and with each listed value in turn."""
    listed = {key: choice.values for key, choice in space.choices.items() if isinstance(choice, Options)}
    tops = {key: choice.nearest(choice.high) for key, choice in space.choices.items() if isinstance(choice, Range)}
    points = [tops, *({key: value} for key, values in listed.items() for value in values)]
    return [*map(space.baseline, space.search.baselines), *map(space.written, [{}, *points])]


def _tidying(run: Run, mirror: Mirror | None, listener: Listener | None) -> Listener:
    finished = 0

    def listen(progress: Progress) -> None:
        nonlocal finished
        if finished != (finished := sum(trial.finished for trial in progress.trials)):
            tidy(run, progress.trials, spare=BEST_KEPT)
        if mirror:
            mirror.update()
        if listener:
            listener(replace(progress, ranking=Ranking(run, progress.trials)))

    return listen


def _noting_zeros(listener: Listener) -> Listener:
    """Once a trial has ended, says so if no epoch of any trial has scored."""
    judged = False

    def listen(progress: Progress) -> None:
        nonlocal judged
        if not judged and any(trial.finished and trial.epochs for trial in progress.trials):
            judged, metric = True, progress.trials[0].metric
            scores = (seed.score for trial in progress.trials for seeds in trial.epochs for seed in seeds)
            if metric.higher_is_better and not any(scores):
                note(
                    f"Every {metric.name} so far is 0, and a search cannot rank zeros. Check the data's --tokenizer "
                    "and --encoding in `prepare`, or train each trial for longer. Ctrl-C stops the search."
                )
        listener(progress)

    return listen


@contextmanager
def _explaining_lost_writes(folder: Path) -> Iterator[None]:
    advice = "Finished trials are kept. Once that is fixed, the same command goes on."
    try:
        yield
    except OSError as error:
        if error.errno not in _STORAGE_FAULTS:
            raise
        raise InputError(f"Cannot write to {error.filename or folder}: {error.strerror}. {advice}") from error
