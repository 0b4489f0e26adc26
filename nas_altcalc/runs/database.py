"""A copy of the study in a database, for Optuna's tools. Only a search connects, and only to the URL that it is given.

The password stays in this process: all that is stored or shown is the URL without it.
"""

import hashlib
from pathlib import Path

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage, RDBStorage
from optuna.trial import FrozenTrial
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from nas_altcalc.messages import InputError, note
from nas_altcalc.runs.folder import Run

_CONNECT_SECONDS = 10
_SECRET_OPTIONS = ("password", "passwd", "pwd", "sslpassword")
_SOURCE = "nas_altcalc:study"  # the name of the journal's study that was copied, which changes with the space


class Mirror:
    def __init__(self, run: Run, database: BaseStorage) -> None:
        """A copy of a folder has another name here than the original, so that neither writes to the other's study."""
        self._run, self._database = run, database
        folder = f"{run.path} {run.path.stat().st_ino} {run.record['starts'][0]['time']}"
        self.name = f"{run.space.settings.name or 'search'}-{hashlib.sha256(ascii(folder).encode()).hexdigest()[:8]}"
        self._study: int | None = None
        self._sent: list[FrozenTrial] = []
        self._lost = False

    def update(self, *, last: bool = False) -> None:
        """The folder holds the run, so an outage stops nothing. The database is then left alone until the `last`."""
        if self._lost and not last:
            return
        try:
            if self._study is None:
                self._study = self._open_study()
                self._sent = self._database.get_all_trials(self._study)
            for trial in self._run.stored_trials():
                self._send(self._study, trial)
        except (SQLAlchemyError, StorageInternalError, KeyError) as error:  # the last if somebody deleted the study
            self._study, self._lost = None, True
            when = "the next search in this folder" if last else "the end of the search"
            note(f"Cannot write to the database: {_explained(error)}. Its study lags behind until {when}.")

    def _open_study(self) -> int:
        source, storage = self._run.record["study"], self._run.storage
        if self.name in optuna.get_all_study_names(self._database):
            study = self._database.get_study_id_from_name(self.name)
            is_current = self._database.get_study_system_attrs(study).get(_SOURCE) == source
            if is_current and self._database.get_n_trials(study) <= len(self._run.study):
                return study
            self._database.delete_study(study)
        directions = storage.get_study_directions(storage.get_study_id_from_name(source))
        study = self._database.create_new_study(directions, self.name)
        self._database.set_study_system_attr(study, _SOURCE, source)
        return study

    def _send(self, study: int, trial: FrozenTrial) -> None:
        database = self._database
        if trial.number == len(self._sent):
            database.create_new_trial(study, trial)
            self._sent.append(trial)
        sent = self._sent[trial.number]
        if sent is trial or sent.state.is_finished():
            return
        place = database.get_trial_id_from_study_id_trial_number(study, trial.number)
        for key in trial.params.keys() - sent.params.keys():
            choices = trial.distributions[key]
            database.set_trial_param(place, key, choices.to_internal_repr(trial.params[key]), choices)
        for epoch in trial.intermediate_values.keys() - sent.intermediate_values.keys():
            database.set_trial_intermediate_value(place, epoch, trial.intermediate_values[epoch])
        for key in trial.user_attrs.keys() - sent.user_attrs.keys():
            database.set_trial_user_attr(place, key, trial.user_attrs[key])
        if trial.state != sent.state:
            database.set_trial_state_values(place, trial.state, trial.values)
        self._sent[trial.number] = trial


def public_url(text: str) -> str:
    """`text` without its password."""
    url = _parsed(text)
    bare = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, url.query)
    return str(bare.difference_update_query(_SECRET_OPTIONS))


def _parsed(text: str) -> URL:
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


def open_database(text: str) -> BaseStorage:
    url, public = _parsed(text), public_url(text)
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
            f"Cannot open the database {public}: {_explained(error)}. "
            "Check `search.storage`. PostgreSQL also takes its password from PGPASSWORD or ~/.pgpass."
        ) from None


def _explained(error: BaseException) -> str:
    """The first line of the database driver's own message, which holds no URL."""
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0].rstrip(".")
