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
    """Two trainings that are the same as far as the first request goes, so that the second can go on from there."""

    source: Request
    target: Request


class Stage(NamedTuple):
    """Trainings that can run side by side. What a stage asks for may follow from the scores of those before it."""

    title: str
    requests: Mapping[Request, str]  # with the name of each one's model
    for_test: bool = False  # whether the weights must stay until the test split has been read
    branches: Sequence[Branch] = ()  # taken before the stage trains


@dataclass(frozen=True)
class Trainings:
    run: Run
    # The reason, by training. A failure is not stored, so a later command tries that training again.
    failures: dict[str, str] = field(default_factory=dict)

    @cached_property
    def ranking(self) -> Ranking:
        """Of the search's trials."""
        return Ranking(self.run)

    @cached_property
    def _search_seeds(self) -> set[int]:
        return {seed for trial in self.run.trials() for seed in trial.histories}

    def fresh(self, config: Config, purpose: str, index: int = 0) -> Request:
        """The seed follows from the arguments and is none of the search's. No two purposes or models share luck."""
        candidate = Candidate.of(config)
        digests = (hashlib.sha256(f"{candidate.key} {purpose} {index} {again}".encode()).digest() for again in count())
        seeds = (int.from_bytes(digest[:4]) // 2 for digest in digests)
        return Request(candidate, next(seed for seed in seeds if seed not in self._search_seeds), candidate.epochs)

    def validation(self, requests: Iterable[Request]) -> list[float]:
        """The scores of those that have ended."""
        histories = ((self.run.ledger.epochs(request.training), request.until) for request in requests)
        return [epochs[-1].score for epochs, until in histories if len(epochs) >= until]

    def failed(self, requests: Iterable[Request]) -> int:
        return sum(request.training in self.failures for request in requests)

    def reasons(self, requests: Iterable[Request]) -> str:
        failed = (request.training for request in requests if request.training in self.failures)
        return " ".join(dict.fromkeys(self.failures[training] for training in failed))


def test_scores(run: Run, verdict: Verdict, model: ModelResult) -> np.ndarray:
    """[seeds, examples], from the ledger. A training that failed has the score that the verdict gave it."""
    tests = [run.ledger.tests.get(f"{model.candidate}-{seed}") for seed in model.seeds]
    rows = zip(tests, model.scores, strict=False)
    return np.array([test.scores if test else [mean] * verdict.test_images for test, mean in rows])
