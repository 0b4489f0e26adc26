"""How often equal models are called different, and what true difference is found 80% of the time.

python experiments/verdict_simulation/simulate.py > experiments/verdict_simulation/results.csv
"""

import csv
import sys
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nas_altcalc.verdict.statistics import POWER, Difference, look_level

REPEATS = 4000
LOOKS = (5, 10, 20)  # seeds
MEAN_CIDER = 0.45
LUCK = 0.2  # the deviation of one training's score on one image


class World(NamedTuple):
    """Deviations are in CIDEr. The two models are equally good on average over all seeds and images."""

    name: str
    images: int
    by_seed: tuple[float, float]  # how much a seed makes each model better or worse on all images
    by_image: float  # how much an image suits one model, whatever its seed


WORLDS = (
    World("luck alone", 1000, (0, 0), 0),
    World("some of each", 1000, (0.005, 0.005), 0.05),
    World("seeds matter most", 1000, (0.02, 0.02), 0.05),
    World("one unsteady model", 1000, (0.02, 0), 0.15),
    World("images matter most", 1000, (0.005, 0.005), 0.25),
    World("a small test set", 100, (0.005, 0.005), 0.1),
)


def skewed(rng: np.random.Generator, deviation: float, shape: int | tuple[int, int]) -> np.ndarray:
    """Positive factors of mean 1, which give scores CIDEr's long right tail."""
    variance = (deviation / MEAN_CIDER) ** 2 / 1.5  # an image's own ease adds the rest
    return rng.gamma(1 / variance, variance, shape) if deviation else np.ones(shape)


def draw(rng: np.random.Generator, world: World) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both models' test scores [seeds, images], and the first's validation scores [seeds]."""
    seeds, ease = max(LOOKS), rng.gamma(2, MEAN_CIDER / 2, world.images)
    quality = [rng.normal(0, deviation, (seeds, 1)) for deviation in world.by_seed]
    first, second = (
        ease * skewed(rng, world.by_image, world.images) * skewed(rng, LUCK, (seeds, world.images)) + by_seed
        for by_seed in quality
    )
    return first, second, quality[0][:, 0] + rng.normal(0, LUCK / np.sqrt(world.images), seeds)


def plain_sum(first: np.ndarray, second: np.ndarray) -> Difference:
    """The variance as the spread over seeds plus that over images, which counts luck twice."""
    return replace(
        Difference.between(first, second),
        seed_variances=(first.mean(1).var(ddof=1), second.mean(1).var(ddof=1)),
        example_variance=(first.mean(0) - second.mean(0)).var(ddof=1) / first.shape[1],
    )


def bootstrap_alarms(rng: np.random.Generator, first: np.ndarray, second: np.ndarray) -> bool:
    resampled = [rng.choice(scores.mean(1), (400, len(scores))).mean(1) for scores in (first, second)]
    low, high = np.quantile(resampled[0] - resampled[1], [0.025, 0.975])
    return not low <= 0 <= high


def simulate(rng: np.random.Generator, world: World) -> dict[str, str]:
    alarms, shortfalls = defaultdict(list), defaultdict(list)
    level = look_level(1)
    for _ in range(REPEATS):
        first, second, validation = draw(rng, world)
        ours = {seeds: Difference.between(first[:seeds], second[:seeds]) for seeds in (3, *LOOKS)}
        tests = {f"{seeds} seeds": difference for seeds, difference in ours.items()}
        for name, difference in (tests | {"plain sum": plain_sum(first[:5], second[:5])}).items():
            alarms[name].append(difference.p_value < level)
            # A true difference moves the estimate and leaves the margin, so it is found when it exceeds this.
            shortfalls[name].append(difference.margin(level) - difference.mean)
        alarms["three looks"].append(any(ours[n].p_value < look_level(look) for look, n in enumerate(LOOKS, 1)))
        alarms["seed bootstrap"].append(bootstrap_alarms(rng, first[:5], second[:5]))
        luckiest = 5 * validation[:15].reshape(3, 5).mean(1).argmax()  # of three equal finalists
        alarms["reused seeds"].append(Difference.between(first[luckiest : luckiest + 5], second[:5]).p_value < level)
    return (
        {"world": world.name}
        | {f"% alarms, {name}": f"{100 * np.mean(values):.1f}" for name, values in alarms.items()}
        | {f"found, {name}": f"{np.quantile(values, POWER):.4f}" for name, values in shortfalls.items()}
    )


if __name__ == "__main__":
    rows = [simulate(np.random.default_rng(seed), world) for seed, world in enumerate(WORLDS)]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
