"""The policy that trains a design's stages, one after another."""

import shutil
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from nas_altcalc.files.writing import replacing
from nas_altcalc.messages import InputError, pluralise
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs import Request, Run
from nas_altcalc.runs.loop import Failure
from nas_altcalc.verdict.trainings import Branch, Stage, Trainings


def still_to_train(run: Run, request: Request, for_test: bool) -> Request | None:
    training = request.training
    if len(run.ledger.epochs(training)) < request.until:
        return request
    needs_weights = for_test and request.until == request.candidate.epochs and training not in run.ledger.tests
    return (
        replace(request, again=True) if needs_weights and not run.checkpoints.holds(training, request.until) else None
    )


class StagedPolicy:
    def __init__(self, trainings: Trainings, stages: Callable[[], Iterable[Stage]], say: Callable[[str], None]) -> None:
        """`stages` are asked for anew whenever one has ended, since its scores decide what the later ones hold."""
        self._run, self._failures, self._stages, self._say = trainings.run, trainings.failures, stages, say
        self._stage = Stage("", {})
        self._queue: deque[Request] = deque()
        self._ended = 0
        self._failed: set[tuple[str, int]] = set()  # a training, and the epoch that it was asked for
        self._given_up = ""  # why a training of this stage has no result

    def next_request(self, wanted: int) -> Request | None:
        if self._ended == len(self._stage.requests):
            if self._given_up:
                raise InputError(
                    f"{self._given_up}\nThat says nothing of the model, so no verdict is given, and the test split has "
                    "not been read. Once it is fixed, the same command goes on."
                )
            stages = (stage for stage in map(self._what_is_left, self._stages()) if stage.requests)
            self._stage, self._ended = next(stages, Stage("", {})), 0
            self._queue.extend(self._stage.requests)
            if self._queue:
                self._say(f"{self._stage.title}: {pluralise(len(self._queue), 'training')}.")
        return self._queue.popleft() if self._queue else None

    def _what_is_left(self, stage: Stage) -> Stage:
        for branch in stage.branches:
            self._take(branch)
        left = {
            request: name
            for asked, name in stage.requests.items()
            if (asked.training, asked.until) not in self._failed
            and (request := still_to_train(self._run, asked, stage.for_test))
        }
        return stage._replace(requests=left)

    def on_start(self, request: Request) -> None:
        """Only ends are reported."""

    def on_epoch(self, request: Request) -> bool:
        return True

    def on_end(self, request: Request, failure: Failure | None) -> None:
        run, config = self._run, request.config
        name = self._stage.requests[request]
        if failure and failure.machine_fault:
            self._given_up = f"A training of {name} has no result. {failure.reason}"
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
            elif request.until == request.candidate.epochs and not run.checkpoints.holds(
                request.training, request.until
            ):
                raise InputError(
                    f"A worker could not save its weights in {run.checkpoints.folder}, and the test needs them. "
                    "Free some disk space, or keep the run on storage that every node can write to."
                )
        self._ended += 1
        model = f"{routing_summary(config)}, hidden size {config.architecture.hidden_size}, epoch {request.until}"
        self._say(f"[{self._ended}/{len(self._stage.requests)}] {name} ({model}): {outcome}")

    def _take(self, branch: Branch) -> None:
        """Unless the source has failed or gone further. The target then trains these epochs itself."""
        ledger, checkpoints = self._run.ledger, self._run.checkpoints
        source, target = branch.source.training, branch.target.training
        shared = ledger.epochs(source)
        if len(ledger.epochs(target)) < len(shared) == branch.source.until and checkpoints.holds(source, len(shared)):
            with replacing(checkpoints.path(target)) as copy:
                shutil.copyfile(checkpoints.path(source), copy)
            ledger.record(target, shared)
