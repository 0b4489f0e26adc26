"""Whether two models differ, when both their seeds and the test examples are samples.

Scores are given for each training and example, [seeds, examples]. Two models share the examples and no seed.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

FALSE_ALARMS = 0.05  # over all looks at a run's test split
POWER = 0.8
MIN_SEEDS = 3  # with two, the spread is too poorly known to keep to `FALSE_ALARMS`
MAX_SEEDS = 1000
_FIRST_LOOK = 0.04
# Tuning on noisy scores picks a recipe short of the best, by an amount that no test seed averages out. Its variance is
# up to the first share of one training's. Now and then it is a whole step, so the variance of a mean is never
# taken to be below the second. experiments/verdict_simulation/tuning.py shows that these keep to `FALSE_ALARMS`.
TUNING_LUCK, LEAST_WHEN_TUNED = 0.15, 0.4


def look_level(look: int) -> float:
    """The share of false alarms that a look, counted from 1, may spend. The shares sum to `FALSE_ALARMS`."""
    return _FIRST_LOOK if look == 1 else (FALSE_ALARMS - _FIRST_LOOK) / (look * (look - 1))


@dataclass(frozen=True)
class Difference:
    mean: float
    seed_variances: tuple[float, float]  # of one training's score, for each model
    seeds: tuple[int, int]
    example_variance: float  # what the choice of examples adds to the variance of `mean`; no seed lessens it
    examples: int
    tuned_apart: bool = False

    @classmethod
    def between(cls, first: np.ndarray, second: np.ndarray, tuned_apart: bool = False) -> "Difference":
        """`tuned_apart` says that tuning gave the two different recipes."""
        examples = first.shape[1]
        by_example = first.mean(0) - second.mean(0)
        residual = _residual_variance(first), _residual_variance(second)
        # The residual is part of the spread over seeds, so it is that spread's floor, and must not count again.
        spread = [
            max(scores.mean(1).var(ddof=1), floor / examples)
            for scores, floor in zip((first, second), residual, strict=True)
        ]
        between_examples = by_example.var(ddof=1) - residual[0] / len(first) - residual[1] / len(second)
        return cls(
            mean=float(by_example.mean()),
            seed_variances=(float(spread[0]), float(spread[1])),
            seeds=(len(first), len(second)),
            example_variance=max(float(between_examples), 0) / examples,
            examples=examples,
            tuned_apart=tuned_apart,
        )

    @property
    def p_value(self) -> float:
        if self._has_no_spread:
            return 0.5 ** (self.examples - 1) if self.mean else 1.0  # the sign test
        error, freedom = self._error(self.seeds)
        return float(2 * stdtr(freedom, -abs(self.mean) / error))

    @property
    def freedom(self) -> float:
        return self._error(self.seeds)[1]

    def margin(self, level: float) -> float:
        """Half the width of the interval that misses the true difference with probability `level`."""
        if self._has_no_spread:  # a share of unseen examples may yet go the other way, or differ by a unit
            return (2 * abs(self.mean) or 1) * (1 - math.pow(level / 2, 1 / self.examples))
        error, freedom = self._error(self.seeds)
        return float(error * stdtrit(freedom, 1 - level / 2))

    def detectable(self, level: float, seeds: float) -> float:
        """The true difference that this many seeds, which may be `math.inf`, would find with probability `POWER`."""
        error, freedom = self._error((seeds, seeds))
        return float(error * (stdtrit(freedom, 1 - level / 2) + stdtrit(freedom, POWER)))

    def seeds_to_settle(self, level: float) -> int | None:
        """How many seeds would find a true difference as large as this one. None if `MAX_SEEDS` would not."""
        more = range(max(self.seeds) + 1, MAX_SEEDS + 1)
        place = bisect_left(more, True, key=lambda seeds: self.detectable(level, seeds) < abs(self.mean))
        return more[place] if place < len(more) else None

    def is_beyond_seeds(self, level: float) -> bool:
        """Whether even endless seeds would leave a difference as large as this one open."""
        return self.detectable(level, math.inf) >= abs(self.mean)

    @property
    def _has_no_spread(self) -> bool:
        """Every seed and example gave one difference, up to rounding. A t test would take that for certainty."""
        return self._error(self.seeds)[0] <= 1e-9 * abs(self.mean)

    def _error(self, seeds: tuple[float, float]) -> tuple[float, float]:
        """The standard error, and Satterthwaite's degrees of freedom."""
        parts = [
            # With endless seeds, those that were trained are still all that tells their variance.
            (
                variance * (max(1 / n + TUNING_LUCK, LEAST_WHEN_TUNED) if self.tuned_apart else 1 / n),
                (trained if math.isinf(n) else n) - 1,
            )
            for variance, n, trained in zip(self.seed_variances, seeds, self.seeds, strict=True)
        ]
        parts.append((self.example_variance, self.examples - 1))
        total = sum(part for part, _ in parts)
        if total == 0:
            return 0.0, 1.0
        return math.sqrt(total), 1 / sum((part / total) ** 2 / freedom for part, freedom in parts)


def holm_levels(p_values: Sequence[float], level: float) -> list[float]:
    """The level that Holm's method sets for each test. After the first that fails, the level rises no more."""
    levels, left = [0.0] * len(p_values), len(p_values)
    for index in np.argsort(p_values):
        levels[index] = level / left
        left -= p_values[index] < levels[index]
    return levels


def _residual_variance(scores: np.ndarray) -> float:
    """The variance of one training on one example, once each seed's and each example's mean is taken out."""
    seeds, examples = scores.shape
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    return float((residuals**2).sum()) / ((seeds - 1) * (examples - 1))
