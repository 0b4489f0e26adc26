"""The device, and the process-wide settings that training borrows and gives back."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from nas_altcalc.errors import InputError


def choose_device(name: str | None = None) -> torch.device:
    """The named device; by default CUDA where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"`{name}` is not a device. Write cpu, cuda or cuda:N.") from None
    if device.type not in ("cpu", "cuda") or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        raise InputError(f"There is no device `{name}` here: torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    return device


@contextmanager
def seeded(device: torch.device, *seeds: int) -> Iterator[None]:
    """Randomness that depends on `seeds` alone, so that a checkpoint needs no random state."""
    seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Saturated gates give numbers so small that a CPU handles them many times more slowly than zeros."""
    was_flushing = torch.tensor(1e-40).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
