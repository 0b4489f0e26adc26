"""What an epoch costs on an H200, fitted to a timeline of release 0.2's workers. It prints the fit and its check.

    python -m experiments.many_workers.costs TIMELINE.jsonl > experiments/many_workers/costs.json

A row of the timeline is one epoch of one stack, with the seconds of its parts. The host's costs are read from those
parts. Two workers shared the GPU, so the device's costs are fitted, by playing their epochs through on a shared device.
"""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from scipy.optimize import least_squares

Row = dict[str, Any]
# By the timeline's `command`: the updates in an epoch, millions of parameters, and the seconds that it ran for.
COMMANDS = {"routing": (300, 1.16, 164), "flickr": (200, 0.51, 100), "confirm": (300, 0.51, 114)}
VALIDATION_BATCHES, DECODING_BATCHES = 20, 4  # in the timeline


def kernels(channels: int, joint: bool) -> float:
    """Of an update, as a multiple of Up-Down's. Gates and merges add some, and a joint LSTM is a third layer."""
    return 1 + 0.2 * (channels > 1) + 0.5 * joint


@dataclass(frozen=True)
class Costs:
    """In seconds. Those of the first group grow with `kernels`."""

    eager: float  # an update without a graph
    capture: float
    validation_batch: float
    decoding_batch: float
    replay: float  # the device's time for an update, however few its members

    member: float  # the device's further time for each member's million parameters
    build: float  # these three are for each member
    score: float
    save: float
    gap: float  # between two epochs of a worker, if Tune gave it a new trial

    def device(self, updates: int, weight: float, millions: float) -> float:
        """`weight` is from `kernels`, and `millions` are the parameters of all slots."""
        return updates * weight * (self.replay + self.member * millions / np.sqrt(weight))


def weight_of(row: Row) -> float:
    channels = row["shape"].split()[1]
    return kernels(int(channels[0]), "+j" in channels)


def host_costs(rows: list[Row]) -> Costs:
    stacks = [row for row in rows if "epoch" in row]
    captured = [row for row in stacks if row["captures"] and row.get("eager")]

    def typical(seconds: Callable[[Row], float], among: Iterable[Row] = stacks) -> float:
        return median(map(seconds, among))

    gaps = [
        later["start"] - row["start"] - row["wall"]
        for worker in by_worker(rows)
        for row, later in pairwise(worker)
        if "build" in later
    ]
    return Costs(
        eager=typical(
            lambda row: row["eager"] / (3 * row["captures"] + 2 * ("check" in row)) / weight_of(row), captured
        ),
        capture=typical(lambda row: row["capture"] / row["captures"] / weight_of(row), captured),
        validation_batch=typical(lambda row: row["val_loss"] / VALIDATION_BATCHES / weight_of(row)),
        decoding_batch=typical(lambda row: row["decode"] / DECODING_BATCHES / weight_of(row)),
        replay=0.005,
        member=0.0004,
        build=typical(lambda row: row["build"] / row["members"], (row for row in stacks if "build" in row)),
        score=typical(lambda row: (row["epoch"] - row["train"] - row["val_loss"] - row["decode"]) / row["members"]),
        save=typical(lambda row: row["save"] / row["members"]),
        gap=median(gaps),
    )


def by_worker(rows: list[Row]) -> list[list[Row]]:
    workers = dict.fromkeys((row["command"], row["worker"]) for row in rows)
    return [[row for row in rows if (row["command"], row["worker"]) == worker] for worker in workers]


def phases(row: Row, costs: Costs) -> list[float]:
    """The host's seconds, the device's, and the host's again. Its check on the host stands as it was measured."""
    updates, millions, _ = COMMANDS[row["command"]]
    weight, members = weight_of(row), row["members"]
    before = row["captures"] * weight * (3 * costs.eager + costs.capture) + row.get("check", 0)
    if "build" in row:
        before += costs.gap + members * costs.build
    validation = weight * (VALIDATION_BATCHES * costs.validation_batch + DECODING_BATCHES * costs.decoding_batch)
    after = validation + members * (costs.score + costs.save)
    return [before, costs.device(updates, weight, members * millions), after]


def played(rows: list[Row], costs: Costs) -> list[float]:
    """When each worker ends its last epoch. Those that want the device at once get equal shares of it."""
    workers = by_worker(rows)
    left = [[worker[0]["start"], 0, 0, *(part for row in worker for part in phases(row, costs))] for worker in workers]
    ends, clock = [0.0] * len(workers), 0.0
    while busy := [index for index, parts in enumerate(left) if parts]:
        on_device = [index for index in busy if len(left[index]) % 3 == 2]
        speeds = {index: 1 / len(on_device) if index in on_device else 1 for index in busy}
        elapsed = min(left[index][0] / speeds[index] for index in busy)
        clock += elapsed
        for index in busy:
            left[index][0] -= elapsed * speeds[index]
            ends[index] = clock
            if left[index][0] < 1e-9:
                del left[index][0]
    return ends


def main() -> None:
    timeline = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    commands = {name: [row for row in timeline if row["command"] == name] for name in COMMANDS}
    host = host_costs([row for rows in commands.values() for row in rows])

    def errors(device: np.ndarray) -> list[float]:
        costs = replace(host, replay=device[0], member=device[1])
        return [
            end / (worker[-1]["start"] + worker[-1]["wall"]) - 1
            for rows in commands.values()
            for end, worker in zip(played(rows, costs), by_worker(rows), strict=True)
        ]

    replay, member = least_squares(errors, [host.replay, host.member], x_scale=[1e-3, 1e-4], bounds=(0, 1)).x
    costs, check = replace(host, replay=replay, member=member), {}
    for name, rows in commands.items():
        epochs = sum(row["members"] for row in rows)
        check[name] = {
            "measured epochs an hour": round(3600 * epochs / COMMANDS[name][2]),
            "simulated": round(3600 * epochs / max(played(rows, costs))),
        }
    print(
        json.dumps({"costs": {key: round(value, 6) for key, value in asdict(costs).items()}, "check": check}, indent=1)
    )


if __name__ == "__main__":
    main()
