"""`plan`: how long a search and its `confirm` would take, and how much memory, from a brief search of that space."""

import math
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean, median
from typing import Any

import psutil

from nas_altcalc.commands.confirm import confirm
from nas_altcalc.commands.describe import note_oversize
from nas_altcalc.commands.search import search
from nas_altcalc.display import Block, Displayed, duration
from nas_altcalc.executors import TableExecutor
from nas_altcalc.executors.hardware import explain_unusable_gpus, local_gpus, local_slots
from nas_altcalc.messages import InputError, collecting_notes, note
from nas_altcalc.routing import fingerprint
from nas_altcalc.routing.config import SIZES
from nas_altcalc.runs import Loop, Request, Run, SpaceCandidates, open_run
from nas_altcalc.runs.beginning import begin_run
from nas_altcalc.searching import search_policy
from nas_altcalc.space import Overrides, Range, Space, SpaceSource, load_space
from nas_altcalc.space.settings import seconds_in
from nas_altcalc.tasks import open_task
from nas_altcalc.training.records import Epoch
from nas_altcalc.training.schedules import steps_per_epoch
from nas_altcalc.training.task import Task
from nas_altcalc.verdict.cost import Cost

_CPU_STEPS, _GPU_STEPS = 12, 300  # of a timed epoch
_MIN_TIMED_TRIALS, _MAX_TIMED_TRIALS = 4, 64
_MIN_EXAMPLES = 32  # to validate on; fewer would be far slower each than in a full batch
_MAX_SIMULATED_TRIALS = 60  # a longer search is scaled up from them


@dataclass(frozen=True)
class Forecast(Displayed):
    seconds: float  # of the search, by the clock
    memory_bytes: int  # at its peak: the driver, Ray and all workers
    confirm_seconds: float  # of `confirm` with its defaults
    trial_memory_bytes: int  # of one worker at the largest sizes
    gpu_memory_bytes: int  # of the same; 0 on a CPU
    trials: int
    workers: int  # trials at once

    def facts(self) -> dict[str, str]:
        return {
            "Search": f"about {duration(self.seconds)}, for {self.trials:,} trials, {self.workers:,} at once",
            "Confirm": f"about {duration(self.confirm_seconds)}",
            "Memory": f"{_gib(self.memory_bytes)} in all, and {_gib(self.trial_memory_bytes)} for each trial",
        } | ({"GPU": f"{_gib(self.gpu_memory_bytes)} for each trial"} if self.gpu_memory_bytes else {})

    def blocks(self) -> Iterable[Block | None]:
        return [self.facts()]


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"


@dataclass(frozen=True)
class Measures:
    """What the brief search took."""

    start: float  # seconds until the first step, with any warming up
    step: float  # seconds of one training's step, with its share of validation, checkpoints and reports
    worker_bytes: int
    other_bytes: int
    gpu_bytes: int


def plan(
    space: SpaceSource, *, trials: int | None = None, workers: int | None = None, overrides: Overrides = None
) -> Forecast:
    """Time a brief search of the space on this machine, and scale it up. Nothing is kept.

    `workers` is how many trials would run at once on a cluster of such machines. By default it is this one's number.
    """
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be 1 or more, not {workers}.")
    if trials is not None:
        overrides = {**(overrides or {}), "search.trials": trials}
    space = load_space(space, overrides)
    task = open_task(space.settings.data or "")
    space = space.on_data(task.dimensions)
    note_oversize(space)
    if space.settings.training.self_critical:
        note("Self-critical epochs are counted as ordinary ones. They take longer.")
    candidates = SpaceCandidates(space)
    outside = sum(not baseline.in_space for baseline in candidates.baselines)
    count = int(min(space.search.most_trials, candidates.max_count + outside))
    trainings = count * space.search.seeds
    workers = min(workers or local_slots(space.resources), trainings)

    with tempfile.TemporaryDirectory() as scratch:
        measures = measure(space, task, count, Path(scratch))
        random_space = load_space(space, _at_random(space, min(count, _MAX_SIMULATED_TRIALS)))
        simulated = begin_run(Path(scratch, "simulated"), random_space, task)
        per_trial = measures.step * _simulate_search(simulated, task) / len(simulated.trials())
        cost = confirm(simulated.path, dry_run=True)
        assert isinstance(cost, Cost)
    seconds = measures.start + math.ceil(trainings / workers) * per_trial / space.search.seeds
    limit = seconds_in(space.search.time) if space.search.time else math.inf
    if limit < seconds:
        seconds, count = limit, min(max(round(limit * workers / per_trial), 1), count)
    return Forecast(
        seconds=seconds,
        memory_bytes=measures.other_bytes + workers * measures.worker_bytes,
        confirm_seconds=measures.start + measures.step * cost.steps / workers,
        trial_memory_bytes=measures.worker_bytes,
        gpu_memory_bytes=measures.gpu_bytes,
        trials=count,
        workers=workers,
    )


def measure(space: Space, task: Task, trials: int, scratch: Path) -> Measures:
    """Search with two short epochs for each trial. The first warms up, and the second is the measure."""
    explain_unusable_gpus(space.resources)
    on_gpu = space.resources.gpus_per_trial != 0 and local_gpus() > 0
    typical = space.written({})
    all_steps = steps_per_epoch(task.sizes["train"], typical.training)
    examples = min(typical.training.validation_images or task.sizes["val"], task.sizes["val"])
    steps = _GPU_STEPS if on_gpu else _CPU_STEPS
    steps = min(max(steps, math.ceil(all_steps * _MIN_EXAMPLES / examples)), all_steps)
    brief = {
        "training.epochs": 2,
        "training.steps_per_epoch": steps,
        "training.validation_images": max(round(examples * steps / all_steps), 2),
        "training.self_critical": None,
        "search.pruner": "none",
    }
    # A GPU's speed depends on how full its stacks are, and a search has a third of its trials under way.
    timed = min(max(trials // 3, _MIN_TIMED_TRIALS), _MAX_TIMED_TRIALS) if on_gpu else _MIN_TIMED_TRIALS
    brief = _at_random(space, min(timed, trials)) | brief
    largest = _largest_sizes(space)
    began = time.time()
    with watching_memory() as readings:
        runs = [_search(load_space(space, brief), scratch / "timed")]
        if largest:
            runs.append(_search(load_space(space, brief | largest | {"search.trials": 1}), scratch / "largest"))

    histories = [history for history in runs[0].ledger.histories().values() if len(history) == 2]
    if not histories:
        raise InputError("No model of the space could be trained, so there is nothing to go by.")
    details = [entry for run in runs for entry in run.ledger.details.values()]
    workers = {entry.process for entry in details}
    other_bytes = [
        sum(size for process, size in reading.items() if process not in workers)
        for reading in readings
        if workers & reading.keys()
    ]
    first, second = min(histories, key=lambda history: history[0].started or 0)
    return Measures(
        start=(first.started or 0) - began + max(_wall_seconds(first) - _wall_seconds(second), 0),
        step=fmean(second.seconds / steps + _overhead(first, second) / all_steps for first, second in histories),
        worker_bytes=max(reading.get(worker, 0) for reading in readings for worker in workers),
        other_bytes=int(median(other_bytes)),
        gpu_bytes=max(entry.gpu_bytes for entry in details),
    )


def _search(space: Space, folder: Path) -> Run:
    """Search on this machine, whatever RAY_ADDRESS says."""
    with collecting_notes():  # what it says of so brief a search would mislead
        run = open_run(search(space, folder, address="local" if space.resources.executor == "ray" else None))
    for failure in dict.fromkeys(trial.failure for trial in run.trials() if trial.failure):
        note(f"A model failed, and is left out. {failure}")
    return run


def _wall_seconds(epoch: Epoch) -> float:
    return (epoch.ended or 0) - (epoch.started or 0)


def _overhead(first: Epoch, second: Epoch) -> float:
    """Return a training's share of the time for checkpoints and reports, which does not grow with the epoch."""
    return ((second.started or 0) - (first.ended or 0)) * second.seconds / _wall_seconds(second)


def _largest_sizes(space: Space) -> dict[str, Any]:
    """Return the largest value of each size that is a choice."""
    keys = [*(f"architecture.{size}" for size in SIZES), "training.batch_size"]
    choices = {key: space.choices[key] for key in keys if key in space.choices}
    return {
        key: choice.nearest(choice.high) if isinstance(choice, Range) else max(choice.values)
        for key, choice in choices.items()
    }


def _at_random(space: Space, trials: int) -> dict[str, Any]:
    """Return overrides that draw the models at random. The pooled sampler spends elsewhere what it saves on a trial."""
    changes = {"sampler": "random", "trials": trials, "time": None, "storage": None, "start_from": []}
    if space.search.sampler == "pooled":
        changes["pruner"] = "none"
    return {f"search.{key}": value for key, value in changes.items()}


def _simulate_search(run: Run, task: Task) -> float:
    """Play the search through with made-up scores, so that its own pruner says how many steps it trains.

    The reference loses, since there is little to confirm if it wins.
    """
    reference = fingerprint(run.space.baseline("up_down"))

    def made_up(request: Request) -> list[Epoch]:
        score = Random(request.candidate.key).random() + (fingerprint(request.config) != reference)
        # These stand for its seconds, which the executor adds up.
        steps = steps_per_epoch(task.sizes["train"], request.config.training)
        return [Epoch(n + 1, -score, -score, score, 0.0, 0.0, steps, steps) for n in range(request.candidate.epochs)]

    executor = TableExecutor(made_up, lambda: True)
    Loop(search_policy(run.trial_log, run.candidates, run.space.search), run.ledger).run(executor)
    return executor.seconds


@contextmanager
def watching_memory() -> Iterator[list[dict[int, int]]]:
    """Yield a growing list of readings: the bytes of this process and of each below it, by process id."""
    readings: list[dict[int, int]] = []
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.1 if readings else 0):
            readings.append(_reading())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield readings
    finally:
        ended.set()
        thread.join()
        readings.append(_reading())


def _reading() -> dict[int, int]:
    """Return the bytes of each process. The libraries that they share count only for this one."""
    driver = psutil.Process()
    sizes = {driver.pid: driver.memory_info().rss}
    for process in driver.children(recursive=True):
        with suppress(psutil.Error):
            memory = process.memory_info()
            sizes[process.pid] = memory.rss - getattr(memory, "shared", 0)
    return sizes
