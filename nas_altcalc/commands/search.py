"""Starting or resuming a search."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from optuna import Study
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from nas_altcalc.executors import choose_executor
from nas_altcalc.executors.ray.embedded import environment
from nas_altcalc.executors.ray.joining import refuse_job_copy
from nas_altcalc.executors.signals import exiting_on_termination, uninterrupted
from nas_altcalc.files import PathLike
from nas_altcalc.files.writing import claiming
from nas_altcalc.messages import InputError, note
from nas_altcalc.routing import Config
from nas_altcalc.runs import Loop, Run, Trial
from nas_altcalc.runs.beginning import begin_run, refuse_foreign
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.runs.study import CallbackStudy, in_database, in_journal, open_database, quiet_optuna, study_of
from nas_altcalc.searching import require_sampler, search_policy
from nas_altcalc.searching.policy import Listener, SearchPolicy
from nas_altcalc.searching.ranking import Ranking, sources_of
from nas_altcalc.space import Options, Overrides, Range, Space, SpaceSource
from nas_altcalc.space.loading import read_space, refuse_idle_keys, warn_of_tilted_space
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.task import SequenceTask
from nas_altcalc.views.rows import RunPath

Callback = Callable[[Study, FrozenTrial], object]

BEST_KEPT = 3  # trials whose weights stay, beside the baselines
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
    """Search `space`, or resume the run in `out`, up to a total of `trials`. Return the run folder.

    `time`, such as `2h`, limits this call, after which the running trainings pause at the end of their epochs.
    `address` or RAY_ADDRESS names a Ray cluster to join. With `wait`, it need not yet have a node that fits a trial.

    `sampler` is any of Optuna's, and its draws are trained as drawn. Baselines and pruning work as under
    `sampler: tpe`. An impossible or repeated draw costs no trial: the sampler is told the known score once, and
    otherwise that it was pruned. The search ends if the sampler stops the study, or after 200 such draws in a row. On
    resuming, the sampler is told the earlier trials, but keeps no other state.

    Each of `callbacks` is called as `callback(study, trial)` in this process, once a trial's end is recorded. Trials
    of earlier starts are not reported again. A callback may stop the study, but cannot add trials. With several
    objectives, a trial has no `intermediate_values`.
    """
    keys = {"search.trials": trials, "search.time": time, "search.sampler": None if sampler is None else "custom"}
    space = read_space(space, {**(overrides or {}), **{key: value for key, value in keys.items() if value is not None}})
    require_sampler(space.search, sampler)
    callbacks = _checked(callbacks or ())
    space.require_same_code("The space")
    warn_of_tilted_space(space)
    task = open_task(space.settings.data or "")
    task.check(_each_choice(space))  # what would fail many trials is better said before the first
    folder = default_folder(space) if out is None else Path(out)
    refuse_idle_keys(space, captions=not isinstance(task, SequenceTask), resuming=(folder / RECORD).exists())
    refuse_foreign(folder)
    refuse_job_copy(folder)
    database = open_database(space.search.storage) if space.search.storage else None
    with claiming(folder, "search"), quiet_optuna(), _explaining_lost_writes(folder), exiting_on_termination():
        run = begin_run(folder, space, task)
        policy = search_policy(run.trial_log, run.candidates, run.space.search, sources_of(run), sampler)
        if callbacks:
            policy.on_finish = _calling_back(callbacks, run, policy)
        monitor = _Monitor(run, policy, database, progress)
        try:
            Loop(policy, run.ledger, on_change=monitor.on_change).run(choose_executor(run, task, address, wait))
        finally:
            with uninterrupted():
                monitor.close()
    return RunPath(folder)


def default_folder(space: Space) -> Path:
    return Path("runs", re.sub(r"[^\w.-]+", "-", space.settings.name or "").strip("-.") or "search")


def _each_choice(space: Space) -> list[Config]:
    """Return the baselines, and the typical settings: with each listed value, and with all ranges at their top."""
    listed = [key for key, choice in space.choices.items() if isinstance(choice, Options)]
    tops = {key: choice.nearest(choice.high) for key, choice in space.choices.items() if isinstance(choice, Range)}
    return [*map(space.baseline, space.search.baselines), *space.each_value(listed), space.written(tops)]


class _Monitor:
    """Keeps a search's files, its studies and its user up to date."""

    def __init__(self, run: Run, policy: SearchPolicy, database: BaseStorage | None, listener: Listener | None) -> None:
        self._run, self._policy, self._listener = run, policy, listener
        self._finished = 0  # trials, at the last change
        self._watches_for_ties = True
        self._studies = [in_journal(run)]
        if database:
            self._studies.append(in_database(run, database))
            note(f"The study's name in the database is `{self._studies[-1].name}`.")

    def on_change(self) -> None:
        progress = self._policy.progress()
        if self._watches_for_ties:
            self._warn_of_ties([trial for trial in progress.trials if trial.score is not None])
        finished = sum(trial.finished for trial in progress.trials)
        if finished != self._finished:
            self._finished = finished
            tidy(self._run, progress.trials, spare=BEST_KEPT)
        for study in self._studies:
            study.update(progress.trials)
        if self._listener:
            self._listener(replace(progress, ranking=Ranking(self._run, progress.trials)))

    def close(self) -> None:
        self._run.trial_log.pause_all()
        trials = self._run.trial_log.trials()
        tidy(self._run, trials)
        for study in self._studies:
            study.update(trials, last=True)

    def _warn_of_ties(self, scored: list[Trial]) -> None:
        """Once a trial has ended, say so if the trials cannot be told apart. Two complete trials settle it."""
        if not any(trial.finished for trial in scored):
            return
        tie = _describe_tie(scored)
        self._watches_for_ties = not tie and sum(trial.state == "COMPLETE" for trial in scored) < 2
        if tie:
            note(
                f"{tie}, and a search cannot rank equal scores. If that score is poor, check the data's "
                "--tokenizer and --encoding in `prepare`, or train each trial for longer. If it is perfect, the "
                "task is too easy to tell models apart. Ctrl-C stops the search."
            )


def _describe_tie(trials: list[Trial]) -> str | None:
    name = trials[0].metric.name
    first, *others = {epoch.score for trial in trials for by_seed in trial.epochs for epoch in by_seed}
    if not others and (len(trials) > 1 or first in (0, 1)):  # at an end of the scale, one trial is evidence enough
        return f"Every {name} so far is {first:.3g}"
    final = [trial.score for trial in trials if trial.state == "COMPLETE"]
    if len(final) > 1 and len(set(final)) == 1:
        return f"Every complete trial has the same {name}, {final[0]:.3g}"
    return None


def tidy(run: Run, trials: Collection[Trial], spare: int = 0) -> None:
    """Keep only the checkpoints of trainings that may go on, and the weights of the baselines and the best others.

    At the papers' sizes a checkpoint is about 1 GB. This goes by what is on disk, so it also clears what a killed
    search left. Ranking takes a fit, so it waits until there are more than `spare` weights too many.
    """
    checkpoints = run.checkpoints
    stored = checkpoints.trainings()
    stored -= {trial.candidate.training(seed) for trial in trials if not trial.finished for seed in trial.histories}
    for trial in trials:
        is_complete = trial.state == "COMPLETE"
        for seed, history in trial.histories.items():
            training = trial.candidate.training(seed)
            if training not in stored or (is_complete and len(history) < trial.candidate.epochs):
                continue
            if is_complete and training == trial.candidate.identity and checkpoints.holds(training, len(history)):
                with suppress(OSError):
                    run.weights(trial.number).parent.mkdir(parents=True, exist_ok=True)
                    checkpoints.path(training).replace(run.weights(trial.number))
            checkpoints.delete(training)

    folders = {folder.name: folder for folder in run.path.glob("trials/*/")}
    with_weights = [trial for trial in trials if str(trial.number) in folders]
    unwanted = [trial for trial in with_weights if trial.state in ("PRUNED", "FAIL")]
    ranked = {trial.number for trial in with_weights if trial.state == "COMPLETE" and not trial.baseline}
    if len(ranked) > BEST_KEPT + spare:
        unwanted += [trial for trial in Ranking(run, trials).trials if trial.number in ranked][BEST_KEPT:]
    for trial in unwanted:
        shutil.rmtree(folders[str(trial.number)], ignore_errors=True)


def _checked(callbacks: Iterable[Callback]) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"`callbacks` must be a list of functions of a study and a trial, not {callbacks!r}.")
    return listed


def _calling_back(callbacks: list[Callback], run: Run, policy: SearchPolicy) -> Callable[[Trial], None]:
    """Return what calls the callbacks for a finished trial. It is recorded by then, so a failure loses nothing."""
    derived = study_of(run, policy.trials.values(), run.record["study"])
    # The private Ray has a scratch home, and a logger's settings lie in the user's.
    home = {"HOME": os.environ["HOME"]} if "HOME" in os.environ else {}

    def call_back(trial: Trial) -> None:
        derived.update(policy.trials.values())
        for callback in callbacks:
            study = CallbackStudy(derived.name, derived.storage)
            try:
                with environment(home):
                    callback(study, deepcopy(study.get_trials(deepcopy=False)[trial.number]))
            except Exception as error:
                name = getattr(callback, "__name__", type(callback).__name__)
                cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
                note(f"The callback `{name}` failed for trial {trial.number}, and the search goes on. {cause}.")
            if study.is_stopped:
                policy.stop()

    return call_back


@contextmanager
def _explaining_lost_writes(folder: Path) -> Iterator[None]:
    advice = "Finished trials are kept. Once that is fixed, the same command goes on."
    try:
        yield
    except OSError as error:
        if error.errno not in _STORAGE_FAULTS:
            raise
        raise InputError(f"Cannot write to {error.filename or folder}: {error.strerror}. {advice}") from error
