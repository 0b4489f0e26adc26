"""Optuna studies, derived from a run's trials: for samplers, callbacks, the dashboard, study.journal and a database.

Nothing is ever read back from them, so a study that is lost, damaged or behind costs the run nothing.
"""

import hashlib
import json
import logging
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NoReturn, cast

import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import StorageInternalError
from optuna.samplers import RandomSampler
from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from nas_altcalc.messages import InputError, note
from nas_altcalc.runs.folder import STUDY_JOURNAL, Run
from nas_altcalc.runs.trials import Trial
from nas_altcalc.space.settings import Search
from nas_altcalc.training.records import Metric

_CONNECT_SECONDS = 10
_SECRET_OPTIONS = ("password", "passwd", "pwd", "sslpassword")
_WRITER = re.compile(rb'"worker_id": ?"([0-9a-f-]{36})')  # Optuna marks each line with the UUID of its storage object
_HIDDEN = create_trial(state=TrialState.FAIL)  # holds the number of a hidden trial; samplers ignore failures


def directions(search: Search, metric: Metric) -> list[StudyDirection]:
    """Return the direction of each objective. The score comes first, and the others are costs."""
    score = StudyDirection.MAXIMIZE if metric.higher_is_better else StudyDirection.MINIMIZE
    return [score, *(StudyDirection.MINIMIZE for _ in search.objectives[1:])]


def frozen_trial(trial: Trial, search: Search, distributions: Mapping[str, BaseDistribution]) -> FrozenTrial:
    """Return a trial in Optuna's form."""
    curve = {}
    if len(search.objectives) == 1:  # with several, Optuna keeps no curves
        curve = {epoch: trial.intermediate_value(epoch, search.prune_on) for epoch in range(1, len(trial.epochs) + 1)}
    values = None
    if trial.state == "COMPLETE":
        values = trial.values(search.objectives)
    elif trial.state == "PRUNED" and curve:
        values = [curve[len(curve)]]
    attributes = {
        "routing": trial.routing,
        "fingerprint": trial.fingerprint,
        "model": trial.model,
        "candidate": trial.candidate.key,
        "parameters": trial.parameters,
        "baseline": trial.baseline,
        "outside the space": None if trial.in_space else True,
        "failure": trial.failure,
    }
    return FrozenTrial(
        number=trial.number,
        trial_id=trial.number,
        state=TrialState[trial.state],
        value=None,
        values=values,
        datetime_start=datetime.fromtimestamp(trial.started) if trial.started else None,
        datetime_complete=datetime.fromtimestamp(trial.ended) if trial.ended else None,
        params=dict(trial.params),
        distributions={key: distributions[key] for key in trial.params},
        user_attrs={name: value for name, value in attributes.items() if value is not None},
        system_attrs={"nas_altcalc:config": trial.candidate.config.model_dump(mode="json")},
        intermediate_values=curve,
    )


class DerivedStudy:
    """A study in any of Optuna's storages, which `update` brings in line with the trials."""

    def __init__(
        self,
        directions: list[StudyDirection],
        convert: Callable[[Trial], FrozenTrial],
        trials: Collection[Trial] = (),
        name: str = "search",
        storage: BaseStorage | None = None,
    ) -> None:
        """The storage's study of this name is kept if it is an earlier state of `trials`, and is otherwise replaced."""
        self.name, self.storage, self._convert = name, storage or InMemoryStorage(), convert
        self._sources: dict[int, Trial] = {}  # by number, what each stored trial was last derived from
        with quiet_optuna():
            if name in optuna.get_all_study_names(self.storage) and not self._can_continue(trials):
                optuna.delete_study(study_name=name, storage=self.storage)
            optuna.create_study(study_name=name, storage=self.storage, directions=directions, load_if_exists=True)
        self._id = self.storage.get_study_id_from_name(name)
        self._stored = self.storage.get_all_trials(self._id)
        self.update(trials)

    def update(self, trials: Collection[Trial]) -> None:
        """Write what has changed. `trials` are in the order of their numbers."""
        for trial in trials:
            if self._sources.get(trial.number) is trial:
                continue
            while len(self._stored) < trial.number:
                self._create(_HIDDEN)
            if len(self._stored) == trial.number:
                self._create(self._convert(trial))
            elif not self._stored[trial.number].state.is_finished():
                self._advance(trial.number, self._convert(trial))
            self._sources[trial.number] = trial

    def study(self) -> optuna.Study:
        """Return a new object each time, since Optuna's caches its trials from one `ask` to the next."""
        return optuna.Study(self.name, self.storage, sampler=RandomSampler())

    def _create(self, trial: FrozenTrial) -> None:
        self.storage.create_new_trial(self._id, trial)
        self._stored.append(trial)

    def _advance(self, number: int, new: FrozenTrial) -> None:
        storage, old = self.storage, self._stored[number]
        trial_id = storage.get_trial_id_from_study_id_trial_number(self._id, number)
        for epoch in sorted(new.intermediate_values.keys() - old.intermediate_values.keys()):
            storage.set_trial_intermediate_value(trial_id, epoch, new.intermediate_values[epoch])
        for name in new.user_attrs.keys() - old.user_attrs.keys():
            storage.set_trial_user_attr(trial_id, name, new.user_attrs[name])
        if new.state != old.state:
            storage.set_trial_state_values(trial_id, new.state, new.values)
        self._stored[number] = new

    def _can_continue(self, trials: Collection[Trial]) -> bool:
        """Optuna cannot change a trial's parameters or a finished trial, as a change of the space may require."""
        current = {trial.number: self._convert(trial) for trial in trials}
        stored = self.storage.get_all_trials(self.storage.get_study_id_from_name(self.name))
        is_shorter = len(stored) <= max(current, default=-1) + 1
        return is_shorter and all(_can_become(old, current.get(old.number, _HIDDEN)) for old in stored)


def _can_become(old: FrozenTrial, new: FrozenTrial) -> bool:
    fixed = ["params", "distributions", "user_attrs"]
    if old.state.is_finished():
        fixed += ["state", "values", "intermediate_values"]
    is_prefix = old.intermediate_values.items() <= new.intermediate_values.items()
    return is_prefix and all(getattr(old, name) == getattr(new, name) for name in fixed)


def study_of(run: Run, trials: Collection[Trial], name: str, storage: BaseStorage | None = None) -> DerivedStudy:
    search = run.space.search
    convert = partial(frozen_trial, search=search, distributions=run.candidates.distributions)
    return DerivedStudy(directions(search, run.metric), convert, trials, name, storage)


class StoppableStudy(optuna.Study):
    """A study that can be stopped outside `optimize`, which a search does not call."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True


class CallbackStudy(StoppableStudy):
    """The study that a callback gets. A trial that it added would never be trained."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError("a callback cannot add or end trials. To have a model tried, list it in `search.baselines`")

    add_trial = enqueue_trial = ask = tell = optimize = _refuse


@contextmanager
def quiet_optuna() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


class PublishedStudy:
    """A derived study that is kept up to date for Optuna's tools. A failure to write it does not stop the search."""

    def __init__(self, run: Run, name: str, destination: str, open_storage: Callable[[], BaseStorage]) -> None:
        self.name = name
        self._run, self._destination, self._open_storage = run, destination, open_storage
        self._study: DerivedStudy | None = None
        self._has_failed = False

    def update(self, trials: Collection[Trial], *, last: bool = False) -> None:
        """After a failure, only the `last` call tries again."""
        if self._has_failed and not last:
            return
        study, self._study = self._study, None  # so that an interrupted update makes the next one start afresh
        try:
            study = study or study_of(self._run, trials, self.name, self._open_storage())
            study.update(trials)
            self._study = study
        except (OSError, SQLAlchemyError, StorageInternalError, KeyError) as error:  # KeyError: the study was deleted
            self._has_failed = True
            when = "the next search in this folder" if last else "the end of the search"
            note(f"Cannot write to {self._destination}: {_root_cause(error)}. Its study lags behind until {when}.")


def in_journal(run: Run) -> PublishedStudy:
    """Return the study in the run folder, which each start writes anew."""
    path = run.path / STUDY_JOURNAL

    def open_storage() -> BaseStorage:
        _clear_journal(path)
        # The search holds the folder, so no lock on disk is needed. Optuna keeps its locks' base class private.
        return JournalStorage(_UnsyncedFile(str(path), cast(Any, threading.Lock())))

    return PublishedStudy(run, run.record["study"], str(path), open_storage)


def _clear_journal(path: Path) -> None:
    """Delete the journal, or rename it if several processes wrote to it, since it may then hold notes."""
    if not path.exists():
        return
    writers = set(_WRITER.findall(path.read_bytes()))
    if len(writers) <= 1:
        path.unlink()
        return
    names = (path.with_name(f"study.earlier-{number}.journal") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    note(f"{path} is written anew. The earlier one may hold notes from Optuna's tools, and is kept as {kept.name}.")


class _UnsyncedFile(JournalFileBackend):
    """Optuna's journal file, without the wait for the disk after each line."""

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with Path(self._file_path).open("a") as file:
            file.writelines(json.dumps(log, separators=(",", ":")) + "\n" for log in logs)


def in_database(run: Run, database: BaseStorage) -> PublishedStudy:
    """Return the run's study in a database. A copy of the folder gets another name, and so another study."""
    folder = f"{run.path} {run.path.stat().st_ino} {run.record['starts'][0]['time']}"
    name = f"{run.space.settings.name or 'search'}-{hashlib.sha256(ascii(folder).encode()).hexdigest()[:8]}"
    return PublishedStudy(run, name, "the database", lambda: database)


def open_database(text: str) -> BaseStorage:
    """Connect to a URL. Its password stays in this process: all that is stored or shown is `public_url`."""
    url, public = _parse_url(text), public_url(text)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    timeout = {"connect_timeout": _CONNECT_SECONDS} if url.get_backend_name() == "postgresql" else {}
    # A search is idle for hours on end, and servers drop idle connections.
    options = {"pool_pre_ping": True, "connect_args": timeout}
    try:
        return RDBStorage(url.render_as_string(hide_password=False), engine_kwargs=options)
    except ImportError:
        raise InputError(
            f"The driver for {public} is not installed. For PostgreSQL: pip install 'psycopg[binary]'."
        ) from None
    except (SQLAlchemyError, StorageInternalError) as error:
        raise InputError(
            f"Cannot open the database {public}: {_root_cause(error)}. "
            "Check `search.storage`. PostgreSQL also takes its password from PGPASSWORD or ~/.pgpass."
        ) from None


def public_url(text: str) -> str:
    """Return a database's URL without its password."""
    url = _parse_url(text)
    bare = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, url.query)
    return str(bare.difference_update_query(_SECRET_OPTIONS))


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or text.count("@") > 1:  # a stray @ would pass the password's end off as the host
        raise InputError(
            "`search.storage` is not a database URL. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
            "with %40 for an @ in the user or the password."
        )
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise InputError("`search.storage` names a database in memory, which would keep nothing. Leave it out.")
        url = url.set(database=str(Path(str(url.database)).absolute()))
    return url


def _root_cause(error: BaseException) -> str:
    """Return the first line of the innermost message. A database driver's holds no URL."""
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0].rstrip(".")
