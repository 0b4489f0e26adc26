"""What this process may use of its machine."""

import os
import re
import warnings

import joblib
import torch

from nas_altcalc.messages import InputError, note
from nas_altcalc.space.settings import Resources


def usable_cpus() -> int:
    """The fewest of what the CPU affinity, a container's quota and Slurm allow. Slurm need not set an affinity."""
    allocated = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(joblib.cpu_count(), int(allocated)) if re.fullmatch(r"[1-9]\d*", allocated) else joblib.cpu_count()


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


def gpu_memory(device: torch.device) -> int:
    """In bytes, and 0 for a CPU."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def gpu_number(device: torch.device) -> str:
    """As the machine counts its GPUs, and empty for a CPU."""
    if device.type != "cuda":
        return ""
    index = torch.cuda.current_device() if device.index is None else device.index
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index] if visible else str(index)


def local_slots(resources: Resources) -> int:
    """How many trials this machine runs at once."""
    if resources.executor == "in_process":
        return 1
    gpus = min(local_gpus(), 1) if resources.gpus_per_trial == "auto" else resources.gpus_per_trial
    by_cpus = int(usable_cpus() / resources.cpus_per_trial)
    return max(min(by_cpus, local_gpus() * int(1 / gpus)) if gpus else by_cpus, 1)
