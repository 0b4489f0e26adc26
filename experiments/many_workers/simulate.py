"""What the driver costs, and how full its stacks get, on simulated GPUs. It prints a row of results.csv.

    python experiments/many_workers/simulate.py --gpus 8 --trials 5000

The driver is real: its sampler, study, ledger, files and choice of stacks. Its time, with its waits for the disk, moves
a simulated clock, on which a stack's epoch takes as long as one of Up-Down did on an H200. Scores are made up, and Ray
is left out.
"""

import argparse
import heapq
import itertools
import tempfile
import time
from collections import Counter, deque
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np

import nas_altcalc
from nas_altcalc.executors.stacks import Stacks
from nas_altcalc.routing import Config
from nas_altcalc.runs import Details, Loop, Request, open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.tasks import open_task
from nas_altcalc.training.epoch import Epoch

SPACE = Path(__file__).parents[2] / "search_spaces" / "routing.yaml"
MEMBERS, SECONDS = (1, 32, 128), (2.0, 9.2, 21.5)  # of an epoch
COLUMNS = "gpus,trials,stack,sampler,world,median_stack,epochs_per_gpu_hour,driver_ms,results_seconds,pick,held"
DETAILS = Details("node", 0, "0", [{"image": "1", "caption": "a dog runs on the grass", "reference": "A dog."}] * 4)


def true_score(config: Config, world: int) -> float:
    """Each choice adds its own effect. A recipe's are the larger, as on real data."""
    sizes, training = config.architecture, config.training
    studied = [*config.routing.model_dump(mode="json").items(), sizes.channels, sizes.joint_lstm]
    recipe = [("rate", training.learning_rate), ("dropout", training.dropout), ("scale", sizes.output_scale)]
    effects = [(choice, 0.004) for choice in studied] + [(choice, 0.02) for choice in recipe]
    return 0.5 + sum(Random(f"{world} {choice}").gauss(0, spread) for choice, spread in effects)


class SimulatedGpus:
    """As on Ray, a stack waits in line for each worker."""

    def __init__(self, gpus: int, stack: int | None, world: int) -> None:
        self.clock, self.driver_seconds, self.sizes = 0.0, 0.0, []
        self._gpus, self._stack, self._world = gpus, stack or "auto", world
        self._trained: Counter[str] = Counter()

    def run(self, loop: Loop) -> None:
        stacks, order = Stacks(loop, open_task("demo"), self._stack, 80e9, print), itertools.count()
        waiting, training = deque(), []  # the second is a heap, by when the epoch ends
        while True:
            began, going = time.perf_counter(), None
            vacancies = self._gpus - (len(waiting) + len(training)) % self._gpus
            if len(waiting) < self._gpus and (stack := stacks.next(vacancies)):
                waiting.append(stack)
            elif waiting and len(training) < self._gpus:
                stacks.start(going := waiting.popleft())
            elif training:
                end, _, stack = heapq.heappop(training)
                self.clock, reports = max(self.clock, end), [(self._epochs(one), DETAILS) for one in stack]
                began = time.perf_counter()
                going = stack if stacks.report(stack, reports) else None
            else:
                return
            self.driver_seconds += (spent := time.perf_counter() - began)
            self.clock += spent
            if going:
                self.sizes.append(len(going))
                heapq.heappush(training, (self.clock + np.interp(len(going), MEMBERS, SECONDS), next(order), going))

    def _epochs(self, request: Request) -> list[Epoch]:
        self._trained[request.training] += 1
        score = true_score(request.config, self._world) + Random(request.training).gauss(0, 0.01)
        numbers = range(1, self._trained[request.training] + 1)
        score += 0.2 / request.candidate.epochs  # so that the curve ends at it
        noisy = {n: score - 0.2 / n + Random(f"{request.training} {n}").gauss(0, 0.008) for n in numbers}
        return [Epoch(n, 3.0, 3.0, noisy[n], 1e-3, 0.0, 1.0, 1.0) for n in numbers]


def simulate(gpus: int, trials: int, stack: int | None, sampler: str, world: int) -> list[float]:
    executor = SimulatedGpus(gpus, stack, world)
    overrides = {"data": "demo", "search.sampler": sampler, "search.seed": world}
    with tempfile.TemporaryDirectory() as out, patch("nas_altcalc.commands.search.choose_executor") as choose:
        choose.return_value = executor
        nas_altcalc.search(SPACE, out, trials=trials, overrides=overrides)
        began = time.perf_counter()
        nas_altcalc.results(out)
        reading, ranking = time.perf_counter() - began, Ranking(open_run(out))
        leaders = [(ranking.estimate(one), true_score(one.candidate.config, world)) for one in ranking.complete[:50]]
    epochs = sum(executor.sizes)
    return [
        np.median(np.repeat(executor.sizes, executor.sizes)),
        3600 * epochs / executor.clock / gpus,
        1000 * executor.driver_seconds / epochs,
        reading,
        true_score(ranking.pick.candidate.config, world),
        np.mean([estimate.low <= truth <= estimate.high for estimate, truth in leaders]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--stack", type=int)
    parser.add_argument("--sampler", default="pooled")
    parser.add_argument("--worlds", type=int, nargs="+", default=[0], help="seeds of the made-up effects")
    options = parser.parse_args()
    print(COLUMNS)
    for world in options.worlds:
        figures = simulate(options.gpus, options.trials, options.stack, options.sampler, world)
        settings = options.gpus, options.trials, options.stack or "auto", options.sampler, world
        print(*settings, *(f"{figure:.5g}" for figure in figures), sep=",", flush=True)


if __name__ == "__main__":
    main()
