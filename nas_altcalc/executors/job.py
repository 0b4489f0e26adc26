"""Meeting one request, an epoch at a time, from wherever its checkpoint leaves off. Nothing here imports Ray."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import torch

from nas_altcalc.errors import Halt, InputError
from nas_altcalc.executors.faults import Failure
from nas_altcalc.runs.ledger import Details
from nas_altcalc.runs.loop import Request
from nas_altcalc.training.checkpoints import restore_checkpoint, save_checkpoint
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.stacked import Stack
from nas_altcalc.training.task import Task, fixed_subset, require_unchanged
from nas_altcalc.training.trainer import Diverged, Trainer

SAMPLES = 4

Report = tuple[list[Epoch], Details] | Failure  # of one job after a step: all its epochs, or why it ends


class Job:
    def __init__(
        self, request: Request, task: Task, device: torch.device, checkpoint: Path | None, notify: Callable[[str], None]
    ) -> None:
        """`checkpoint` is None on a node that cannot keep one."""
        self._request, self.task, self._device = request, task, device
        self._checkpoint, self._notify, self._reported = checkpoint, notify, False

    @property
    def is_due(self) -> bool:
        """Whether its next step trains. A checkpoint that meets the request is first only reported."""
        return self._reported or len(self.trainer.history) < self._request.until

    def step(self) -> list[Epoch]:
        """Trains one more epoch, and gives all so far."""
        if trains := self.is_due:
            self.trainer.run_epoch()
        return self.end_step(trains)

    def end_step(self, has_trained: bool) -> list[Epoch]:
        if has_trained:
            self._save()
        self._reported = True
        return list(self.trainer.history)

    def _save(self) -> None:
        """A score does not depend on its files, so a full disk stops only a request that was made for the weights."""
        are_needed = self._request.again and len(self.trainer.history) == self._request.until
        if self._checkpoint is None:
            if are_needed:
                raise Halt("A worker cannot write to the run folder. Keep it on storage that all nodes share.")
            return
        try:
            save_checkpoint(self.trainer, self._checkpoint, with_optimizer=not self.trainer.finished)
        except OSError as error:
            cause = error.strerror or error
            if are_needed:
                raise Halt(f"Cannot save {self._checkpoint}: {cause}. Free some space, and run this again.") from error
            self._notify(f"Cannot save a checkpoint, and training goes on without: {cause}.")

    @cached_property
    def trainer(self) -> Trainer:
        trainer = Trainer(self._request.config, self.task, self._device)
        if self._checkpoint and self._checkpoint.exists():
            try:
                restore_checkpoint(trainer, self._checkpoint)
            except InputError:
                usable = False
            else:
                usable = len(trainer.history) <= self._request.until  # or the policy would see epochs out of turn
            if not usable:
                self._notify(f"{self._checkpoint} cannot be used, so its training starts from scratch.")
                return Trainer(self._request.config, self.task, self._device)
        return trainer


class Jobs:
    """What a worker trains at once: one job, or several as a stack."""

    def __init__(self, jobs: Sequence[Job], details: Callable[[list[dict[str, str]], int], Details]) -> None:
        """`details` completes a job's samples and its GPU memory."""
        self._jobs, self._details = jobs, details

    @property
    def finished(self) -> bool:
        return all(job.trainer.finished for job in self._jobs)

    def step(self) -> list[Report]:
        try:
            return self._step()
        finally:
            require_unchanged(self._jobs[0].task)  # also after a failure, which changed data may have caused

    @cached_property
    def _stack(self) -> Stack:
        return Stack([job.trainer for job in self._jobs])

    def _step(self) -> list[Report]:
        first, *others = jobs = self._jobs
        task, device = first.task, first.trainer.device
        places = fixed_subset(task, "val", SAMPLES)

        def details_of(outputs: list[str]) -> Details:
            pairs = zip(task.examples("val", places), outputs, strict=True)
            samples = [{"image": str(e.id), "caption": output, "reference": e.references[0]} for e, output in pairs]
            return self._details(samples, torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0)

        if not others:
            return [(first.step(), details_of(task.predict(first.trainer.model, "val", places)))]
        outcomes = {}
        if due := [job for job in jobs if job.is_due]:  # all, except perhaps in the first step
            stack = self._stack if len(due) == len(jobs) else Stack([job.trainer for job in due])
            outcomes = dict(zip(due, stack.run_epoch(), strict=True))
        return [
            Failure.of(outcome)
            if isinstance(outcome := outcomes.get(job), Diverged)
            else (job.end_step(job in outcomes), details_of(outputs))
            for job, outputs in zip(jobs, self._stack.predict(places), strict=True)
        ]
