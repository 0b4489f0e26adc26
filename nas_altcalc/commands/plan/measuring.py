"""What a rehearsal of a space's models shows of their time and memory."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random
from statistics import median

import numpy as np

from nas_altcalc.commands.plan.rehearsal import Excerpt, Rehearsal, watching_memory
from nas_altcalc.errors import InputError
from nas_altcalc.executors import choose_executor
from nas_altcalc.executors.hardware import gpu_memory
from nas_altcalc.notes import note
from nas_altcalc.routing import Config, DataSizes, Impossible, candidate_key, count_parameters
from nas_altcalc.runs import Ledger, Loop, Run
from nas_altcalc.space import Space
from nas_altcalc.training.stacked import stack_size
from nas_altcalc.training.task import Task

_TRIES_PER_DRAW = 200  # since few points of a space may be possible
_DRAWS, _REHEARSED = 100, 4  # models; those that are rehearsed are evenly spread by size
_CPU_STEPS, _GPU_STEPS = 12, 30
_MOST_MEMBERS = 16  # of a stack, which is about what a search of some hundred trials fills


@dataclass(frozen=True)
class Measures:
    start: float  # seconds until the first step, with any compiling
    handover: float  # seconds that a training takes beside its epochs
    epochs: dict[int, float]  # the seconds of a whole one, by the model's parameters, in order
    worker_bytes: int
    other_bytes: int
    gpu_bytes: int
    data: DataSizes

    def epoch_seconds(self, config: Config) -> float:
        return float(np.interp(count_parameters(config, self.data), list(self.epochs), list(self.epochs.values())))


def measure(run: Run, task: Task, began: float) -> Measures:
    """`began` is when the command did, by `time.monotonic`."""
    resources, ledger = run.space.resources, Ledger()
    memory = gpu_memory() if resources.gpus_per_trial != 0 else 0

    def members(config: Config) -> int:
        return min(stack_size(resources.stack, config, task, memory), _MOST_MEMBERS)

    steps = _GPU_STEPS if memory else _CPU_STEPS
    excerpts = [Excerpt.of(config, task, steps, members(config)) for config in _spread_by_size(run)]
    executor = choose_executor(run, task, "local" if resources.executor == "ray" else None, wait=False)
    with watching_memory() as readings:
        Loop(Rehearsal(excerpts), ledger).run(executor)
    excerpts = _successful(excerpts, task.dimensions)

    workers = {details.process for details in ledger.details.values()}
    first_epochs = [
        (excerpt.times[1] - excerpt.times[0]) - (excerpt.times[2] - excerpt.times[1]) for excerpt in excerpts
    ]
    return Measures(
        start=min(excerpt.times[0] for excerpt in excerpts) - began + max(*first_epochs, 0),
        handover=max(min(first_epochs), 0),  # a worker's first training also warms the worker up
        epochs={
            count_parameters(excerpt.config, task.dimensions): _whole_epoch(excerpt, ledger) for excerpt in excerpts
        },
        worker_bytes=max(reading.get(worker, 0) for reading in readings for worker in workers),
        other_bytes=int(median(_beside(workers, reading) for reading in readings if workers & reading.keys())),
        gpu_bytes=max(details.gpu_bytes for details in ledger.details.values()),
        data=task.dimensions,
    )


def _spread_by_size(run: Run) -> list[Config]:
    configs = [
        *islice(_random_models(run.space), _DRAWS),
        *map(run.space.baseline, ["up_down", *run.space.search.baselines]),
    ]
    by_size = {count_parameters(config, run.data_sizes): config for config in configs}
    sizes = np.quantile(list(by_size), np.linspace(0, 1, _REHEARSED), method="nearest")
    return [by_size[size] for size in sorted(set(sizes))]


def _random_models(space: Space) -> Iterator[Config]:
    rng = Random(space.search.seed)
    for _ in range(_TRIES_PER_DRAW * _DRAWS):
        point = {key: rng.choice(choice.values or [choice.typical]) for key, choice in space.choices.items()}
        with suppress(Impossible):
            candidate_key(config := space.config(point))
            yield config


def _successful(excerpts: list[Excerpt], data: DataSizes) -> list[Excerpt]:
    for excerpt in excerpts:
        if excerpt.failure:
            note(
                f"A model of {count_parameters(excerpt.config, data):,} parameters failed, and is left out. "
                f"{excerpt.failure}"
            )
    if not (kept := [excerpt for excerpt in excerpts if not excerpt.failure]):
        raise InputError("No model of the space could be trained, so there is nothing to go by.")
    return kept


def _whole_epoch(excerpt: Excerpt, ledger: Ledger) -> float:
    """Training and validation grow with the epoch. Its checkpoint and its report do not."""
    training = ledger.epochs(excerpt.requests[0].training)[1].seconds
    by_the_clock = (excerpt.times[2] - excerpt.times[1]) / len(excerpt.requests)
    return training / excerpt.share + max(by_the_clock - training, 0)


def _beside(workers: set[int], reading: dict[int, int]) -> int:
    return sum(size for process, size in reading.items() if process not in workers)
