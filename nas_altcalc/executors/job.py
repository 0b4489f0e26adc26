"""What a worker does: it trains one epoch of each request, from wherever its checkpoint leaves off.

After an error it finds out whether the device is at fault, since only a model's own failure may use the budget.
Nothing here imports Ray.
"""

import gc
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch

from nas_altcalc.memory import is_out_of_memory
from nas_altcalc.messages import Halt, InputError, note
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.runs.ledger import Details
from nas_altcalc.runs.loop import Failure, Request
from nas_altcalc.space import load_config
from nas_altcalc.training.checkpoints import restore_checkpoint, save_checkpoint
from nas_altcalc.training.records import Epoch
from nas_altcalc.training.stacks import Stack, run_epochs, slots_for, stack_key
from nas_altcalc.training.task import Task, fixed_subset, require_unchanged
from nas_altcalc.training.trainer import Diverged, Trainer

SAMPLES = 4  # validation examples whose outputs a report shows
NOTHING_IS_SPENT = "No trial has failed for it. Once that is fixed, the same command goes on."
_MAX_CACHED_STACKS = 16  # each needs one of torch's 32 streams
_SPARE_SLOTS = 4  # running so many empty for an epoch costs less than making a smaller stack
_SAVING_THREADS = 4
_MIN_FREE_SHARE = 0.5  # of a trial's GPU memory. With less, other processes have filled it.
_TINY_MODEL = {
    "architecture": {"hidden_size": 8, "embedding_size": 8, "attention_size": 8},
    "training": {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "validation_images": 2, "max_words": 4},
}

Report = tuple[list[Epoch], Details] | Failure  # of one training: all its epochs, or why it ends
Outcome = list[Report] | Failure  # of a group
Cached = TypeVar("Cached")


class Group(NamedTuple):
    """Trainings that share a stack."""

    requests: list[Request]
    capacity: int  # the most slots that the stack may have, usually for lack of memory. 1 means no stack at all.


class Refusal(Failure):
    """This package stopped the training, for example because its loss is NaN."""


class OutOfMemory(Failure):
    """The training, or its stack, could not allocate memory."""


class CudaError(Failure):
    """Every later CUDA call in the same process fails too."""


@dataclass(frozen=True)
class DeviceFault:
    """Why a device can train nothing at all."""

    reason: str


def failure_from(error: Exception) -> Failure:
    """Keep what is needed of an error. The error itself would keep the training's tensors alive."""
    if isinstance(error, InputError):
        return Refusal(str(error))
    if isinstance(error, RuntimeError) and ("CUDA error" in str(error) or "cuDNN error" in str(error)):
        return CudaError(str(error).splitlines()[0], machine_fault=True)
    if is_out_of_memory(error):
        advice = "It ran out of memory. Lower `training.batch_size` or the sizes, or give a trial more `resources`."
        allocation = str(error).partition(". GPU ")[0]  # torch goes on with a page of statistics
        return OutOfMemory(f"{advice} {allocation}".strip(), machine_fault=True)
    return Failure(f"{type(error).__name__}: {error}", machine_fault=isinstance(error, OSError))


def diagnose(failure: Failure, task: Task, device: torch.device, gpu_share: float = 1.0) -> DeviceFault | None:
    """Return the device's fault, if it caused the failure. Release the failed training's memory first."""
    if isinstance(failure, Refusal | CudaError):  # after a CUDA error, the check would fail on a sound device too
        return None
    if isinstance(failure, OutOfMemory) and device.type == "cuda":
        release_gpu_memory()
        free, total = torch.cuda.mem_get_info(device)
        if free + torch.cuda.memory_reserved(device) < _MIN_FREE_SHARE * gpu_share * total:
            room = f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB"
            return DeviceFault(f"Other processes have filled it: {room} are free.")
    return check_device(task, device)


def check_device(task: Task, device: torch.device) -> DeviceFault | None:
    """Train one step of a model so small that only the machine can make it fail."""
    try:
        Trainer(load_config(_TINY_MODEL | {"data": task.source}), task, device).run_epoch()
    except InputError:
        return None  # the model does not suit this data, which says nothing of the machine
    except Exception as error:
        first_line = f"{type(error).__name__}: {error}".splitlines()[0].partition(". GPU ")[0]
        return DeviceFault(f"Even a tiny model fails there, with {first_line.rstrip('.')}.")
    return None


def release_gpu_memory() -> None:
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


class Job:
    """One training with its checkpoint, which is None on a node that cannot keep one."""

    def __init__(self, request: Request, task: Task, device: torch.device, checkpoint: Path | None) -> None:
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
    def needs_epoch(self) -> bool:
        """False if the checkpoint already meets the request, which then only has to be reported."""
        return len(self.trainer.history) < self.request.until

    def save(self) -> str | None:
        """Return a warning if the checkpoint cannot be saved, or stop if the request was made for its weights."""
        needs_weights = self.request.again and not self.needs_epoch
        if self._checkpoint is None:
            if needs_weights:
                raise Halt("A worker cannot write to the run folder. Keep it on storage that all nodes share.")
            return None
        try:
            save_checkpoint(self.trainer, self._checkpoint, with_optimizer=not self.trainer.finished)
        except OSError as error:
            cause = error.strerror or error
            if needs_weights:
                raise Halt(f"Cannot save {self._checkpoint}: {cause}. Free some space, and run this again.") from error
            return f"Cannot save a checkpoint, and training goes on without: {cause}."
        return None


class StackCache(Generic[Cached]):
    """A worker's stacks, which it keeps for later trainings of their shapes as far as its memory allows."""

    def __init__(self) -> None:
        # By shape and slots: the stack and its share of the memory. The least recently used comes first.
        self._stacks: dict[tuple[Hashable, int], tuple[Cached, float]] = {}

    def get(self, groups: dict[Hashable, Group], make: Callable[[Hashable, int], Cached]) -> list[Cached]:
        """Return a stack for the group of each shape. `make` takes a shape and a number of slots."""
        wanted = {}
        for shape, (requests, capacity) in groups.items():
            slots = slots_for(len(requests), capacity)
            sizes = range(len(requests), min(slots + _SPARE_SLOTS, capacity) + 1)
            slots = next((size for size in sizes if (shape, size) in self._stacks), slots)
            wanted[shape, slots] = slots / capacity
        idle = {key: share for key, (_, share) in self._stacks.items() if key not in wanted}
        while idle and (len(idle) + len(wanted) > _MAX_CACHED_STACKS or sum((idle | wanted).values()) > 1):
            oldest = next(iter(idle))
            del idle[oldest], self._stacks[oldest]
            release_gpu_memory()
        for key, share in wanted.items():
            self._stacks[key] = self._stacks.pop(key) if key in self._stacks else (make(*key), share)
        return [self._stacks[key][0] for key in wanted]

    def clear(self) -> None:
        self._stacks.clear()


class Runner:
    """Trains a worker's groups. A training that it gets twice in a row is not read back from its checkpoint."""

    def __init__(
        self, task: Task, device: torch.device, checkpoints: CheckpointStore | None, details: Details, share: float = 1
    ) -> None:
        """`details` say where the worker is, and `share` is how much of a GPU it has."""
        self._task, self._device, self._checkpoints = task, device, checkpoints
        self._details, self._gpu_share = details, share
        self._jobs: dict[str, Job] = {}  # of the last epoch, by training
        self._stacks: StackCache[Stack] = StackCache()

    def run_epoch(self, groups: Sequence[Group]) -> list[Outcome] | DeviceFault:
        outcomes: list[Outcome]
        try:
            is_alone = groups[0].capacity == 1
            outcomes = [[self._train_alone(groups[0].requests[0])]] if is_alone else self._train_stacked(groups)
        except Halt:
            raise
        except Exception as error:
            outcomes = [failure_from(error)] * len(groups)
        finally:
            require_unchanged(self._task)  # also after a failure, which changed data may have caused
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                self.release()
                return diagnose(outcome, self._task, self._device, self._gpu_share) or outcomes
        return outcomes

    def pause(self) -> None:
        """Forget the last trainings, since they may go on elsewhere while this worker has no work."""
        self._jobs.clear()

    def release(self) -> None:
        """Free all that the worker holds on its device."""
        self._jobs.clear()
        self._stacks.clear()
        release_gpu_memory()

    def _job(self, request: Request) -> Job:
        job = self._jobs.get(request.training)
        if job and len(job.trainer.history) < request.until:
            job.request = request
            return job
        checkpoint = self._checkpoints.path(request.training) if self._checkpoints else None
        return Job(request, self._task, self._device, checkpoint)

    def _train_alone(self, request: Request) -> Report:
        job = self._job(request)
        if list(self._jobs.values()) != [job]:  # it may need all of the GPU
            self.release()
            self._jobs = {request.training: job}
        if job.needs_epoch:
            job.trainer.run_epoch()
            self._save([job])
        return self._report(job)

    def _train_stacked(self, groups: Sequence[Group]) -> list[Outcome]:
        jobs = [list(map(self._job, group.requests)) for group in groups]
        self._jobs = {job.request.training: job for members in jobs for job in members}
        results = self._run_stacks(groups, jobs)
        self._save([job for job, result in results.items() if isinstance(result, Epoch)])
        errors = {job: result for job, result in results.items() if isinstance(result, Exception)}
        outcomes: list[Outcome] = []
        for members in jobs:
            # Only a diverged loss is a member's own failure. Any other error is the whole stack's.
            stack_errors = [errors[job] for job in members if job in errors and not isinstance(errors[job], Diverged)]
            if stack_errors:
                outcomes.append(failure_from(stack_errors[0]))
            else:
                outcomes.append([failure_from(errors[job]) if job in errors else self._report(job) for job in members])
        return outcomes

    def _run_stacks(self, groups: Sequence[Group], jobs: list[list[Job]]) -> dict[Job, Epoch | Exception]:
        """Train those of each group's jobs that need an epoch."""
        group_by_shape, jobs_by_shape = {}, {}
        for group, members in zip(groups, jobs, strict=True):
            unfinished = [job for job in members if job.needs_epoch]
            if unfinished:
                shape = stack_key(unfinished[0].trainer.config, self._task)
                group_by_shape[shape], jobs_by_shape[shape] = group, unfinished
        if not jobs_by_shape:
            return {}
        stacks = self._stacks.get(group_by_shape, lambda shape, slots: Stack(jobs_by_shape[shape][0].trainer, slots))
        trainers = [[job.trainer for job in members] for members in jobs_by_shape.values()]
        outcomes = run_epochs(dict(zip(stacks, trainers, strict=True)))
        results: dict[Job, Epoch | Exception] = {}
        for members, outcome in zip(jobs_by_shape.values(), outcomes, strict=True):
            if isinstance(outcome, Exception):
                results |= dict.fromkeys(members, outcome)
            else:
                results |= dict(zip(members, outcome, strict=True))
        return results

    def _save(self, jobs: list[Job]) -> None:
        """Use threads, since the GPU waits meanwhile and the time goes to copies, checksums and the disk."""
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
