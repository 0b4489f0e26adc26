"""Learning curves as four standardised outputs: the score and the validation loss, early and at the end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_altcalc.searching.pooled.encoding import ModelInput

EARLY_LOSS, EARLY_SCORE, FINAL_LOSS, FINAL_SCORE = range(4)
_OUTLIER_DEVIATIONS = 4.0  # robust deviations below the median, past which a value is compressed


class ObservedTraining(NamedTuple):
    """One seed of one candidate. A value is not finite where the training diverged."""

    candidate: ModelInput
    scores: Sequence[float]  # after each epoch so far
    epochs: int = 1  # of the whole training
    losses: Sequence[float] = ()
    pending_until: int = 0  # the epoch that a pending training will reach

    @property
    def finished(self) -> bool:
        return len(self.scores) >= self.epochs


def failed(candidate: ModelInput) -> ObservedTraining:
    return ObservedTraining(candidate, [math.nan])


def early_epochs(epochs: int) -> int:
    return math.ceil(epochs / 3)


class Observations:
    def __init__(self, trainings: Sequence[ObservedTraining], sign: int) -> None:
        """`sign` is -1 where a lower score is better."""
        self.sign = sign
        losses = _early_and_final(trainings, [training.losses for training in trainings], -1)
        scores = _early_and_final(trainings, [training.scores for training in trainings], sign)
        # Scores that tie are no proof of little noise: a small validation set can give only a few values.
        resolution = _resolution(trainings)
        early_loss, early_score = _standardise(losses[:, 0]), _standardise(scores[:, 0])
        final_loss = _standardise(losses[:, 1], early_loss.scale)
        final = _standardise(scores[:, 1], early_score.scale, min_scale=resolution, keep_constant=True)
        # [trainings, outputs]. More is better, and NaN means that nothing was measured.
        self.table = np.column_stack([early_loss.values, early_score.values, final_loss.values, final.values])
        self.center, self.scale = final.center, final.scale  # the scale is 0 until two scores differ
        self.rounding_variance = (resolution / (final.scale or 1)) ** 2 / 12

        # How far compression has lifted each final score, from the lowest to the highest, for `in_units` to undo.
        raw = scores[~np.isnan(scores[:, 1]), 1]
        compressed = _compress_outliers(raw)
        lifts = np.subtract(compressed, raw, out=np.zeros(len(raw)), where=np.isfinite(raw))
        order = np.argsort(np.append(compressed, np.inf))
        self._lifts = np.append(compressed, np.inf)[order], np.append(lifts, 0)[order]

    @property
    def has_spread(self) -> bool:
        return bool(self.scale and not np.isnan(self.center))

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        """Return standardised final scores in the metric's units, with outliers back where they were."""
        values = self.center + self.scale * standardised
        return self.sign * (values - np.interp(values, *self._lifts))


class _Standardised(NamedTuple):
    values: np.ndarray
    center: float
    scale: float


def _standardise(
    column: np.ndarray, early_scale: float = 0.0, min_scale: float = 0.0, keep_constant: bool = False
) -> _Standardised:
    """Centre and scale one output. If all its values are equal, it counts as unmeasured, unless `keep_constant`."""
    measured = ~np.isnan(column)
    values = _compress_outliers(column[measured])
    center, variance = (values.mean(), values.var()) if np.isfinite(column).any() else (np.nan, 0.0)
    # Few trainings reach the end, and those were selected, so the early spread stands in for the others.
    borrowed = 2 + (len(column) - len(values)) / 2 if early_scale else 0
    variance = (len(values) * variance + borrowed * early_scale**2) / max(len(values) - 1 + borrowed, 1)
    scale = max(variance**0.5 if variance > 1e-24 else 0, min_scale)
    standardised = np.full(len(column), np.nan)
    if scale or keep_constant:
        standardised[measured] = (values - center) / (scale or 1)
    return _Standardised(standardised, float(center), float(scale))


def _resolution(trainings: Sequence[ObservedTraining]) -> float:
    """Return the smallest gap between two of the trainings' latest scores."""
    scores = np.array([score for training in trainings for score in training.scores[-3:]], float)
    gaps = np.diff(np.unique(scores[np.isfinite(scores)].round(12)))
    return float(gaps.min()) if len(gaps) else 0.0


def _compress_outliers(values: np.ndarray) -> np.ndarray:
    """Keep the order of very poor values but shrink their distance, which would pass for noise or for an effect."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return values
    median = np.median(finite)
    deviation = max(1.48 * np.median(abs(finite - median)), (finite.max() - median) / 2)
    if len(finite) >= 5 and deviation:
        knee = median - _OUTLIER_DEVIATIONS * deviation
        values = np.maximum(values, knee) - deviation / 2 * np.log1p(np.maximum(knee - values, 0) / deviation * 2)
    worst = values[np.isfinite(values)].min()
    return np.maximum(values, worst - (deviation or abs(worst) or 1))


def _early_and_final(trainings: Sequence[ObservedTraining], curves: list[Sequence[float]], sign: int) -> np.ndarray:
    """Return [trainings, 2]. The early value is the mean lead over the usual curve, in the first third's epochs."""
    longest = max((training.epochs for training in trainings), default=1)
    early = np.full((len(curves), early_epochs(longest)), np.nan)
    final = np.full(len(curves), np.nan)
    for index, (training, curve) in enumerate(zip(trainings, curves, strict=True)):
        values = [sign * value if math.isfinite(value) else -math.inf for value in curve]
        count = min(len(values), early_epochs(training.epochs), training.epochs - 1)
        early[index, :count] = values[:count]
        if len(values) >= training.epochs:
            final[index] = values[-1]
    # The usual curve adds up mean steps, so that it does not rise merely because the poor trainings have stopped.
    steps = np.diff(np.where(np.isinf(early), np.nan, early))
    usual = np.cumsum([0, *np.nan_to_num(_nanmean(steps, 0))])
    return np.column_stack([_nanmean(early - usual, 1), final])


def _nanmean(values: np.ndarray, axis: int) -> np.ndarray:
    """Return what `np.nanmean` does, without its warning for a slice that is all NaN."""
    counts = (~np.isnan(values)).sum(axis)
    return np.nansum(values, axis) / np.where(counts, counts, np.nan)
