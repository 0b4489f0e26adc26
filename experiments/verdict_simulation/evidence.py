"""How often equal systems are called different, where an axis is missing or the same evidence is given twice.

python experiments/verdict_simulation/evidence.py > experiments/verdict_simulation/evidence.csv
"""

import numpy as np

from nas_altcalc.training.records import Metric
from nas_altcalc.verdict.judge import across, judge_systems
from nas_altcalc.verdict.result import Verdict

REPEATS = 2000
EXAMPLES = 200


def scores(rng: np.random.Generator, seeds: int, by_seed: float, suits: np.ndarray) -> np.ndarray:
    """[seeds, examples]. `suits` is how well each example suits the system, whatever its seed."""
    return suits + rng.normal(0, by_seed, (seeds, 1)) + rng.normal(0, 0.2, (seeds, EXAMPLES))


def verdict(first: np.ndarray, second: np.ndarray) -> Verdict:
    systems = {"first": (range(len(first)), first), "second": (range(len(second)), second)}
    return judge_systems(systems, Metric("score", True, "examples"))


def simulate(rng: np.random.Generator) -> dict[str, Verdict]:
    """Each case has only the luck that its verdict says it covers."""
    suits, alike = rng.normal(0, 0.25, (2, EXAMPLES)), np.zeros((2, EXAMPLES))
    runs = [scores(rng, 1, 0, fit) for fit in suits]
    unsteady = [scores(rng, 3, 0.02, fit) for fit in alike]
    encoders = [verdict(*(scores(rng, 5, 0.005, fit) for fit in suits)) for _ in range(2)]
    return {
        "one run each": verdict(*runs),
        "one score for each of 3 seeds": verdict(*(table.mean(1, keepdims=True) for table in unsteady)),
        "3 seeds given three times": verdict(*(np.tile(table, (3, 1)) for table in unsteady)),
        "two encoders as one data set": across(encoders, groups=[[0, 1]]),
        "two encoders as two data sets": across(encoders),
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    repeats = [{case: result.verdict for case, result in simulate(rng).items()} for _ in range(REPEATS)]
    print("case,% alarms")
    for case in repeats[0]:
        print(f"{case},{100 * np.mean([outcomes[case] != 'no_clear_difference' for outcomes in repeats]):.1f}")
