"""What this process may use of its machine."""

import os
import warnings

import joblib
import torch

from nas_altcalc.messages import InputError, note
from nas_altcalc.space.settings import Resources


def usable_cpus() -> int:
    """Return the fewest that the CPU affinity, a container's quota and Slurm allow."""
    cpus = joblib.cpu_count()
    allocated = os.environ.get("SLURM_CPUS_ON_NODE", "")  # which joblib ignores, and Slurm need not set an affinity
    return min(cpus, int(allocated) or cpus) if allocated.isdecimal() else cpus


def cuda_problem() -> str | None:
    """Return why torch cannot use the machine's GPUs, such as an old driver. None if it can, or there are none."""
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
    """Refuse trials that need a GPU which torch cannot use here, and say why `auto` takes none."""
    problem = resources.gpus_per_trial != 0 and cuda_problem()
    if not problem:
        return
    if resources.gpus_per_trial != "auto":
        raise InputError(f"{problem}\nFix that, or set `resources.gpus_per_trial: 0`.")
    note(f"Trials train on the CPU. {problem}")


def local_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_memory(device: torch.device) -> int:
    """Return the bytes of a GPU, and 0 for a CPU."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def gpu_number(device: torch.device) -> str:
    """Return the machine's number for a GPU, whichever others are hidden. It is empty for a CPU."""
    if device.type != "cuda":
        return ""
    index = torch.cuda.current_device() if device.index is None else device.index
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index] if visible else str(index)


def trials_that_fit(cpus: float, gpus: float, cpus_per_trial: float, gpus_per_trial: float) -> int:
    """Return how many trials run at once on a machine. A trial's share of a GPU cannot span two of them."""
    by_cpus = int(cpus / cpus_per_trial)
    return min(by_cpus, int(gpus) * int(1 / gpus_per_trial)) if gpus_per_trial else by_cpus


def local_slots(resources: Resources) -> int:
    """Return how many trials this machine runs at once."""
    if resources.executor == "in_process":
        return 1
    gpus_per_trial = min(local_gpus(), 1) if resources.gpus_per_trial == "auto" else resources.gpus_per_trial
    return max(trials_that_fit(usable_cpus(), local_gpus(), resources.cpus_per_trial, gpus_per_trial), 1)
