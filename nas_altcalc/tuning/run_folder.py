"""A run folder: what was searched, on what, and the Optuna study that is the one record of its trials."""

import os
import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage

from nas_altcalc.data import Dataset
from nas_altcalc.errors import InputError, require_format
from nas_altcalc.files import PathLike, read_json, write_json
from nas_altcalc.space import Config, Space, changed_settings, load_space
from nas_altcalc.tuning.distributions import point_of
from nas_altcalc.tuning.jobs import WEIGHTS
from nas_altcalc.tuning.journal import open_journal
from nas_altcalc.tuning.records import Trial, ranked

FORMAT_VERSION = 1
_RECORD = "run.json"
_PACKAGES = ("nas-altcalc", "torch", "numpy", "optuna", "ray", "h5py")
# These may change on a resume, since no trial's result depends on them. The data is known by its hash.
_FREE_TO_CHANGE = ("name", "data", "search.trials", "resources", "final")


@dataclass(frozen=True)
class Run:
    path: Path
    record: dict[str, Any]

    @cached_property
    def space(self) -> Space:
        return load_space(self.record["space"])

    @cached_property
    def storage(self) -> BaseStorage:
        return open_journal(self.path / "study.journal")

    def seeds_of(self, config: Config) -> tuple[int, ...]:
        return tuple(config.training.seed + offset for offset in range(self.space.search.seeds))

    def study(self, **options: Any) -> optuna.Study:
        return optuna.load_study(study_name=self.record["study"], storage=self.storage, **options)

    def trials(self) -> list[Trial]:
        """Complete trials first, and the best first."""
        try:
            study = self.study()
        except KeyError:  # the search has only just begun
            return []
        return ranked(map(Trial.of, study.get_trials(deepcopy=False)))

    def config(self, trial: Trial) -> Config:
        """The settings that `trial` was trained with."""
        if trial.baseline and not trial.in_space:
            return self.space.baseline(trial.baseline)
        return self.space.config(point_of(self.space, trial.params))

    def trial_folder(self, number: int) -> Path:
        return self.path / "trials" / str(number)

    def numbers_on_disk(self) -> list[int]:
        return [int(folder.name) for folder in self.path.glob("trials/*/") if folder.name.isdecimal()]

    def weights(self, number: int) -> Path | None:
        """The first seed's weights, which are kept for the best few trials and the baselines."""
        path = self.trial_folder(number) / WEIGHTS
        return path if path.is_file() else None


def open_run(run: PathLike | Run) -> Run:
    if isinstance(run, Run):
        return run
    path = Path(run)
    if not (path / _RECORD).is_file():
        raise InputError(f"{path} is not a run folder: it has no {_RECORD}. Give the folder that `search` wrote.")
    record = read_json(path / _RECORD)
    require_format(record.get("format_version"), FORMAT_VERSION, path / _RECORD)
    return Run(path.resolve(), record)


def refuse_foreign(path: Path) -> None:
    """A search must not write among files that are not its own."""
    if not (path / _RECORD).exists() and any(path.glob("[!.]*")):
        raise InputError(f"{path} is not empty and holds no search. Choose another folder with --out.")


def begin_run(path: Path, space: Space, dataset: Dataset) -> Run:
    """Start a run in `path`, or check that the one there is of the same space and data."""
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "study": space.settings.name or "search",
        "starts": [],
    }
    if (path / _RECORD).exists():
        earlier = open_run(path)
        _refuse_changes(earlier, space, dataset)
        record = earlier.record
    data = {
        "digest": dataset.digest,
        "vocab_size": len(dataset.vocabulary),
        "feature_size": dataset.feature_size,
    }
    record = record | {
        "space": space.resolved(),
        "data": data,
        "starts": [*record["starts"], _circumstances()],
    }
    write_json(path / _RECORD, record)
    run = Run(path.resolve(), record)
    if record["study"] not in optuna.get_all_study_names(run.storage):
        optuna.create_study(study_name=record["study"], storage=run.storage, direction="maximize")
    return run


def _refuse_changes(run: Run, space: Space, dataset: Dataset) -> None:
    changes = [
        phrase
        for key, phrase in changed_settings(run.space.resolved(), space.resolved()).items()
        if not any(f"{key}.".startswith(f"{free}.") for free in _FREE_TO_CHANGE)
    ]
    if run.record["data"]["digest"] != dataset.digest:
        changes.append(f"the data in {dataset.name} is not the data that was searched")
    if changes:
        raise InputError(
            f"{run.path} holds another search: {'; '.join(changes)}. Undo that, or choose another folder with --out."
        )


def _circumstances() -> dict[str, Any]:
    import torch  # only a search pays for it, not a reader of one

    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "packages": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "hardware": {
            "platform": platform.platform(),
            "cpus": os.cpu_count(),
            "cpu_features": torch.backends.cpu.get_cpu_capability(),
            "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        },
    }
