"""A run folder: what was searched, on what, the study of its trials and the ledger of its epochs."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from nas_altcalc import migrations
from nas_altcalc.files import PathLike, read_json
from nas_altcalc.files.outputs import Content, Output, check_output
from nas_altcalc.messages import InputError, require_format
from nas_altcalc.routing import DataSizes, fingerprint
from nas_altcalc.routing.registry import TASK_PREFIX, standing_in
from nas_altcalc.runs import format_1, own_classes
from nas_altcalc.runs.checkpoint_store import CheckpointStore
from nas_altcalc.runs.journal import Journal
from nas_altcalc.runs.ledger import Candidate, Ledger
from nas_altcalc.runs.sources import EarlierResults
from nas_altcalc.runs.study import CONFIG, Study, stored_candidate
from nas_altcalc.runs.trials import Trial, ranked
from nas_altcalc.space import Space, load_space
from nas_altcalc.tasks import open_task
from nas_altcalc.training.task import Metric, Task

FORMAT_VERSION = 4
RECORD = "run.json"
JOURNAL = "study.journal"
_LEDGER = "ledger.jsonl"
SOURCES = "start_from.json"
SPACE = "searched.yaml"


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    record: dict[str, Any]

    @cached_property
    def space(self) -> Space:
        own_classes.require(self.record, self.path, own_classes.named_in(self.record["space"]))
        return load_space(self.record["space"]).on_data(self.data_sizes)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within it, the run can be read without the user's classes. Train no model of a run that has entered it."""
        with standing_in(self._stand_ins):
            if self._stand_ins:  # which cannot count their parameters, so the trials tell what sizes were matched
                for trial in self.trials():
                    self.space.adopt_size(trial.candidate.config)
            yield

    @cached_property
    def _stand_ins(self) -> list[own_classes.StandIn]:
        guesses = own_classes.stand_ins(self.record)
        if not guesses or "own_classes" in self.record:
            return guesses
        # An older run did not record how many states a cell has, but its fingerprints tell one from two.
        with standing_in(guesses):
            trials = [trial for trial in Run(self.path, self.record).trials() if trial.in_space]
            misread = (one.candidate.config for one in trials if fingerprint(one.candidate.config) != one.fingerprint)
            one_state = tuple(config.architecture.cell for config in misread)
        return own_classes.stand_ins(self.record, one_state)

    @property
    def is_fair(self) -> bool:
        """Whether it began under the fair defaults. An earlier run keeps those that it began with."""
        return self.record["defaults"] == "fair"

    @property
    def data_sizes(self) -> DataSizes:
        return DataSizes(**{name: size for name, size in self.record["data"].items() if name in DataSizes._fields})

    @property
    def data_name(self) -> str:
        source = self.record["space"]["data"]
        return "the demo scenes" if source == "demo" else Path(source).stem.removeprefix(TASK_PREFIX)

    @property
    def metric(self) -> Metric:
        return Metric(**self.record["metric"])

    @property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints", self.record["data"]["digest"])

    @cached_property
    def storage(self) -> BaseStorage:
        return Journal(self.path / JOURNAL).as_storage()

    @cached_property
    def ledger(self) -> Ledger:
        old = (trial for trial in self.stored_trials() if format_1.holds_epochs(trial))
        searched = (format_1.trial_entries(trial, self.candidate_of(trial)) for trial in old)
        return Ledger(Journal(self.path / _LEDGER), chain(*searched, format_1.confirm_entries(self.path)))

    @cached_property
    def study(self) -> Study:
        seeds = self.space.search.seeds
        return Study(self.storage, self.record["study"], self.ledger, seeds, self.metric, self.candidate_of)

    @property
    def has_study(self) -> bool:
        """It is made a moment after the folder."""
        found = self.record["study"] in optuna.get_all_study_names(self.storage)
        if migrations.has_study_in_a_database(self.record) and not found:
            raise InputError(
                f"{self.path} keeps its trials in a database, and has no copy of them. "
                "Run its `search` again, with the `search.storage` that holds them, which brings them into the folder."
            )
        return found

    def stored_trials(self) -> list[FrozenTrial]:
        return self.storage.get_all_trials(self.storage.get_study_id_from_name(self.record["study"]), deepcopy=False)

    def trials(self) -> list[Trial]:
        """Complete trials first, and those in one state by their own scores. `ranking` goes by estimates."""
        trials = self.study.trials() if self.has_study else []
        if self.lacks_epochs(trials):
            raise InputError(
                f"{self.path / _LEDGER} lacks epochs of complete trials. Restore it from a backup, "
                "or run `search` again, which trains them anew."
            )
        return ranked(trials)

    def lacks_epochs(self, trials: Iterable[Trial]) -> bool:
        """Whether the ledger is older than the study, as in a copy that was made during a search."""
        return any(
            len(history) < trial.candidate.epochs
            for trial in trials
            if trial.state == "COMPLETE"
            for history in islice(trial.histories.values(), self.space.search.seeds)
        )

    @cached_property
    def earlier_results(self) -> dict[str, EarlierResults]:
        """The copies of all that `search.start_from` has ever named."""
        if not (self.space.search.start_from or (self.path / SOURCES).exists()):
            return {}
        return {name: EarlierResults(**copy) for name, copy in read_json(self.path / SOURCES).items()}

    @property
    def files(self) -> list[Path]:
        """The files and folders that reading the run may take, its data among them."""
        records = [file for file in self.path.glob("*") if file.name in (RECORD, JOURNAL, _LEDGER, SOURCES)]
        folders = [self.path / name for name in ("checkpoints", "trials", "confirm")]
        return [*records, *folders, Path(self.record["space"]["data"])]

    def output(
        self, path: PathLike, command: str, force: bool, *, data: PathLike | None = None, content: Content | None = None
    ) -> Output:
        """A file that `command` makes from this run. A later run in the same folder is another source."""
        sources = [self.path / RECORD, *(start["time"] for start in self.record["starts"][:1])]
        return check_output(path, command, sources, inputs=[*self.files, data], force=force, content=content)

    def weights(self, number: int) -> Path:
        """A trial's first seed's, which are kept for the best few trials and the baselines."""
        return self.path / "trials" / str(number) / "weights.safetensors"

    def task(self, moved_to: PathLike | None = None) -> Task:
        """The data that was searched. This imports torch."""
        self.space.require_same_code(self.path)
        own_classes.require(self.record, self.path, own_classes.tasks_in(self.record["space"]))
        task = open_task((self.space.settings.data or "") if moved_to is None else Path(moved_to).resolve())
        if task.digest != self.record["data"]["digest"]:
            raise InputError(f"{task.source} is not the data that {self.path} searched. Give that file with --data.")
        return task

    def candidate_of(self, trial: FrozenTrial) -> Candidate:
        if CONFIG not in trial.system_attrs:
            return Candidate.of(format_1.config_of(trial, self.space))
        candidate = stored_candidate(trial)
        current = {"name": self.space.settings.name, "data": self.space.settings.data}  # these may have changed
        return Candidate(candidate.key, candidate.config.model_copy(update=current))


def open_run(run: PathLike | Run) -> Run:
    if isinstance(run, Run):
        return run
    path = Path(run)
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is not a run folder: it has no {RECORD}. Give the folder that `search` wrote.")
    record = read_json(path / RECORD)
    require_format(record.get("format_version") if isinstance(record, dict) else None, FORMAT_VERSION, path / RECORD)
    return Run(path.resolve(), migrations.run_record(record))


@contextmanager
def quiet_optuna() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
