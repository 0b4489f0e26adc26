"""A run folder: what was searched and on which data, its ledger, and its checkpoints."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import Content, Output, check_output
from nas_altcalc.files.writing import read_json
from nas_altcalc.messages import InputError
from nas_altcalc.routing import DataSizes
from nas_altcalc.routing.registry import TASK_PREFIX, standing_in
from nas_altcalc.runs import own_classes
from nas_altcalc.runs.candidates import Candidate, SpaceCandidates
from nas_altcalc.runs.earlier_results import EarlierResults
from nas_altcalc.runs.ledger import Entry, Journal, Ledger
from nas_altcalc.runs.trials import Trial, TrialLog, ranked, stored_candidate
from nas_altcalc.space import Choice, Space, load_space
from nas_altcalc.tasks import open_task
from nas_altcalc.training.records import Metric, Provenance
from nas_altcalc.training.task import Task

FORMAT_VERSION = 5
RECORD = "run.json"
LEDGER = "ledger.jsonl"
STUDY_JOURNAL = "study.journal"
EARLIER_RESULTS = "start_from.json"
SPACE = "searched.yaml"


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoints of a run's trainings. After a training's last epoch, its file holds the weights alone."""

    folder: Path
    data: str  # the digest of the run's data

    def path(self, training: str) -> Path:
        return self.folder / f"{training}.safetensors"

    def holds(self, training: str, epoch: int) -> bool:
        """Return whether the file has this training's weights after exactly that epoch. It reads only a header."""
        try:
            stored = Provenance.of(self.path(training))
        except InputError:
            return False
        if stored is None:
            return True
        return (Candidate.of(stored.config).identity, stored.data, stored.epoch) == (training, self.data, epoch)

    def trainings(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.safetensors")}

    def delete(self, training: str) -> None:
        with suppress(OSError):
            self.path(training).unlink()


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    record: dict[str, Any]  # the content of run.json

    @cached_property
    def space(self) -> Space:
        own_classes.require(self.record, self.path, own_classes.named_in(self.record["space"]))
        return load_space(self.record["space"]).on_data(self.data_sizes)

    @cached_property
    def candidates(self) -> SpaceCandidates:
        return SpaceCandidates(self.space)

    @property
    def recipe(self) -> dict[str, Choice]:
        """The ranges in which a verdict tunes each model."""
        return self.space.recipe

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

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(Journal(self.path / LEDGER))

    @cached_property
    def trial_log(self) -> TrialLog:
        return TrialLog(self.ledger, self.metric, self.space.search.seeds, self.record["revision"], self._locate)

    def trials(self) -> list[Trial]:
        """Return complete trials first, and those in one state by their scores. `Ranking` goes by estimates."""
        return ranked(self.trial_log.trials())

    @cached_property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints", self.record["data"]["digest"])

    def weights(self, number: int) -> Path:
        """Return the path of the weights of a trial's first seed. They are kept for the best few and the baselines."""
        return self.path / "trials" / str(number) / "weights.safetensors"

    @cached_property
    def earlier_results(self) -> dict[str, EarlierResults]:
        """The copies of all that `search.start_from` has ever named."""
        path = self.path / EARLIER_RESULTS
        if not self.space.search.start_from and not path.exists():
            return {}
        return {name: EarlierResults(**copy) for name, copy in read_json(path).items()}

    def task(self, moved_to: PathLike | None = None) -> Task:
        """Open the data that was searched. This imports torch."""
        self.space.require_same_code(self.path)
        own_classes.require(self.record, self.path, own_classes.tasks_in(self.record["space"]))
        task = open_task((self.space.settings.data or "") if moved_to is None else Path(moved_to).resolve())
        if task.digest != self.record["data"]["digest"]:
            raise InputError(f"{task.source} is not the data that {self.path} searched. Give that file with --data.")
        return task

    @property
    def files(self) -> list[Path]:
        """The files and folders that no output may overwrite, the run's data among them."""
        records = [self.path / name for name in (RECORD, LEDGER, STUDY_JOURNAL, EARLIER_RESULTS)]
        folders = [self.path / name for name in ("checkpoints", "trials", "confirm")]
        return [*filter(Path.exists, records), *folders, Path(self.record["space"]["data"])]

    def output(
        self, path: PathLike, command: str, force: bool, *, data: PathLike | None = None, content: Content | None = None
    ) -> Output:
        """Check a file that `command` is to make from this run. A later run in the same folder is another source."""
        sources = [self.path / RECORD, *(start["time"] for start in self.record["starts"][:1])]
        return check_output(path, command, sources, inputs=[*self.files, data], force=force, content=content)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Let the run be read without the user's classes. Train no model of a run that has entered this."""
        with standing_in(self._stand_ins):
            if self._stand_ins:  # they cannot count their parameters, so the trials tell which sizes were matched
                for entry in self.ledger.trials.values():
                    if not entry["hidden"]:
                        self.space.adopt_size(stored_candidate(entry).config)
            yield

    @cached_property
    def _stand_ins(self) -> list[own_classes.StandIn]:
        return own_classes.stand_ins(self.record)

    def kept_settings(self, space: Space) -> dict[str, Any]:
        """Return, by dotted key, the settings that the run began with and keeps, although `space` leaves them out."""
        key, version = "search.ranges_version", self.record["space"]["search"]["ranges_version"]
        return {key: version} if key in space.left_out and version != space.search.ranges_version else {}

    def write_upgrade(self, database_url: str | None) -> None:
        """Store in the present format what was only converted on opening. A search calls this before it writes."""

    def _locate(self, entry: Entry) -> Candidate | None:
        """Return a trial's candidate as the present space holds it."""
        candidate = stored_candidate(entry)
        current = {"name": self.space.settings.name, "data": self.space.settings.data}  # these are free to change
        candidate = replace(candidate, config=candidate.config.model_copy(update=current))
        if entry["revision"] != self.record["revision"]:
            return self.candidates.locate(candidate)
        return None if entry["hidden"] else candidate
