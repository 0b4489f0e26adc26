"""Whether two models differ, when both their seeds and the test examples are samples.

Scores are given for each training and example, [seeds, examples]. Two models share the examples and no seed.
An axis of length 1 adds no variance, which leaves the paired t test for single runs, and Welch's for single scores.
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
MORE_COMPUTE = 1.1  # a model that takes this many times another's operations has had more compute
_FIRST_LOOK = 0.04
_ROUNDING = 1e-12  # of the largest score


def look_level(look: int) -> float:
    """Return the significance level of a look, counted from 1. The levels of all looks sum to `FALSE_ALARMS`."""
    return _FIRST_LOOK if look == 1 else (FALSE_ALARMS - _FIRST_LOOK) / (look * (look - 1))


@dataclass(frozen=True)
class Difference:
    """The first model's mean score minus the second's. It is clear at a level exactly if its interval leaves out 0."""

    mean: float
    seed_variances: tuple[float, float]  # of one training's score, for each model
    seeds: tuple[int, int]
    example_variance: float  # what the choice of examples adds to the variance of `mean`; no seed lessens it
    examples: int
    luck: tuple[float, float] = (0.0, 0.0)  # what each model's choice of a recipe adds; no seed lessens it either
    score_range: float = 1.0  # from the lowest score to the highest
    dominant_examples: int | None = None  # how many examples hold most of the variance, if only a few do
    # These two are set if one model failed more often: the sign of a difference that goes against that model, and the
    # difference without its failed trainings. Failures add variance, which must not save it from being found behind.
    against_failures: int = 0
    survivors: "Difference | None" = None

    @classmethod
    def between(cls, first: np.ndarray, second: np.ndarray, luck: tuple[float, float] = (0.0, 0.0)) -> "Difference":
        """Compare two arrays of scores [seeds, examples]."""
        examples = first.shape[1]
        rounding = _ROUNDING * max(np.abs(first).max(), np.abs(second).max())

        def above_rounding(variance: float) -> float:
            return float(variance) if variance > rounding**2 else 0.0

        by_example = first.mean(0) - second.mean(0)
        mean = float(by_example.mean())
        residuals = _residual_variance(first), _residual_variance(second)
        # The residual is part of the spread over seeds, so it is that spread's floor, and must not count again.
        seed_variances = (
            above_rounding(max(_variance(first.mean(1)), residuals[0] / examples)),
            above_rounding(max(_variance(second.mean(1)), residuals[1] / examples)),
        )
        over_examples = _variance(by_example) - residuals[0] / len(first) - residuals[1] / len(second)
        example_variance = above_rounding(over_examples) / examples
        is_mostly_examples = example_variance > seed_variances[0] / len(first) + seed_variances[1] / len(second)
        return cls(
            mean=mean if abs(mean) > rounding else 0.0,
            seed_variances=seed_variances,
            seeds=(len(first), len(second)),
            example_variance=example_variance,
            examples=examples,
            luck=luck,
            score_range=float(max(first.max(), second.max()) - min(first.min(), second.min())) or 1.0,
            dominant_examples=_count_dominant(by_example) if is_mostly_examples else None,
        )

    @property
    def p_value(self) -> float:
        if self.mean == 0 or self.mean * self.against_failures < 0:  # no model is clearly ahead of one that failed less
            return 1.0
        error, freedom = self._standard_error(self.seeds)
        # Where every seed and example gave one difference, a t test would be certain. The sign test takes its place.
        p_value = float(2 * stdtr(freedom, -abs(self.mean) / error)) if error else 0.5 ** (self.examples - 1)
        if self.survivors and self.survivors.mean * self.against_failures > 0:
            return min(p_value, self.survivors.p_value)
        return p_value

    def interval(self, level: float) -> tuple[float, float]:
        """Return a confidence interval that misses the true difference with probability `level`."""
        low, high = self.mean - self.margin(level), self.mean + self.margin(level)
        other_low, other_high = self.survivors.interval(level) if self.survivors else (low, high)
        if self.against_failures > 0:
            return max(low, other_low), max(high, 0.0)
        if self.against_failures < 0:
            return min(low, 0.0), min(high, other_high)
        return low, high

    def margin(self, level: float) -> float:
        """Return half the width of the interval, before failures are allowed for."""
        error, freedom = self._standard_error(self.seeds)
        if not error:  # a share of unseen examples may yet go the other way, or differ by the whole range
            return (2 * abs(self.mean) or self.score_range) * (1 - math.pow(level / 2, 1 / self.examples))
        return float(error * stdtrit(freedom, 1 - level / 2))

    def detectable(self, level: float, seeds: int) -> float:
        """Return the true difference that this many seeds would find with probability `POWER`."""
        error, freedom = self._standard_error((seeds, seeds))
        return float(error * (stdtrit(freedom, 1 - level / 2) + stdtrit(freedom, POWER)))

    def seeds_to_settle(self, level: float) -> int | None:
        """Return how many seeds would find a true difference of this size, or None if `MAX_SEEDS` would not."""
        if not any(self.seed_variances) or self.mean * self.against_failures < 0:
            return None
        more = range(max(self.seeds) + 1, MAX_SEEDS + 1)
        index = bisect_left(more, True, key=lambda seeds: self.detectable(level, seeds) < abs(self.mean))
        return more[index] if index < len(more) else None

    def _standard_error(self, seeds: tuple[int, int]) -> tuple[float, float]:
        """Return the standard error with this many seeds, and Satterthwaite's degrees of freedom."""
        parts = [(self.example_variance, self.examples - 1)]
        for variance, count, luck in zip(self.seed_variances, seeds, self.luck, strict=True):
            parts.append((variance * (1 / count) + luck, count - 1))
        total = sum(part for part, _ in parts)
        if total == 0:
            return 0.0, 1.0
        return math.sqrt(total), 1 / sum((part / total) ** 2 / freedom for part, freedom in parts if part)


def holm_levels(p_values: Sequence[float], level: float) -> list[float]:
    """Return the level that Holm's method sets for each test. After the first that fails, the level rises no more."""
    rejected: list[float] = []
    for p_value in sorted(p_values):
        if p_value < level / (len(p_values) - len(rejected)):
            rejected.append(p_value)
    return [level / (len(p_values) - bisect_left(rejected, p_value)) for p_value in p_values]


def probability_of_improvement(
    first: np.ndarray, second: np.ndarray, rng: np.random.Generator, resamples: int
) -> tuple[float, np.ndarray]:
    """Return the chance that a training of `first` beats one of `second`, and that chance in each bootstrap resample.

    Both arrays hold one score for each seed, and a tie counts a half. A resample is a weight for each seed, so that
    memory grows only linearly with the seeds.
    """
    first, second = np.sort(first), np.sort(second)

    def weights(seeds: int) -> np.ndarray:
        """Return weights [1 + resamples, seeds]. The first row weighs all seeds equally."""
        equal = np.full(seeds, 1 / seeds)
        return np.vstack([equal, rng.multinomial(seeds, equal, resamples) / seeds])

    lowest = np.pad(weights(len(second)).cumsum(1), ((0, 0), (1, 0)))  # the weight of the lowest 0, 1, 2, ... scores
    beaten = (lowest[:, second.searchsorted(first, "left")] + lowest[:, second.searchsorted(first, "right")]) / 2
    chances = (weights(len(first)) * beaten).sum(1).round(12)
    return float(chances[0]), chances[1:]


def _variance(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else 0.0


def _residual_variance(scores: np.ndarray) -> float:
    """Return the variance of one training on one example, once each seed's and each example's mean is taken out."""
    seeds, examples = scores.shape
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    return float((residuals**2).sum()) / max((seeds - 1) * (examples - 1), 1)


def _count_dominant(by_example: np.ndarray) -> int | None:
    """Count the examples that hold over half of the variance. Return None if they are over 5, or over one in 50."""
    squares = np.sort((by_example - by_example.mean()) ** 2)[::-1]
    count = int(np.searchsorted(squares.cumsum(), squares.sum() / 2, "right")) + 1
    return count if count <= min(5, len(squares) / 50) else None
