"""Every epoch ever trained in a run, whichever command asked for it.

A training is a candidate with one seed. A run has one data set, so those two are all of its key.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

from nas_altcalc import migrations
from nas_altcalc.routing import Config, candidate_key
from nas_altcalc.runs.journal import Journal
from nas_altcalc.training.epoch import Epoch

Entry = dict[str, Any]  # one line of the ledger: `training`, and any of `epochs`, `details` and `test`


def with_seed(config: Config, seed: int) -> Config:
    return config.model_copy(update={"training": config.training.model_copy(update={"seed": seed})})


@dataclass(frozen=True)
class Candidate:
    """A model with its training settings."""

    key: str  # the same for every seed
    config: Config = field(compare=False, repr=False)

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(candidate_key(with_seed(config, 0)), config)

    @property
    def epochs(self) -> int:
        return self.config.training.all_epochs

    def training(self, seed: int) -> str:
        """The name of a training, in the ledger and on disk."""
        return f"{self.key}-{seed}"


@dataclass(frozen=True)
class Details:
    """Where a training last ran, and what it then made of a few validation examples."""

    node: str
    process: int
    gpus: str  # the worker's CUDA_VISIBLE_DEVICES
    samples: list[dict[str, str]]  # each with an `image`, the model's `caption` and one `reference`
    gpu_bytes: int = 0  # the most that the worker has taken of its GPU


class TestResult(NamedTuple):
    scores: list[float]  # by example
    samples: list[str]  # the outputs for the examples that a verdict shows


class Ledger:
    def __init__(self, journal: Journal | None = None, earlier: Iterable[Entry] = ()) -> None:
        """Without a journal it lives in memory. `earlier` are entries that are stored elsewhere."""
        self.details: dict[str, Details] = {}
        self.tests: dict[str, TestResult] = {}
        self._epochs: dict[str, tuple[Epoch, ...]] = {}
        self._journal = journal
        for entry in earlier:
            self._apply(entry)
        self.refresh()

    def epochs(self, training: str) -> tuple[Epoch, ...]:
        return self._epochs.get(training, ())

    def histories(self) -> dict[str, tuple[Epoch, ...]]:
        """By training."""
        return dict(self._epochs)

    def record(self, training: str, epochs: Sequence[Epoch], details: Details | None = None) -> None:
        """Takes all of a training's epochs so far. One that was trained again keeps its first record."""
        new = [vars(epoch) for epoch in epochs[len(self.epochs(training)) :]]
        self._add({"training": training, "epochs": new} | ({"details": asdict(details)} if details else {}))

    def record_test(self, training: str, result: TestResult) -> None:
        self._add({"training": training, "test": result._asdict()})

    def refresh(self) -> None:
        """Reads what other processes have added."""
        for entry in self._journal.unread() if self._journal else ():
            try:
                self._apply(entry)
            except (LookupError, TypeError) as error:
                assert self._journal
                raise self._journal.damaged(error) from error

    def _add(self, entry: Entry) -> None:
        if self._journal:
            self._journal.append(entry)
            self.refresh()
        else:
            self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        training = entry["training"]
        known = self.epochs(training)
        new = tuple(
            Epoch(**migrations.epoch(epoch)) for epoch in entry.get("epochs", ()) if epoch["epoch"] > len(known)
        )
        if new and new[0].epoch != len(known) + 1:
            raise LookupError(f"epoch {len(known) + 1} of {training} is missing")
        self._epochs[training] = known + new
        if "details" in entry:
            self.details[training] = Details(**entry["details"])
        if "test" in entry:
            self.tests[training] = TestResult(**entry["test"])
