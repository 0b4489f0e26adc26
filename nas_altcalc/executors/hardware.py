"""What this process may use of its machine."""

import os
import re
import warnings

import torch

from nas_altcalc.errors import InputError
from nas_altcalc.notes import note
from nas_altcalc.space.settings import Resources


def usable_cpus() -> int:
    """The fewest of what the CPU affinity and a Slurm allocation allow. Slurm need not set an affinity."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    if allocated := re.fullmatch(r"[1-9]\d*", os.environ.get("SLURM_CPUS_ON_NODE", "")):
        limits.append(int(allocated[0]))
    return min(limits)


def cuda_problem() -> str | None:
    """Why torch cannot use the GPUs that the machine has, such as a driver that is too old. None if it has none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if torch.cuda.is_available() or not torch.cuda.device_count():  # the count comes from NVML, not from CUDA
            return None
        try:
            torch.cuda.init()
        except RuntimeError as error:
            return f"torch {torch.__version__} cannot use CUDA: {' '.join(str(error).split())}"
    return None


def explain_unusable_gpus(resources: Resources) -> None:
    """For trials on this machine. It refuses those that need such a GPU, and says why `auto` takes none."""
    if resources.gpus_per_trial != 0 and (problem := cuda_problem()):
        if resources.gpus_per_trial != "auto":
            raise InputError(f"{problem}\nFix that, or set `resources.gpus_per_trial: 0`.")
        note(f"Trials train on the CPU. {problem}")


def local_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_memory() -> int:
    """The bytes of this machine's smallest GPU, or 0 without one."""
    return min((torch.cuda.get_device_properties(gpu).total_memory for gpu in range(local_gpus())), default=0)


def local_slots(resources: Resources) -> int:
    """How many trials this machine runs at once."""
    if resources.executor == "in_process":
        return 1
    gpus = min(local_gpus(), 1) if resources.gpus_per_trial == "auto" else resources.gpus_per_trial
    by_cpus = int(usable_cpus() / resources.cpus_per_trial)
    return max(min(by_cpus, local_gpus() * int(1 / gpus)) if gpus else by_cpus, 1)
