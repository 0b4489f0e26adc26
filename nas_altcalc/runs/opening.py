"""Opening a run folder. This is the only module that knows how earlier formats stored a run.

Opening changes no file. The next search stores the converted trials in the ledger, and then raises the version.

Format 1     had no ledger. A trial's epochs were attributes in the study, and each of a verdict's trainings was a file.
Format 2     with `search.storage` kept the study in that database, and study.journal was only a copy.
Up to 4      the trials were in the Optuna study.
"""

import math
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage, JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial
from pydantic import BaseModel, ValidationError

from nas_altcalc.files import PathLike
from nas_altcalc.files.writing import read_json
from nas_altcalc.messages import InputError, require_format
from nas_altcalc.routing import Config, fingerprint
from nas_altcalc.routing.registry import standing_in
from nas_altcalc.runs import own_classes
from nas_altcalc.runs.candidates import Candidate, point_of
from nas_altcalc.runs.folder import FORMAT_VERSION, LEDGER, RECORD, STUDY_JOURNAL, CheckpointStore, Run
from nas_altcalc.runs.ledger import Entry, Journal, Ledger
from nas_altcalc.runs.study import open_database
from nas_altcalc.space import Choice, Space
from nas_altcalc.space.overlay import value_at
from nas_altcalc.training.records import Epoch, former_defaults, upgraded_epoch

FIRST_METRIC = {"name": "CIDEr", "higher_is_better": True, "examples": "images"}  # the only one of format 1
# What a record means by a field that it lacks. Format 1 picked the best score, and made nothing fair by default.
_FIRST_RECORD = {"metric": FIRST_METRIC, "pick": "score", "defaults": "unfair", "revision": ""}
_UNFAIR_DEFAULTS = {"search.tune": "off", "search.match_parameters": "off", "training.output_dropout": "paper"}
_UNRECORDED = {field.name: math.nan for field in fields(Epoch) if field.default is MISSING}


def open_run(run: PathLike | Run) -> Run:
    if isinstance(run, Run):
        return run
    path = Path(run)
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is not a run folder: it has no {RECORD}. Give the folder that `search` wrote.")
    record = read_json(path / RECORD)
    require_format(record.get("format_version") if isinstance(record, dict) else None, FORMAT_VERSION, path / RECORD)
    if record.get("upgraded_from", record["format_version"]) == FORMAT_VERSION:
        return Run(path.resolve(), record)
    return _UpgradedRun(path.resolve(), _upgraded_record(record))


def _upgraded_record(stored: dict[str, Any]) -> dict[str, Any]:
    record = _FIRST_RECORD | {"upgraded_from": stored["format_version"]} | stored
    search: dict[str, Any] = {"ranges_version": 1}
    if record["defaults"] == "unfair":
        search |= {"tune": [], "match_parameters": None}
    return record | {"space": stored["space"] | {"search": search | stored["space"]["search"]}}


class _UpgradedRun(Run):
    """A run that began in an earlier format. It keeps the defaults that it began with."""

    @cached_property
    def ledger(self) -> Ledger:
        converted = self._converted_entries() if self.record["format_version"] < FORMAT_VERSION else []
        return Ledger(_UpgradedJournal(self.path / LEDGER, converted))

    def write_upgrade(self, database_url: str | None) -> None:
        if self.record["format_version"] == FORMAT_VERSION:
            return
        Journal(self.path / LEDGER).append(self._converted_entries(database_url))
        Journal(self.path / STUDY_JOURNAL).length_file.unlink(missing_ok=True)

    def kept_settings(self, space: Space) -> dict[str, Any]:
        kept = super().kept_settings(space)
        if self.record["defaults"] == "unfair":
            kept |= {key: value for key, value in _UNFAIR_DEFAULTS.items() if key in space.left_out}
        return kept | former_defaults(self.record["space"]["training"], space.resolved()["training"])

    @property
    def recipe(self) -> dict[str, Choice]:
        """Under the unfair defaults nothing was tuned, so a key at its default is taken to have been left out."""
        if self.record["defaults"] == "fair":
            return self.space.recipe
        settings, ranges = self.space.settings, self.space.search.ranges
        written, defaults = settings.model_dump(mode="json"), Config().model_dump(mode="json")
        left_out = [key for key in ranges.keys if value_at(written, key) == value_at(defaults, key)]
        return {key: ranges.of(key, settings) for key in left_out} | self.space.recipe

    @cached_property
    def checkpoints(self) -> CheckpointStore:
        files: dict[str, Path] = {}
        # Where a training has both, its checkpoint is later than its weights, and so replaces them here.
        for pattern in ("weights.safetensors", "seed-*.safetensors"):
            files |= {path.parent.name: path for path in self.path.glob(f"confirm/checkpoints/*/{pattern}")}
        for path in self.path.glob("trials/*/seed-*.safetensors"):
            entry = self.ledger.trials.get(int(path.parent.name))
            if entry:
                files[entry["key"] + path.stem.removeprefix("seed")] = path
        return _ScatteredCheckpoints(self.path / "checkpoints", self.record["data"]["digest"], files)

    @cached_property
    def _stand_ins(self) -> list[own_classes.StandIn]:
        """Early runs did not record how many states a user's cell has, but their fingerprints tell one from two."""
        with_two_states = own_classes.stand_ins(self.record)
        if not with_two_states or "own_classes" in self.record:
            return with_two_states
        classes = {}
        with standing_in(with_two_states):
            for trial in _UpgradedRun(self.path, self.record).trials():
                if trial.in_space and fingerprint(trial.candidate.config) != trial.fingerprint:
                    classes[f"cell_{trial.candidate.config.architecture.cell}"] = {"states": 1}
        return own_classes.stand_ins(self.record | {"own_classes": classes})

    def _converted_entries(self, database_url: str | None = None) -> list[Entry]:
        """Return, as the ledger's entries, all that the run stores elsewhere."""
        trials = self._study_trials(database_url)
        replaced = {trial.user_attrs.get("replaces") for trial in trials}  # failures that were tried again
        entries = [entry for trial in trials if trial.number not in replaced for entry in self._trial_entries(trial)]
        return entries + [_verdict_entry(path) for path in self.path.glob("confirm/trainings/*.json")]

    def _study_trials(self, database_url: str | None) -> list[FrozenTrial]:
        is_in_database = self.record["format_version"] < 3 and self.record["space"]["search"].get("storage")
        storages = [_read_study_journal(self.path / STUDY_JOURNAL)]
        if is_in_database and database_url:
            storages.insert(0, open_database(database_url))
        for storage in storages:
            if self.record["study"] in optuna.get_all_study_names(storage):
                return storage.get_all_trials(storage.get_study_id_from_name(self.record["study"]), deepcopy=False)
        if is_in_database:
            raise InputError(
                f"{self.path} keeps its trials in a database, and has no copy of them. "
                "Run its `search` again, with the `search.storage` that holds them, which brings them into the folder."
            )
        return []

    def _trial_entries(self, trial: FrozenTrial) -> Iterator[Entry]:
        attributes, system = trial.user_attrs, trial.system_attrs
        params = system.get("fixed_params", trial.params)  # format 1 gave a trial `params` only as it started
        in_space = "outside the space" not in attributes
        if "nas_altcalc:config" in system:
            config = Config.model_validate(system["nas_altcalc:config"])
        elif in_space:
            config = self.space.config(point_of(self.space, params))
        else:
            config = self.space.baseline(attributes["baseline"])
        # The stored key covers a user's cell as it was then, but also the seed, unless that is 0.
        if "nas_altcalc:config" in system and "candidate" in attributes and config.training.seed == 0:
            candidate = Candidate(attributes["candidate"], config)
        else:
            candidate = Candidate.of(config)
        hidden = system.get("nas_altcalc:hidden")  # such a trial was stored as a failure
        yield {
            "trial": trial.number,
            "state": hidden["state"] if hidden else trial.state.name,
            "key": candidate.key,
            "config": config.model_dump(mode="json"),
            "revision": "",
            "hidden": bool(hidden),
            "params": params,
            "baseline": attributes.get("baseline"),
            "in_space": in_space,
            "routing": attributes["routing"],
            "fingerprint": attributes["fingerprint"],
            "model": attributes.get("model", attributes["fingerprint"]),
            "parameters": attributes["parameters"],
            "failure": attributes.get("failure"),
            "is_retry": "replaces" in attributes,
            "started": trial.datetime_start and trial.datetime_start.timestamp(),
            "ended": trial.datetime_complete and trial.datetime_complete.timestamp(),
        }
        epochs = takewhile(bool, (attributes.get(f"epoch {epoch}") for epoch in count(1)))  # each is a list, by seed
        for seed, history in enumerate(zip(*epochs, strict=True), start=config.training.seed):
            yield {"training": candidate.training(seed), "epochs": [upgraded_epoch(epoch) for epoch in history]}
        if "nas_altcalc:details" in system:
            yield {"training": candidate.identity, "details": system["nas_altcalc:details"]}


class _UpgradedJournal(Journal):
    """The ledger's file, after the entries that were converted, and with the present names for an epoch's fields."""

    def __init__(self, path: Path, converted: list[Entry]) -> None:
        super().__init__(path)
        self._converted = iter(converted)

    def unread(self) -> Iterator[Entry]:
        yield from self._converted
        for entry in super().unread():
            if "epochs" in entry:
                entry["epochs"] = [upgraded_epoch(epoch) for epoch in entry["epochs"]]
            yield entry


@dataclass(frozen=True)
class _ScatteredCheckpoints(CheckpointStore):
    """Format 1 kept a training's checkpoint in a folder of its trial or its verdict. It is used where it lies."""

    files: dict[str, Path]  # by training

    def path(self, training: str) -> Path:
        return self.files.get(training) or super().path(training)

    def trainings(self) -> set[str]:
        return super().trainings() | {training for training, path in self.files.items() if path.exists()}


class _ReadOnlyLogs(BaseJournalBackend):
    def __init__(self, logs: list[Entry]) -> None:
        self._logs = logs

    def read_logs(self, log_number_from: int) -> list[Entry]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[Entry]) -> None:
        raise PermissionError("An earlier format's study is only read.")


def _read_study_journal(path: Path) -> BaseStorage:
    journal = Journal(path)
    logs = list(journal.unread())
    try:
        return JournalStorage(_ReadOnlyLogs(logs))
    except (ValueError, LookupError, TypeError, AssertionError) as error:  # where Optuna replays a line
        raise journal.damaged(error) from error


class _VerdictTraining(BaseModel):
    validation: list[float]  # by epoch
    test: list[float] | None = None  # by image
    captions: list[str]


def _verdict_entry(path: Path) -> Entry:
    try:
        stored = _VerdictTraining.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Delete it, and that training is repeated when needed.") from error
    epochs = [_UNRECORDED | {"epoch": epoch, "score": score} for epoch, score in enumerate(stored.validation, start=1)]
    entry: Entry = {"training": path.stem, "epochs": epochs}
    if stored.test:
        entry["test"] = {"scores": stored.test, "samples": stored.captions}
    return entry
