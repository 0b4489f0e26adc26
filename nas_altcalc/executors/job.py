"""What a worker does: it trains an epoch of each request, from wherever its checkpoint leaves off. No Ray is needed."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch

from nas_altcalc.executors.faults import Failure, Fault, diagnose, release_gpu_memory
from nas_altcalc.messages import Halt, InputError, note
from nas_altcalc.runs.checkpoint_store import CheckpointStore
from nas_altcalc.runs.ledger import Details
from nas_altcalc.runs.loop import Request
from nas_altcalc.training.checkpoints import restore_checkpoint, save_checkpoint
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.stacked import Stack, run_epochs, stack_key
from nas_altcalc.training.stacked.grouping import slots_for
from nas_altcalc.training.task import Task, fixed_subset, require_unchanged
from nas_altcalc.training.trainer import Diverged, Trainer

SAMPLES = 4
_MOST_KEPT = 16  # stacks. Each needs one of torch's 32 streams.
_SPARE_SLOTS = 4  # that cost less to run empty for an epoch than a smaller stack costs to make
_SAVING_THREADS = 4

Report = tuple[list[Epoch], Details] | Failure  # of one training: all its epochs, or why it ends
Outcome = list[Report] | Failure  # of a group
Kept = TypeVar("Kept")


class Group(NamedTuple):
    """Trainings that share a stack."""

    requests: list[Request]
    capacity: int  # the most slots that the stack may have, as a rule for lack of memory. 1 means no stack at all.


class Job:
    """One training, with its checkpoint."""

    def __init__(self, request: Request, task: Task, device: torch.device, checkpoint: Path | None) -> None:
        """`checkpoint` is None on a node that cannot keep one."""
        self.request, self._task, self._device, self._checkpoint = request, task, device, checkpoint

    @cached_property
    def trainer(self) -> Trainer:
        trainer = Trainer(self.request.config, self._task, self._device)
        if self._checkpoint and self._checkpoint.exists():
            try:
                restore_checkpoint(trainer, self._checkpoint)
            except InputError:
                usable = False
            else:
                usable = len(trainer.history) <= self.request.until  # or the policy would see epochs out of turn
            if not usable:
                note(f"{self._checkpoint} cannot be used, so its training starts from scratch.")
                return Trainer(self.request.config, self._task, self._device)
        return trainer

    @property
    def is_due(self) -> bool:
        """A checkpoint that meets the request is only reported."""
        return len(self.trainer.history) < self.request.until

    def save(self) -> str | None:
        """Gives a warning if it cannot. A full disk stops only a request that was made for the weights."""
        are_needed = self.request.again and not self.is_due
        if self._checkpoint is None:
            if are_needed:
                raise Halt("A worker cannot write to the run folder. Keep it on storage that all nodes share.")
            return None
        try:
            save_checkpoint(self.trainer, self._checkpoint, with_optimizer=not self.trainer.finished)
        except OSError as error:
            cause = error.strerror or error
            if are_needed:
                raise Halt(f"Cannot save {self._checkpoint}: {cause}. Free some space, and run this again.") from error
            return f"Cannot save a checkpoint, and training goes on without: {cause}."
        return None


class KeptStacks(Generic[Kept]):
    """A worker's stacks, which it keeps for later trainings of their shapes as far as its memory allows."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Hashable, int], tuple[Kept, float]] = {}  # with shares of memory, the latest last

    def get(self, groups: dict[Hashable, Group], make: Callable[[Hashable, int], Kept]) -> list[Kept]:
        """A stack for the group of each shape. `make` takes a shape and a number of slots."""
        wanted = {}
        for shape, (requests, capacity) in groups.items():
            slots = slots_for(len(requests), capacity)
            sizes = range(len(requests), min(slots + _SPARE_SLOTS, capacity) + 1)
            slots = next((size for size in sizes if (shape, size) in self._kept), slots)
            wanted[shape, slots] = slots / capacity
        idle = {key: share for key, (_, share) in self._kept.items() if key not in wanted}
        while idle and (len(idle) + len(wanted) > _MOST_KEPT or sum((idle | wanted).values()) > 1):
            oldest = next(iter(idle))
            del idle[oldest], self._kept[oldest]
            release_gpu_memory()
        for key, share in wanted.items():
            self._kept[key] = self._kept.pop(key) if key in self._kept else (make(*key), share)
        return [self._kept[key][0] for key in wanted]

    def clear(self) -> None:
        self._kept.clear()


class Runner:
    """It lasts as long as its worker. A training that it gets twice in a row is not read back from its checkpoint."""

    def __init__(
        self, task: Task, device: torch.device, checkpoints: CheckpointStore | None, details: Details, share: float = 1
    ) -> None:
        """`details` say where this is, and `share` is how much of a GPU it has."""
        self._task, self._device, self._checkpoints = task, device, checkpoints
        self._details, self._share = details, share
        self._jobs: dict[str, Job] = {}  # of the last epoch, by training
        self._stacks: KeptStacks[Stack] = KeptStacks()

    def run_epoch(self, groups: Sequence[Group]) -> list[Outcome] | Fault:
        try:
            outcomes = self._outcomes(groups)
        except Halt:
            raise
        except Exception as error:
            outcomes = [Failure.of(error)] * len(groups)
        finally:
            require_unchanged(self._task)  # also after a failure, which changed data may have caused
        failure = next((outcome for outcome in outcomes if isinstance(outcome, Failure)), None)
        if failure:
            self.release()
            trouble = diagnose(failure, self._task, self._device, self._share)
            if isinstance(trouble, Fault):
                return trouble
        return outcomes

    def pause(self) -> None:
        """For an epoch without work, during which its last trainings may go on elsewhere."""
        self._jobs.clear()

    def release(self) -> None:
        """Lets go of all that it holds on the device."""
        self._jobs.clear()
        self._stacks.clear()
        release_gpu_memory()

    def _outcomes(self, groups: Sequence[Group]) -> list[Outcome]:
        if groups[0].capacity == 1:
            return [[self._alone(groups[0].requests[0])]]
        jobs = [list(map(self._job, group.requests)) for group in groups]
        self._jobs = {job.request.training: job for members in jobs for job in members}
        due = [[job for job in members if job.is_due] for members in jobs]
        results = self._stacked(groups, due)
        self._save([job for job, result in results.items() if isinstance(result, Epoch)])
        outcomes: list[Outcome] = []
        for members in jobs:
            errors = {job: error for job in members if isinstance(error := results.get(job), Exception)}
            if of_the_stack := [error for error in errors.values() if not isinstance(error, Diverged)]:
                outcomes.append(Failure.of(of_the_stack[0]))
            else:
                outcomes.append([Failure.of(errors[job]) if job in errors else self._report(job) for job in members])
        return outcomes

    def _job(self, request: Request) -> Job:
        job = self._jobs.get(request.training)
        if job and len(job.trainer.history) < request.until:
            job.request = request
            return job
        checkpoint = self._checkpoints.path(request.training) if self._checkpoints else None
        return Job(request, self._task, self._device, checkpoint)

    def _alone(self, request: Request) -> Report:
        job = self._job(request)
        if list(self._jobs.values()) != [job]:  # it may need all of the GPU
            self.release()
            self._jobs = {request.training: job}
        if job.is_due:
            job.trainer.run_epoch()
            self._save([job])
        return self._report(job)

    def _stacked(self, groups: Sequence[Group], due: list[list[Job]]) -> dict[Job, Epoch | Exception]:
        by_shape = {}
        for group, members in zip(groups, due, strict=True):
            if members:
                by_shape[stack_key(members[0].trainer.config, self._task)] = group, members
        if not by_shape:
            return {}
        stacks = self._stacks.get(
            {shape: group for shape, (group, _) in by_shape.items()},
            lambda shape, slots: Stack(by_shape[shape][1][0].trainer, slots),
        )
        jobs = [members for _, members in by_shape.values()]
        trainers = {stack: [job.trainer for job in members] for stack, members in zip(stacks, jobs, strict=True)}
        results: dict[Job, Epoch | Exception] = {}
        for members, outcomes in zip(jobs, run_epochs(trainers), strict=True):
            each = [outcomes] * len(members) if isinstance(outcomes, Exception) else outcomes
            results |= dict(zip(members, each, strict=True))
        return results

    def _save(self, jobs: list[Job]) -> None:
        """The GPU waits meanwhile, and most of this time goes to copies, checksums and the disk."""
        with ThreadPoolExecutor(_SAVING_THREADS) as threads:
            for warning in filter(None, threads.map(Job.save, jobs)):
                note(warning)

    def _report(self, job: Job) -> Report:
        task, trainer = self._task, job.trainer
        shown = fixed_subset(task, "val", min(SAMPLES, len(trainer.validation)))  # these are among those validated
        if trainer.outputs:
            outputs = [trainer.outputs[index] for index in np.searchsorted(trainer.validation, shown)]
        else:
            outputs = task.predict(trainer.model, "val", shown)
        samples = [
            {"image": str(example.id), "caption": output, "reference": example.references[0]}
            for example, output in zip(task.examples("val", shown), outputs, strict=True)
        ]
        gpu_bytes = torch.cuda.max_memory_reserved(self._device) if self._device.type == "cuda" else 0
        return list(trainer.history), replace(self._details, samples=samples, gpu_bytes=gpu_bytes)
