"""How many times as long the pooled model takes with BLAS's default threads as with one, on idle and on busy cores.

    python -m experiments.pooled_search.threads

Leave OMP_NUM_THREADS unset. Each timing is a proposal and a recommendation after some trials with made-up scores. The
busy cores have a spinning process each, in place of a training. It adds to threads.csv.
"""

import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import create_trial
from threadpoolctl import ThreadpoolController

from experiments.pooled_search.records import Records
from nas_altcalc import PooledSampler
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.searching.pooled import threads

CHOICES = {f"choice {number}": CategoricalDistribution(range(4)) for number in range(8)}
REPEATS = 5


def seconds(trials: int) -> float:
    rng, sampler = np.random.default_rng(0), PooledSampler(0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for values in rng.integers(4, size=(trials, len(CHOICES))).tolist():
        params = dict(zip(CHOICES, values, strict=True))
        study.add_trial(create_trial(params=params, distributions=CHOICES, value=rng.normal(sum(values[:3]))))
    start = time.perf_counter()
    study.ask(CHOICES)
    sampler.recommend(study)
    return time.perf_counter() - start


def seconds_unlimited(trials: int) -> float:
    with patch.object(threads, "_BLAS", ThreadpoolController().select(user_api=[])):
        return seconds(trials)


def spin() -> None:
    while True:
        pass


@contextmanager
def busy(cores: int) -> Iterator[None]:
    with multiprocessing.Pool(max(cores, 1)) as pool:
        for _ in range(cores):
            pool.apply_async(spin)
        yield


def main() -> None:
    records = Records(Path(__file__).with_name("threads.csv"))
    for cores in (0, os.cpu_count() or 1):
        for trials in (60, 1000):
            if not records.has(busy_cores=cores, trials=trials):
                with busy(cores):
                    one, default = np.array([(seconds(trials), seconds_unlimited(trials)) for _ in range(REPEATS)]).T
                least, median, most = np.quantile(default / one, [0, 0.5, 1])
                ratios = {"ratio_median": median, "ratio_least": least, "ratio_most": most}
                records.add(busy_cores=cores, trials=trials, seconds_with_one=np.median(one), **ratios)


if __name__ == "__main__":
    with quiet_optuna():
        main()
