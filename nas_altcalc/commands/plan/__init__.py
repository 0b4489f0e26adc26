"""`plan`: how long a search and its `confirm` would take, and how much memory, before either is begun."""

import math
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from nas_altcalc.commands.confirm import confirm
from nas_altcalc.commands.describe import note_oversize
from nas_altcalc.commands.plan.measuring import Measures, measure
from nas_altcalc.display.notebook import Block, Displayed
from nas_altcalc.display.tables import duration
from nas_altcalc.errors import InputError
from nas_altcalc.executors.hardware import local_slots
from nas_altcalc.executors.table import TableExecutor
from nas_altcalc.notes import note
from nas_altcalc.routing import fingerprint
from nas_altcalc.runs import Loop, Request, Run, SpaceCandidates
from nas_altcalc.runs.beginning import begin_run
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.searching.policies import search_policy
from nas_altcalc.space import Overrides, Space, SpaceSource, load_space
from nas_altcalc.space.settings import seconds_in
from nas_altcalc.tasks import open_task
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.schedules import steps_per_pass
from nas_altcalc.training.task import Task
from nas_altcalc.verdict.cost import Cost

_MOST_IMAGINED = 60  # trials that are played through; a longer search is scaled up from them


@dataclass(frozen=True)
class Forecast(Displayed):
    seconds: float  # of the search, by the clock
    memory_bytes: int  # at its peak: the driver, Ray and all workers
    confirm_seconds: float  # of `confirm` with its defaults
    trial_memory_bytes: int  # of one worker with the largest model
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


def plan(
    space: SpaceSource, *, trials: int | None = None, workers: int | None = None, overrides: Overrides = None
) -> Forecast:
    """Time a few steps of some of the space's models on this machine, and scale them up. Nothing is kept.

    `workers` is how many trials would run at once on a cluster of such machines. By default it is this one's number.
    """
    began = time.monotonic()
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be 1 or more, not {workers}.")
    space = load_space(space, {**(overrides or {}), **({} if trials is None else {"search.trials": trials})})
    task = open_task(space.settings.data or "")
    candidates = SpaceCandidates(space := space.on_data(task.dimensions))
    note_oversize(space)
    if space.settings.training.self_critical:
        note("Self-critical epochs are counted as ordinary ones. They take longer.")
    count = int(min(space.search.most_trials, candidates.most + sum(not b.in_space for b in candidates.baselines)))
    with tempfile.TemporaryDirectory() as scratch, quiet_optuna():
        run = begin_run(Path(scratch), _stand_in(space, min(count, _MOST_IMAGINED)), task)
        measures = measure(run, task, began)
        workers = min(workers or local_slots(space.resources), count * space.search.seeds)
        per_trial = _imagine_search(run, measures) / len(run.trials())
        seconds = measures.start + math.ceil(count * space.search.seeds / workers) * per_trial / space.search.seeds
        if space.search.time and (limit := seconds_in(space.search.time)) < seconds:
            seconds, count = limit, min(max(round(limit * workers / per_trial), 1), count)
        confirming = _confirm_seconds(run, task, measures)
    return Forecast(
        seconds=seconds,
        memory_bytes=measures.other_bytes + workers * measures.worker_bytes,
        confirm_seconds=measures.start + confirming / workers,
        trial_memory_bytes=measures.worker_bytes,
        gpu_memory_bytes=measures.gpu_bytes,
        trials=count,
        workers=workers,
    )


def _stand_in(space: Space, trials: int) -> Space:
    """The same models, drawn at random. The pooled sampler spends on other trials what it saves on one."""
    changes = {"sampler": "random", "trials": trials, "time": None, "storage": None, "start_from": []}
    if space.search.sampler == "pooled":
        changes["pruner"] = "none"
    return load_space(space, {f"search.{key}": value for key, value in changes.items()})


def _imagine_search(run: Run, measures: Measures) -> float:
    """Plays the search through with made-up scores, so that its own pruner says how many epochs it trains.

    The reference loses, since there is little to confirm if it wins.
    """
    reference = fingerprint(run.space.baseline("up_down"))

    def made_up(request: Request) -> list[Epoch]:
        score = Random(request.candidate.key).random() + (fingerprint(request.config) != reference)
        seconds = measures.epoch_seconds(request.config)
        return [
            Epoch(epoch, -score, -score, score, 0.0, 0.0, seconds, seconds + measures.handover * (epoch == 1))
            for epoch in range(1, request.candidate.epochs + 1)
        ]

    executor = TableExecutor(made_up, lambda: True)
    Loop(search_policy(run.study, SpaceCandidates(run.space), run.space.search), run.ledger).run(executor)
    return executor.seconds


def _confirm_seconds(run: Run, task: Task, measures: Measures) -> float:
    """One after another. Its models lie between the reference and a typical candidate."""
    cost = confirm(run.path, dry_run=True)
    assert isinstance(cost, Cost)
    configs = [run.space.baseline("up_down"), *(trial.candidate.config for trial in run.trials())]
    reference, *others = (
        measures.epoch_seconds(config)
        / (config.training.steps_per_epoch or steps_per_pass(task.sizes["train"], config.training))
        for config in configs
    )
    return cost.steps * (reference + sum(others) / len(others)) / 2 + cost.trainings * measures.handover
