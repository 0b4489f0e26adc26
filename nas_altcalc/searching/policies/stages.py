"""A policy for a protocol that is known in advance: stages of trainings, each planned once the last has ended."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nas_altcalc.errors import InputError
from nas_altcalc.files import replacing
from nas_altcalc.notes import with_noun
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.searching.loop import Request
from nas_altcalc.searching.run import Run


class Branch(NamedTuple):
    """Two trainings that are the same as far as the first request goes, so that the second can go on from there."""

    source: Request
    target: Request


class Stage(NamedTuple):
    title: str
    requests: dict[Request, str]  # with the name of each one's model
    for_test: bool = False  # whether the weights must stay until the test split has been read
    branches: Sequence[Branch] = ()  # taken before the stage trains


def still_to_train(run: Run, request: Request, for_test: bool) -> Request | None:
    training = request.training
    if len(run.ledger.epochs(training)) < request.until:
        return request
    needs_weights = for_test and request.until == request.candidate.epochs and training not in run.ledger.tests
    return (
        replace(request, again=True) if needs_weights and not run.checkpoints.holds(training, request.until) else None
    )


class StagedPolicy:
    """A failure is not stored, so a later command tries that training again."""

    def __init__(self, run: Run, stages: Iterator[Stage], failures: dict[str, str], say: Callable[[str], None]) -> None:
        """`failures` is filled with the reason for each training that fails."""
        self._run, self._stages, self._failures, self._say = run, stages, failures, say
        self._stage = Stage("", {})
        self._queue: deque[Request] = deque()
        self._ended = 0

    def next_request(self) -> Request | None:
        while self._ended == len(self._stage.requests) and (stage := next(self._stages, None)):
            for branch in stage.branches:
                self._take(branch)
            missing = {
                request: name
                for asked, name in stage.requests.items()
                if (request := still_to_train(self._run, asked, stage.for_test))
            }
            self._stage, self._ended = stage._replace(requests=missing), 0
            self._queue.extend(missing)
            if missing:
                self._say(f"{stage.title}: {with_noun(len(missing), 'training')}.")
        return self._queue.popleft() if self._queue else None

    def on_start(self, request: Request) -> None:
        """Only ends are reported."""

    def on_epoch(self, request: Request) -> bool:
        return True

    def on_end(self, request: Request, failure: str | None) -> None:
        run, config = self._run, request.config
        if failure:
            self._failures[request.training] = failure
            outcome = f"failed. {failure}"
        else:
            self._failures.pop(request.training, None)
            outcome = f"validation {run.metric.name} {run.ledger.epochs(request.training)[-1].score:.3f}"
            if not self._stage.for_test:
                run.checkpoints.delete(request.training)
            elif request.until == request.candidate.epochs and not run.checkpoints.holds(
                request.training, request.until
            ):
                raise InputError(
                    f"A worker could not save its weights in {run.checkpoints.folder}, and the test needs them. "
                    "Free some disk space, or keep the run on storage that every node can write to."
                )
        self._ended += 1
        model = f"{routing_summary(config)}, hidden size {config.architecture.hidden_size}, epoch {request.until}"
        self._say(f"[{self._ended}/{len(self._stage.requests)}] {self._stage.requests[request]} ({model}): {outcome}")

    def _take(self, branch: Branch) -> None:
        """Unless the source has failed or gone further. The target then trains these epochs itself."""
        ledger, checkpoints = self._run.ledger, self._run.checkpoints
        source, target = branch.source.training, branch.target.training
        shared = ledger.epochs(source)
        if len(ledger.epochs(target)) < len(shared) == branch.source.until and checkpoints.holds(source, len(shared)):
            with replacing(checkpoints.path(target)) as copy:
                shutil.copyfile(checkpoints.path(source), copy)
            ledger.record(target, shared)
