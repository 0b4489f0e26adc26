"""Starting or resuming a search."""

import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from optuna import Study
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from nas_altcalc.executors import choose_executor
from nas_altcalc.executors.ray.embedded import environment
from nas_altcalc.executors.ray.joining import refuse_job_copy
from nas_altcalc.executors.signals import exiting_on_termination, uninterrupted
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.messages import InputError, note
from nas_altcalc.routing import Config
from nas_altcalc.runs import Loop, Run, SpaceCandidates, Trial
from nas_altcalc.runs.beginning import begin_run, refuse_foreign
from nas_altcalc.runs.database import Mirror, open_database
from nas_altcalc.runs.folder import RECORD, quiet_optuna
from nas_altcalc.searching.policies import require_sampler, search_policy
from nas_altcalc.searching.policies.search import Listener, Progress, SearchPolicy
from nas_altcalc.searching.ranking import Ranking, sources_of
from nas_altcalc.searching.retention import BEST_KEPT, tidy
from nas_altcalc.space import Options, Overrides, Range, Space, SpaceSource
from nas_altcalc.space.fairness import warn_of_tilted_space
from nas_altcalc.space.loading import read_space, refuse_idle_keys
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.task import SequenceTask
from nas_altcalc.views.rows import RunPath

Callback = Callable[[Study, FrozenTrial], object]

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
    sampler: BaseSampler | None = None,
    callbacks: Iterable[Callback] | None = None,
    progress: Listener | None = None,
) -> Path:
    """Search `space`, or resume the run in `out`, up to a total of `trials`. Gives the run folder.

    `time`, such as `2h`, limits this call, after which the running trainings pause at the end of their epochs.
    `address` or RAY_ADDRESS names a Ray cluster to join. With `wait`, it need not yet have a node that fits a trial.
    `sampler` is any of Optuna's. Each of `callbacks` is called as `callback(study, trial)` when a trial has ended.
    """
    keys = {"search.trials": trials, "search.time": time, "search.sampler": None if sampler is None else "custom"}
    space = read_space(space, {**(overrides or {}), **{key: value for key, value in keys.items() if value is not None}})
    require_sampler(space.search, sampler)
    callbacks = _checked(callbacks or ())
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
            listener = _noting_equal_scores(_tidying(run, mirror, progress))
            policy = search_policy(run.study, SpaceCandidates(run.space), run.space.search, sources_of(run), sampler)
            policy.on_finish = partial(_call_back, callbacks, policy, os.environ.get("HOME"))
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
        count = sum(trial.finished for trial in progress.trials)
        if count != finished:
            finished = count
            tidy(run, progress.trials, spare=BEST_KEPT)
        if mirror:
            mirror.update()
        if listener:
            listener(replace(progress, ranking=Ranking(run, progress.trials)))

    return listen


def _noting_equal_scores(listener: Listener) -> Listener:
    """Once a trial has ended, says so if the trials cannot be told apart. It stops looking when two are complete."""
    judged = False

    def listen(progress: Progress) -> None:
        nonlocal judged
        scored = [] if judged else [trial for trial in progress.trials if trial.score is not None]
        if any(trial.finished for trial in scored):
            finding = _equal_scores(scored)
            judged = bool(finding) or sum(trial.state == "COMPLETE" for trial in scored) > 1
            if finding:
                note(
                    f"{finding}, and a search cannot rank equal scores. If that score is poor, check the data's "
                    "--tokenizer and --encoding in `prepare`, or train each trial for longer. If it is perfect, the "
                    "task is too easy to tell models apart. Ctrl-C stops the search."
                )
        listener(progress)

    return listen


def _equal_scores(trials: list[Trial]) -> str | None:
    name = trials[0].metric.name
    first, *others = {seed.score for trial in trials for seeds in trial.epochs for seed in seeds}
    if not others and (len(trials) > 1 or first in (0, 1)):  # at an end of the scale, one trial is evidence enough
        return f"Every {name} so far is {first:.3g}"
    last = [trial.score for trial in trials if trial.state == "COMPLETE"]
    if len(last) > 1 and len(set(last)) == 1:
        return f"Every complete trial has the same {name}, {last[0]:.3g}"
    return None


def _checked(callbacks: Iterable[Callback]) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"`callbacks` must be a list of functions of a study and a trial, not {callbacks!r}.")
    return listed


def _call_back(callbacks: list[Callback], policy: SearchPolicy, home: str | None, number: int) -> None:
    """The trial is stored by now, so a callback that fails costs only its own work."""
    for callback in callbacks:
        study = policy.study.for_callbacks()
        try:
            # The private Ray has a scratch home, and a logger's settings lie in the user's own.
            with environment({"HOME": home} if home else {}):
                callback(study, deepcopy(policy.study.stored(number)))
        except Exception as error:
            name = getattr(callback, "__name__", type(callback).__name__)
            cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
            note(f"The callback `{name}` failed for trial {number}, and the search goes on. {cause}.")
        if study.is_stopped:
            policy.stop()


@contextmanager
def _explaining_lost_writes(folder: Path) -> Iterator[None]:
    advice = "Finished trials are kept. Once that is fixed, the same command goes on."
    try:
        yield
    except OSError as error:
        if error.errno not in _STORAGE_FAULTS:
            raise
        raise InputError(f"Cannot write to {error.filename or folder}: {error.strerror}. {advice}") from error
