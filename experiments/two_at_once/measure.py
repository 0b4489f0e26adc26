"""How much more work two trials on two cores finish than one trial on one. It needs a quiet machine with two cores.

    python experiments/two_at_once/measure.py > experiments/two_at_once/results.json

Both searches train the same candidates, on one thread each. A worker's pace is taken from the end of its first trial to
the end of its last, which leaves out the start of Ray and of the worker, and the wait for the very last trial.
"""

import json
import os
import tempfile
import time
from collections import defaultdict
from statistics import fmean

import nas_altcalc
from nas_altcalc.runs import Trial
from nas_altcalc.searching.policies.search import Progress

TRIALS = 12
SPACE = {
    "data": "demo",
    "architecture": {"hidden_size": 32, "embedding_size": 32, "attention_size": 16},
    "training": {"epochs": 1, "steps_per_epoch": 60, "learning_rate": {"low": 1e-3, "high": 8e-3}},
    "search": {"trials": TRIALS, "sampler": "random", "pruner": "none", "baselines": []},
}


def measure(cpus_per_trial: float) -> dict[str, float]:
    ended: dict[int, tuple[Trial, float]] = {}

    def clock(progress: Progress) -> None:
        for trial in progress.trials:
            if trial.finished:
                ended.setdefault(trial.number, (trial, time.monotonic()))

    resources = {"cpus_per_trial": cpus_per_trial, "gpus_per_trial": 0}
    with tempfile.TemporaryDirectory() as folder:
        nas_altcalc.search(SPACE | {"resources": resources}, folder, address="local", progress=clock)
    workers: dict[int, list[float]] = defaultdict(list)
    for trial, moment in ended.values():
        assert trial.state == "COMPLETE" and trial.details
        workers[trial.details.process].append(moment)
    assert len(workers) == 2 // cpus_per_trial, "a worker was replaced, so its pace would mislead"
    return {
        "trials_per_minute": round(sum(60 * (len(ends) - 1) / (ends[-1] - ends[0]) for ends in workers.values()), 2),
        "training_seconds_per_trial": round(fmean(trial.seconds for trial, _ in ended.values()), 2),
    }


def main() -> None:
    if os.cpu_count() != 2:
        raise SystemExit("This measurement is for a machine with two cores.")
    one, two = measure(1.5), measure(1)  # 1.5 CPUs give one thread, and leave no room for a second trial
    speed_up = round(two["trials_per_minute"] / one["trials_per_minute"], 2)
    print(json.dumps({"one_at_a_time": one, "two_at_once": two, "speed_up": speed_up}, indent=2))


if __name__ == "__main__":
    main()
