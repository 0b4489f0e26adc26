"""A verdict's trainings: their fresh seeds, what is known of them, and the policy that trains them stage by stage."""

import hashlib
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from nas_altcalc.files.writing import replacing
from nas_altcalc.messages import InputError, pluralise
from nas_altcalc.routing import Config
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs import Candidate, Request, Run
from nas_altcalc.runs.loop import Failure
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


def still_to_train(run: Run, request: Request, for_test: bool) -> Request | None:
    """Return the request if it has epochs left. A finished training is repeated if the test needs its lost weights."""
    training = request.training
    if len(run.ledger.epochs(training)) < request.until:
        return request
    if for_test and training not in run.ledger.tests and _lacks_final_weights(run, request):
        return replace(request, again=True)
    return None


def _lacks_final_weights(run: Run, request: Request) -> bool:
    return request.until == request.candidate.epochs and not run.checkpoints.holds(request.training, request.until)


class StagedPolicy:
    """Asks for the trainings of one stage after another."""

    def __init__(self, trainings: Trainings, stages: Callable[[], Iterable[Stage]], say: Callable[[str], None]) -> None:
        """`stages` is called anew whenever a stage has ended, since its scores decide what the later ones hold."""
        self._run, self._failures, self._stages, self._say = trainings.run, trainings.failures, stages, say
        self._stage = Stage("", {})
        self._queue: deque[Request] = deque()
        self._ended = 0  # requests of this stage
        self._failed: set[tuple[str, int]] = set()  # a training, and the epoch that it was asked for
        self._machine_fault = ""  # why a training of this stage has no result

    def next_request(self, wanted: int) -> Request | None:
        if self._ended == len(self._stage.requests):
            self._begin_next_stage()
        return self._queue.popleft() if self._queue else None

    def on_start(self, request: Request) -> None:
        """Only ends are reported."""

    def on_epoch(self, request: Request) -> bool:
        return True

    def on_end(self, request: Request, failure: Failure | None) -> None:
        run, config, name = self._run, request.config, self._stage.requests[request]
        if failure and failure.machine_fault:
            self._machine_fault = f"A training of {name} has no result. {failure.reason}"
            outcome = f"no result. {failure.reason}"
        elif failure:
            self._failures[request.training] = failure.reason
            self._failed.add((request.training, request.until))
            outcome = f"failed. {failure.reason}"
        else:
            self._failures.pop(request.training, None)
            outcome = f"validation {run.metric.name} {run.ledger.epochs(request.training)[-1].score:.3f}"
            if not self._stage.for_test:
                run.checkpoints.delete(request.training)
            elif _lacks_final_weights(run, request):
                raise InputError(
                    f"A worker could not save its weights in {run.checkpoints.folder}, and the test needs them. "
                    "Free some disk space, or keep the run on storage that every node can write to."
                )
        self._ended += 1
        model = f"{routing_summary(config)}, hidden size {config.architecture.hidden_size}, epoch {request.until}"
        self._say(f"[{self._ended}/{len(self._stage.requests)}] {name} ({model}): {outcome}")

    def _begin_next_stage(self) -> None:
        """Queue the first stage that has anything left to train, if there is one."""
        if self._machine_fault:
            raise InputError(
                f"{self._machine_fault}\nThat says nothing of the model, so no verdict is given, and the test split "
                "has not been read. Once it is fixed, the same command goes on."
            )
        self._stage, self._ended = Stage("", {}), 0
        for stage in self._stages():
            for branch in stage.branches:
                self._copy_shared_epochs(branch)
            left = {}
            for asked, name in stage.requests.items():
                request = still_to_train(self._run, asked, stage.for_test)
                if request and (asked.training, asked.until) not in self._failed:
                    left[request] = name
            if left:
                self._stage = stage._replace(requests=left)
                self._queue.extend(left)
                self._say(f"{stage.title}: {pluralise(len(left), 'training')}.")
                return

    def _copy_shared_epochs(self, branch: Branch) -> None:
        """Give the target the source's epochs. If the source has failed or gone further, the target trains them."""
        ledger, checkpoints = self._run.ledger, self._run.checkpoints
        source, target = branch.source.training, branch.target.training
        shared = ledger.epochs(source)
        if len(ledger.epochs(target)) < len(shared) == branch.source.until and checkpoints.holds(source, len(shared)):
            with replacing(checkpoints.path(target)) as copy:
                shutil.copyfile(checkpoints.path(source), copy)
            ledger.record(target, shared)
