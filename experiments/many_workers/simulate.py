"""A search, and perhaps its verdict, on simulated GPUs. It prints rows of results.csv.

    python -m experiments.many_workers.simulate flickr8k.h5 search_spaces/routing.yaml --worlds 10 11 12

The driver is real: its sampler, study, ledger, files and choice of stacks, and so is a worker's choice of the stacks to
keep. The driver's CPU time moves a simulated clock, on which an epoch costs what costs.json says. Scores are made up,
and Ray is left out. Streams are given no credit: the stacks of a worker take the device one after another.
"""

import argparse
import heapq
import json
import math
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np

import nas_altcalc
from experiments.many_workers.costs import Costs, kernels
from nas_altcalc.executors.dispatch import Dispatcher
from nas_altcalc.executors.job import Group, Report, StackCache
from nas_altcalc.routing import Config, count_parameters
from nas_altcalc.runs import Details, Loop, Request, Run, open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.training.records import Epoch
from nas_altcalc.training.schedules import steps_per_epoch
from nas_altcalc.training.stacks import stack_key
from nas_altcalc.training.task import Task
from tests.pretend import pretend_checkpoint

COSTS = Costs(**json.loads(Path(__file__).with_name("costs.json").read_text())["costs"])
GPU_BYTES = 80e9
START = 33.0  # seconds until a worker's first epoch, as in the timeline when nothing else ran
LESS_PADDING = 0.73  # the bytes that an update of a stack moves, as a share of those in the timeline
SLOTS_IN_A_FULL_BATCH = 16  # larger stacks validate in as many more batches
DETAILS = Details("node", 0, "0", [{"image": "1", "caption": "a dog runs on the grass", "reference": "A dog."}] * 4)


def true_score(config: Config, world: int) -> float:
    """Each choice adds its own effect. A recipe's are the larger, as on real data."""
    sizes, training = config.architecture, config.training
    studied = [*config.routing.model_dump(mode="json").items(), sizes.channels, sizes.joint_lstm]
    recipe = [("rate", training.learning_rate), ("dropout", training.dropout), ("scale", sizes.output_scale)]
    effects = [(choice, 0.004) for choice in studied] + [(choice, 0.02) for choice in recipe]
    return 0.5 + sum(Random(f"{world} {choice}").gauss(0, spread) for choice, spread in effects)


@dataclass
class Worker:
    stacks: StackCache[int] = field(default_factory=StackCache)  # each is its number of slots
    checked: set[str] = field(default_factory=set)  # kinds of model
    trainings: set[str] = field(default_factory=set)  # of its last epoch


class SimulatedGpus:
    def __init__(self, options: argparse.Namespace, world: int) -> None:
        self._options, self._world = options, world
        self._costs = replace(COSTS, member=options.member or COSTS.member)
        self.clock, self.driver_seconds, self.captures = 0.0, 0.0, 0
        self.at_once: list[int] = []  # the trainings in each epoch of a worker
        self.members: list[int] = []  # and in each epoch of a stack

    def on(self, run: Run, task: Task, *others: object) -> "SimulatedGpus":
        self._run, self._task = run, task
        return self

    def run(self, loop: Loop) -> None:
        dispatcher = Dispatcher(loop, self._task, self._options.stack, print)
        workers = {f"gpu {number}": Worker() for number in range(self._options.gpus)}
        ends: list[tuple[float, str]] = []  # a heap
        self.clock += START
        while True:
            for name in [name for name in workers if name not in dispatcher.groups]:
                began = time.process_time()
                groups = dispatcher.assign(name, GPU_BYTES, len(workers))
                self._spend(time.process_time() - began)
                if groups:
                    heapq.heappush(ends, (self.clock + self._seconds(workers[name], groups), name))
            if not ends:
                return
            end, name = heapq.heappop(ends)
            self.clock = max(self.clock, end)
            reports = [list(map(self._report, group.requests)) for group in dispatcher.groups[name]]
            began = time.process_time()
            dispatcher.report(name, reports)
            self._spend(time.process_time() - began)

    def _spend(self, seconds: float) -> None:
        self.driver_seconds += seconds
        self.clock += seconds

    def _seconds(self, worker: Worker, groups: list[Group]) -> float:
        costs, task, made = self._costs, self._task, []
        trainings = {request.training for group in groups for request in group.requests}
        by_shape = {stack_key(group.requests[0].config, task): group for group in groups}
        if groups[0].capacity == 1:
            sizes, made = [1], [] if trainings == worker.trainings else list(by_shape)
        else:
            sizes = worker.stacks.get(by_shape, lambda shape, slots: made.append(shape) or slots)
        seconds = len(trainings - worker.trainings) * costs.build + len(trainings) * (costs.score + costs.save)
        for (shape, group), slots in zip(by_shape.items(), sizes, strict=True):
            config = group.requests[0].config
            weight = kernels(config.architecture.channels, config.architecture.joint_lstm)
            if shape in made:
                kind = config.architecture.model_dump_json(exclude={"hidden_size", "output_scale"})
                seconds += weight * (costs.eager * (1 if kind in worker.checked else 2) + costs.capture)
                worker.checked.add(kind)
            batches = 20 if group.capacity == 1 else 2 * math.ceil(slots / SLOTS_IN_A_FULL_BATCH)
            seconds += weight * (batches * costs.validation_batch + math.ceil(batches / 5) * costs.decoding_batch)
            updates = steps_per_epoch(task.sizes["train"], config.training)
            millions = slots * count_parameters(config, task.dimensions) / 1e6
            seconds += costs.device(updates, weight, millions * (1 if group.capacity == 1 else LESS_PADDING))
            self.members.append(len(group.requests))
        self.at_once.append(len(trainings))
        self.captures += len(made)
        worker.trainings = trainings
        return seconds

    def _report(self, request: Request) -> Report:
        count = len(self._run.ledger.epochs(request.training)) + 1
        score = true_score(request.config, self._world) + Random(request.training).gauss(0, 0.01)
        score += 0.2 / request.candidate.epochs  # so that the curve ends at it
        noisy = {n: score - 0.2 / n + Random(f"{request.training} {n}").gauss(0, 0.008) for n in range(1, count + 1)}
        if request.trial is None:
            pretend_checkpoint(self._run.checkpoints, request, count)
        return [Epoch(n, 3.0, 3.0, noisy[n], 1e-3, 0.0, 1.0, 1.0) for n in noisy], DETAILS

    def figures(self) -> dict[str, float]:
        epochs = sum(self.members)
        return {
            "seconds": self.clock,
            "epochs_per_gpu_hour": 3600 * epochs / self.clock / self._options.gpus,
            "median_at_once": np.median(np.repeat(self.at_once, self.at_once)),
            "median_stack": np.median(np.repeat(self.members, self.members)),
            "captures_per_stack_epoch": self.captures / len(self.members),
            "driver_ms": 1000 * self.driver_seconds / epochs,
        }


def made_up_outputs(
    weights: Path, config: Config, task: Task, split: str, examples: np.ndarray, *_: object
) -> list[str]:
    return [Random(config.training.seed).choice(example.references) for example in task.examples(split, examples)]


def simulate(options: argparse.Namespace, world: int) -> list[dict[str, object]]:
    searching, judging = SimulatedGpus(options, world), SimulatedGpus(options, world)
    overrides = {"data": str(options.data.resolve()), "search.seed": world}
    with (
        tempfile.TemporaryDirectory() as out,
        patch("nas_altcalc.commands.search.choose_executor", searching.on),
        patch("nas_altcalc.commands.judging.choose_executor", judging.on),
        patch("nas_altcalc.verdict.scores.predict_from", made_up_outputs),
    ):
        nas_altcalc.search(options.space, out, trials=options.trials, overrides=overrides)
        ranking = Ranking(open_run(out))
        about = {"space": options.space.stem, "gpus": options.gpus, "trials": len(ranking.trials)}
        about |= {"stack": options.stack, "member": options.member or COSTS.member, "world": world}
        pick = true_score(ranking.pick.candidate.config, world)
        rows = [{"command": "search", **about, **searching.figures(), "pick": pick}]
        if options.confirm:
            nas_altcalc.confirm(out, final=True, tuning=options.confirm[0], seeds=options.confirm[1])
            rows.append({"command": "confirm", **about, **judging.figures(), "pick": ""})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Flickr8k, prepared")
    parser.add_argument("space", type=Path)
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--stack", type=int, default=None)
    parser.add_argument("--member", type=float, help="in place of that cost in costs.json")
    parser.add_argument("--confirm", type=int, nargs=2, metavar=("TUNING", "SEEDS"), help="also `confirm --final`")
    parser.add_argument("--worlds", type=int, nargs="+", default=[0], help="seeds of the made-up effects")
    options = parser.parse_args()
    options.stack = options.stack or "auto"
    for world in options.worlds:
        rows = simulate(options, world)
        if world == options.worlds[0]:
            print(*rows[0], sep=",")
        for row in rows:
            print(
                *(f"{value:.5g}" if isinstance(value, float) else value for value in row.values()), sep=",", flush=True
            )


if __name__ == "__main__":
    main()
