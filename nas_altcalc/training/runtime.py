"""The device, and the process-wide settings that training borrows and gives back."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache

import numpy as np
import torch

from nas_altcalc.messages import InputError

_gpu_share = 1.0


def share_gpu(share: float) -> None:
    """Says how much of its GPU is this process's, where several trials run on one."""
    global _gpu_share
    _gpu_share = min(share, 1.0)


def gpu_room(device: torch.device) -> float:
    """Returns the bytes that this process may still take."""
    free, total = torch.cuda.mem_get_info(device)
    return min(free, _gpu_share * total - torch.cuda.memory_reserved(device))


def choose_device(name: str | None = None) -> torch.device:
    """Returns the named device, or by default a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"`{name}` is not a device. Write cpu, cuda or cuda:N.") from None
    is_a_gpu_here = device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    if device.type != "cpu" and not is_a_gpu_here:
        raise InputError(f"There is no device `{name}` here: torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    return device


@lru_cache(4096)
def seed_of(*seeds: int) -> int:
    return int(np.random.SeedSequence(seeds).generate_state(1)[0])


@contextmanager
def seeded(device: torch.device, *seeds: int) -> Iterator[None]:
    """Makes the block's random numbers depend only on `seeds`, so that a checkpoint needs no random state."""
    seed = seed_of(*seeds)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def fast_arithmetic(device: torch.device) -> Iterator[None]:
    with flushing_denormals(), _tensor_float_32() if device.type == "cuda" else nullcontext():
        yield


@contextmanager
def _tensor_float_32() -> Iterator[None]:
    """Lets a GPU use its tensor cores: products round their factors to 10 bits and add up in float32."""
    matmul = torch.backends.cuda.matmul
    # Once a program has used the newer setting (torch 2.9), reading the older one raises.
    name, on = ("fp32_precision", "tf32") if hasattr(matmul, "fp32_precision") else ("allow_tf32", True)
    before = getattr(matmul, name)
    setattr(matmul, name, on)
    try:
        yield
    finally:
        setattr(matmul, name, before)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Treats denormal numbers as zero. Saturated gates produce them, and they slow a CPU down many times."""
    was_flushing = torch.tensor(1e-40).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
