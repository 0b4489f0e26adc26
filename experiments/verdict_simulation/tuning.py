"""How often equal models are called different when each was tuned on noisy scores, by the package's own tuning.

python -m experiments.verdict_simulation.tuning > experiments/verdict_simulation/tuning.csv

Both models have one true score at each recipe, so whatever differs between them is the luck of their tuning.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nas_altcalc import load_config
from nas_altcalc.routing import Config
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space.recipes import TUNABLE, built_in_range
from nas_altcalc.verdict.models import Model, changed
from nas_altcalc.verdict.statistics import Difference, look_level
from nas_altcalc.verdict.tuning import tune

TUNINGS, PAIRS, IMAGES = 400, 3000, 50
BUDGETS, SEEDS = (5, 7, 20), (5, 20)
# What one step from the best value of a key costs, in deviations of a seed. On Flickr8k it is about 1.
WORLDS = {"flat": 0.25, "mild": 0.75, "as on Flickr8k": 1.0, "sharp": 4.0}


def truth(config: Config, step_cost: float) -> float:
    """The search has left the recipe half a step from the best in each key."""
    rate, dropout, scale = config.training.learning_rate, config.training.dropout, config.architecture.output_scale
    steps = math.log2(rate / 0.004), (dropout - 0.1) / 0.1, math.log2(scale / 4)
    return -step_cost * sum((step - 0.5) ** 2 for step in steps)


class NoisyTrainings:
    def __init__(self, rng: np.random.Generator, step_cost: float) -> None:
        self._rng, self._step_cost, self._scores = rng, step_cost, dict[Request, float]()

    def fresh(self, config: Config, purpose: str, index: int) -> Request:
        request = Request(Candidate.of(config), index, 1)
        self._scores[request] = truth(config, self._step_cost) + self._rng.normal()
        return request

    def merit(self, requests: Sequence[Request]) -> float:
        return fmean(self._scores[request] for request in requests)


def main() -> None:
    config, rng = load_config({}), np.random.default_rng(0)
    ranges = {key: built_in_range(key, config.architecture).values for key in TUNABLE}
    model = Model("model", "winner", changed(config, {key: values[0] for key, values in ranges.items()}), ranges)
    print("world,tuning,seeds,variance of the luck,% alarms,% alarms without the allowance")
    for world, cost in WORLDS.items():
        for budget in BUDGETS:
            trainings: list[Any] = [NoisyTrainings(rng, cost) for _ in range(TUNINGS)]
            tuned = [tune(model, budget, own).config for own in trainings]
            truths = np.array([truth(own, cost) for own in tuned])
            for seeds in SEEDS:
                alarms = np.zeros(2)
                for pair in rng.integers(TUNINGS, size=(PAIRS, 2)):
                    scores = truths[pair, None, None] + rng.normal(size=(2, seeds, 1)) + np.zeros(IMAGES)
                    for place, apart in enumerate((tuned[pair[0]] != tuned[pair[1]], False)):
                        alarms[place] += Difference.between(*scores, tuned_apart=apart).p_value < look_level(1)
                rates = ",".join(f"{100 * count / PAIRS:.1f}" for count in alarms)
                print(f"{world},{budget},{seeds},{truths.var():.2f},{rates}")


if __name__ == "__main__":
    main()
