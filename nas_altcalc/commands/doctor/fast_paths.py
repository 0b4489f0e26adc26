"""Holding each fast path to the plain step on this machine's own hardware, and timing it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nas_altcalc.commands.doctor.finding import Finding
from nas_altcalc.executors.faults import Failure
from nas_altcalc.notes import collecting_notes
from nas_altcalc.space import load_config
from nas_altcalc.tasks import open_task
from nas_altcalc.training.stacked import Stack
from nas_altcalc.training.trainer import Trainer

# Twins with a joint LSTM use every part of the core. The sizes are a search's.
_MODEL = {"architecture": {"channels": 2, "joint_lstm": True}, "routing": {"language": "merged", "merge": "mean"}}
# No dropout, since paths draw their masks differently. A low rate keeps their weights together.
_TRAINING = {"epochs": 2, "learning_rate": 1e-5, "dropout": 0, "output_dropout": "none", "validation_images": 2}
_EPOCH = {
    "cpu": {"steps_per_epoch": 4, "batch_size": 10},
    "cuda": {"steps_per_epoch": 40},  # CUDA graphs need some steps before their capture
}
_TOLERANCE = {"cpu": 1e-3, "cuda": 3e-2, "bfloat16": 0.15}  # products on a GPU round to TF32


class FastPath(NamedTuple):
    name: str
    setting: str  # that selects it; none if a search takes it unasked
    training: dict[str, Any]
    compiles: bool = False
    members: int = 1


_NO_GRAPHS = "training.cuda_graphs: false"
PLAIN = FastPath("plain step", "training.backend: plain", {"backend": "plain", "cuda_graphs": False})
_BFLOAT16 = FastPath("bfloat16", "training.precision: bfloat16", {"precision": "bfloat16"})
PATHS = {
    "cpu": [
        FastPath("tuned step", "", {}),
        FastPath("Numba kernels", "", {}, compiles=True),
        _BFLOAT16,
        FastPath("stack of 4", "resources.stack: 4", {}, members=4),
    ],
    "cuda": [
        PLAIN,
        FastPath("tuned step", _NO_GRAPHS, {"cuda_graphs": False}),
        FastPath("CUDA graphs", "", {}),
        _BFLOAT16,
        FastPath("stack of 16", _NO_GRAPHS, {"cuda_graphs": False}, members=16),
        FastPath("stack with graphs", "", {}, members=16),
    ],
}


class _Result(NamedTuple):
    gradients: dict[str, Tensor]  # Adam's running means, which every path keeps
    seconds: float  # of one step of one training


def try_fast_paths(device: torch.device) -> list[Finding]:
    """The truth is the plain step on the CPU."""
    epoch = _EPOCH[device.type]
    truth, findings = _train(PLAIN, torch.device("cpu"), epoch), []
    safe = [(truth.seconds, PLAIN)] if device.type == "cpu" else []
    for path in PATHS[device.type]:
        if path is _BFLOAT16 and device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2":
            findings.append(Finding("ok", path.name, "Not tried: this CPU emulates it, far more slowly than float32."))
            continue
        result, verdict = _judge(path, device, epoch, truth)
        if result:
            safe.append((result.seconds, path))
            findings.append(Finding("ok", path.name, f"Safe: {verdict}. A step takes {1000 * result.seconds:.1f} ms."))
        elif path.setting:
            findings.append(Finding("warn", path.name, f"Not safe: {verdict}. Do not set `{path.setting}`."))
        else:
            advice = "resources.stack: 1" if path.members > 1 else PLAIN.setting
            if any((other.setting, other.members) == (_NO_GRAPHS, path.members) for _, other in safe):
                advice = _NO_GRAPHS
            findings.append(Finding("fail", path.name, f"Not safe: {verdict}. Set `{advice}`."))
    if safe:
        seconds, best = min(safe, key=lambda timed: timed[0])
        how = f"Set `{best.setting}`." if best.setting else "That is the default."
        speed = f"{truth.seconds / seconds:.1f} times as fast as the plain step on one CPU core"
        findings.append(Finding("ok", "fastest", f"{best.name} on {device}, {speed}. {how}"))
    return findings


def _judge(path: FastPath, device: torch.device, epoch: dict[str, int], truth: _Result) -> tuple[_Result | None, str]:
    """The result is None unless the path is safe."""
    try:
        with collecting_notes() as notes:
            result = _train(path, device, epoch)
    except Exception as error:
        return None, Failure.of(error).reason.rstrip(".")
    if notes:  # it gave way to another path
        return None, notes[0].rstrip(".")
    difference = _difference(result.gradients, truth.gradients)
    tolerance = _TOLERANCE[path.training.get("precision", device.type)]
    return result if difference <= tolerance else None, f"gradients differ from the plain step's by {difference:.0e}"


def _train(path: FastPath, device: torch.device, epoch: dict[str, int]) -> _Result:
    """The first epoch warms up, and the second is timed."""
    training = _TRAINING | path.training | epoch
    configs = [load_config(_MODEL | {"training": training | {"seed": seed}}) for seed in range(path.members)]
    task = open_task("demo")
    first, *others = (Trainer(config, task, device) for config in configs)
    first.model.core.compiles = path.compiles
    trained = Stack([first, *others]) if others else first
    for _ in range(2):
        trained.run_epoch()
    state, timed = first.update.optimizer.state, first.history[1]
    gradients = {
        name: state[parameter]["exp_avg"].cpu()
        for name, parameter in first.model.named_parameters()
        if state[parameter]
    }
    return _Result(gradients, (timed.cpu_seconds if device.type == "cpu" else timed.seconds) / first.steps_per_epoch)


def _difference(found: dict[str, Tensor], truth: dict[str, Tensor]) -> float:
    """Of the worst tensor, relative to its size. One that is nearly zero is all rounding, so sizes have a floor."""
    floor = 1e-3 * max(gradient.norm().item() for gradient in truth.values())
    shares = [
        (found.get(name, 0) - gradient).norm() / gradient.norm().clamp(min=floor) for name, gradient in truth.items()
    ]
    return torch.stack(shares).max().item()  # a NaN stays, which Python's `max` could pass over
