"""How much more work two trials on two cores finish than one trial on one. It needs a quiet machine with two cores.

    python experiments/two_at_once/measure.py > experiments/two_at_once/results.json

Both searches train the same candidates, on one thread each. The clock runs from the first trial's start to the last
one's end, so it leaves out Ray's start.
"""

import json
import os
import tempfile
import time

import nas_altcalc
from nas_altcalc.tuning import Progress

TRIALS = 8
SPACE = {
    "data": "demo",
    "architecture": {"channels": 2, "joint_lstm": True, "hidden_size": 64, "embedding_size": 64, "attention_size": 32},
    "training": {"epochs": 2, "steps_per_epoch": 80, "learning_rate": {"low": 1e-3, "high": 8e-3}},
    "search": {"trials": TRIALS, "sampler": "random", "pruner": "none", "baselines": []},
}


def seconds_with(cpus_per_trial: float) -> float:
    moments: list[float] = []

    def clock(progress: Progress) -> None:
        if moments or progress.started:
            moments.append(time.monotonic())

    resources = {"cpus_per_trial": cpus_per_trial, "gpus_per_trial": 0}
    with tempfile.TemporaryDirectory() as folder:
        nas_altcalc.search(SPACE | {"resources": resources}, folder, address="local", progress=clock)
        assert [row["state"] for row in nas_altcalc.results(folder)] == ["COMPLETE"] * TRIALS
    return moments[-1] - moments[0]


def main() -> None:
    if os.cpu_count() != 2:
        raise SystemExit("This measurement is for a machine with two cores.")
    load = os.getloadavg()[0]
    one, two = seconds_with(1.5), seconds_with(1)  # 1.5 CPUs give one thread, and leave no room for a second trial
    figures = {"load_before": load, "seconds_one_at_a_time": one, "seconds_two_at_once": two, "speed_up": one / two}
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}, indent=2))


if __name__ == "__main__":
    main()
