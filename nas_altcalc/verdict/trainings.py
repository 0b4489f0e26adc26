"""What is known of a run's trainings, and the fresh seeds of further ones."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from nas_altcalc.routing import Config
from nas_altcalc.runs import Candidate, Request, Run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.result import ModelResult, Verdict


class Branch(NamedTuple):
    """Two trainings that are the same up to the epoch of `source`, so that `target` can go on from its checkpoint."""

    source: Request
    target: Request


class Stage(NamedTuple):
    """Trainings that can run side by side. What a stage asks for may follow from the scores of those before it."""

    title: str
    requests: Mapping[Request, str]  # the name of the model that each is for
    for_test: bool = False  # whether the weights must stay until the test split has been read
    branches: Sequence[Branch] = ()  # taken before the stage trains


@dataclass(frozen=True)
class Trainings:
    """A run's trainings, with those that have failed during this command."""

    run: Run
    # The reason, by training. A failure is not stored, so a later command tries that training again.
    failures: dict[str, str] = field(default_factory=dict)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.run)

    @cached_property
    def _search_seeds(self) -> set[int]:
        return {seed for trial in self.run.trials() for seed in trial.histories}

    def fresh(self, config: Config, purpose: str, index: int = 0) -> Request:
        """Return a request whose seed is a hash of the arguments, and is not one of the search's.

        So no two models or purposes share their luck, and the same call always asks for the same training.
        """
        candidate = Candidate.of(config)
        for attempt in count():
            digest = hashlib.sha256(f"{candidate.key} {purpose} {index} {attempt}".encode()).digest()
            seed = int.from_bytes(digest[:4]) // 2
            if seed not in self._search_seeds:
                break
        return Request(candidate, seed, candidate.epochs)

    def validation(self, requests: Iterable[Request]) -> list[float]:
        """Return the validation scores of the requests that have ended."""
        histories = ((self.run.ledger.epochs(request.training), request.until) for request in requests)
        return [epochs[-1].score for epochs, until in histories if len(epochs) >= until]

    def failed(self, requests: Iterable[Request]) -> int:
        return sum(request.training in self.failures for request in requests)

    def reasons(self, requests: Iterable[Request]) -> str:
        failed = (request.training for request in requests if request.training in self.failures)
        return " ".join(dict.fromkeys(self.failures[training] for training in failed))


def test_scores(run: Run, verdict: Verdict, model: ModelResult) -> np.ndarray:
    """Return a model's scores [seeds, examples] from the ledger. A failed training has the score in the verdict."""
    tests = [run.ledger.tests.get(f"{model.candidate}-{seed}") for seed in model.seeds]
    rows = zip(tests, model.scores, strict=False)
    return np.array([test.scores if test else [mean] * verdict.test_images for test, mean in rows])
