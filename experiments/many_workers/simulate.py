"""Where the driver becomes the limit: 1,000 trials on 64 simulated workers.

    python experiments/many_workers/simulate.py tpe > experiments/many_workers/tpe.csv

The driver is real: its sampler, pruner, study, ledger and files. Its CPU time moves a simulated clock, on which an
epoch takes about `--epoch-seconds`. Its worker then waits for the driver's answer. Scores are made up. Ray is left out.
"""

import argparse
import csv
import heapq
import itertools
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path
from random import Random
from unittest.mock import patch

import nas_altcalc
from nas_altcalc.runs import Loop, Request
from nas_altcalc.training.epoch import Epoch

SPACE = Path(__file__).parents[2] / "search_spaces" / "routing.yaml"
TRIALS_PER_ROW = 100


def made_up(request: Request, count: int) -> list[Epoch]:
    """Each setting of the routing adds its own effect, and each training its luck."""
    settings = request.config.routing.model_dump(mode="json").items()
    quality = sum(Random(str(each)).gauss(0, 0.01) for each in settings) + Random(request.training).gauss(0, 0.01)
    return [Epoch(n, 3.0, 3.0, 0.5 + quality - 0.2 / n, 1e-3, 0.0, 1.0, 1.0) for n in range(1, count + 1)]


class SimulatedWorkers:
    """As on Ray, a request waits in line for each worker."""

    def __init__(self, workers: int, epoch_seconds: float, cpu_limit: float) -> None:
        self._workers, self._epoch_seconds, self._cpu_limit = workers, epoch_seconds, cpu_limit
        self._clock, self._random, self._order = 0.0, Random(0), itertools.count()
        self._waiting: deque[Request] = deque()
        self._training: list[tuple[float, int, Request]] = []  # a heap, by when the epoch ends
        self._trained: Counter[str] = Counter()
        self._table = csv.writer(sys.stdout, lineterminator="\n")
        self._table.writerow(["trials_begun", "epochs", "driver_cpu_ms_per_epoch", "workers_busy"])
        self._begun, self._handed_out = 0, 0.0  # trials, and seconds of training

    def run(self, loop: Loop) -> None:
        began = last = time.process_time()
        self._row = (0, 0, 0.0, 0.0, began)
        while loop.has_work() and last - began < self._cpu_limit:
            if len(self._waiting) < self._workers and (request := loop.next_request()):
                self._waiting.append(request)
                self._begun, going = max(self._begun, request.trial + 1), None
            elif self._waiting and len(self._training) < self._workers:
                loop.on_start((going := self._waiting.popleft()).training)
            else:
                end, _, request = heapq.heappop(self._training)
                self._clock = max(self._clock, end)
                self._trained[request.training] += 1
                epochs = made_up(request, self._trained[request.training])
                going = request if loop.on_epochs(request.training, epochs) else None
            self._clock += -last + (last := time.process_time())
            if going:
                end = self._clock + self._epoch_seconds * self._random.uniform(0.8, 1.2)
                self._handed_out += end - self._clock
                heapq.heappush(self._training, (end, next(self._order), going))
            if self._begun >= max(self._row[0] + TRIALS_PER_ROW, 3 * self._workers):
                self._report()
        self._report()

    def _report(self) -> None:
        worked = self._handed_out - sum(max(end - self._clock, 0) for end, _, _ in self._training)
        now = (self._begun, self._trained.total(), worked, self._clock, time.process_time())
        _, epochs, worked, clock, cpu = (new - old for new, old in zip(now, self._row, strict=True))
        if epochs:
            busy = worked / self._workers / clock
            self._table.writerow([self._begun, epochs, round(1000 * cpu / epochs), f"{busy:.2f}"])
            sys.stdout.flush()
        self._row = now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sampler")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--epoch-seconds", type=float, default=10)
    parser.add_argument("--cpu-limit", type=float, default=float("inf"), help="Stop after so many CPU seconds.")
    arguments = parser.parse_args()
    executor = SimulatedWorkers(arguments.workers, arguments.epoch_seconds, arguments.cpu_limit)
    overrides = {"data": "demo", "search.sampler": arguments.sampler}
    with (
        tempfile.TemporaryDirectory() as out,
        patch("nas_altcalc.commands.search.choose_executor", lambda *_: executor),
    ):
        nas_altcalc.search(SPACE, out, trials=arguments.trials, overrides=overrides)


if __name__ == "__main__":
    main()
