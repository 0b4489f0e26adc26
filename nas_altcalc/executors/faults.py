"""Telling a fault of the machine from a failure of the candidate. Only the second may use the budget."""

import gc
from dataclasses import dataclass
from typing import Self

import torch

from nas_altcalc.messages import InputError, is_out_of_memory
from nas_altcalc.runs.loop import MachineFailure
from nas_altcalc.space import load_config
from nas_altcalc.training.task import Task
from nas_altcalc.training.trainer import Trainer

NOTHING_IS_SPENT = "No trial has failed for it. Once that is fixed, the same command goes on."
_LEAST_FREE = 0.5  # of a trial's share of a GPU. With less, others have filled it.
_CONTROL = {
    "architecture": {"hidden_size": 8, "embedding_size": 8, "attention_size": 8},
    "training": {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "validation_images": 2, "max_words": 4},
}


@dataclass(frozen=True)
class Failure:
    """What is kept of an error. The error itself would keep the training's tensors alive."""

    reason: str
    refused: bool = False  # by this package, as a NaN loss is
    out_of_memory: bool = False
    may_pass: bool = False  # so that the same training could succeed on the same device
    poisons: bool = False  # every later CUDA call in the process fails

    @classmethod
    def of(cls, error: Exception) -> Self:
        if isinstance(error, InputError):
            return cls(str(error), refused=True)
        if isinstance(error, RuntimeError) and any(sign in str(error) for sign in ("CUDA error", "cuDNN error")):
            return cls(str(error).splitlines()[0], may_pass=True, poisons=True)
        if is_out_of_memory(error):
            advice = "It ran out of memory. Lower `training.batch_size` or the sizes, or give a trial more `resources`."
            asked = str(error).partition(". GPU ")[0]  # torch goes on with a page of statistics
            return cls(f"{advice} {asked}".strip(), out_of_memory=True)
        return cls(f"{type(error).__name__}: {error}", may_pass=isinstance(error, OSError))

    @property
    def for_the_policy(self) -> str:
        return MachineFailure(self.reason) if self.out_of_memory or self.may_pass else self.reason


@dataclass(frozen=True)
class Fault:
    """Why a device can train nothing."""

    reason: str


def diagnose(failure: Failure, task: Task, device: torch.device, share: float = 1.0) -> Failure | Fault:
    """Call it once the failed training has been let go. `share` is how much of a GPU was the trial's."""
    if failure.refused or failure.poisons:  # a poisoned process would fail the control on a sound device too
        return failure
    if failure.out_of_memory and device.type == "cuda":
        release_gpu_memory()
        free, total = torch.cuda.mem_get_info(device)
        if free + torch.cuda.memory_reserved(device) < _LEAST_FREE * share * total:
            return Fault(f"Other processes have filled it: {free / 2**30:.1f} of {total / 2**30:.1f} GiB are free.")
    return control_training(task, device) or failure


def control_training(task: Task, device: torch.device) -> Fault | None:
    """One step of a model so small that only the machine can make it fail."""
    try:
        Trainer(load_config(_CONTROL | {"data": task.source}), task, device).run_epoch()
    except InputError:
        return None  # the control does not suit this data, which says nothing of the machine
    except Exception as error:
        first_line = f"{type(error).__name__}: {error}".splitlines()[0].partition(". GPU ")[0]
        return Fault(f"Even a tiny model fails there, with {first_line.rstrip('.')}.")
    return None


def release_gpu_memory() -> None:
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
