"""Learning curves as four standardised outputs: the score and the validation loss, early and at the end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_altcalc.searching.pooled.encoding import CandidateParams

EARLY_LOSS, EARLY_SCORE, FINAL_LOSS, FINAL_SCORE = range(4)
_POOR = 4.0  # robust deviations below the median, past which values are drawn in


class ObservedTraining(NamedTuple):
    """One seed of one candidate. A value is not finite where the training diverged."""

    candidate: CandidateParams
    scores: Sequence[float]  # after each epoch so far
    epochs: int = 1  # of the whole training
    losses: Sequence[float] = ()
    running_until: int = 0  # the epoch that a training in flight will reach

    @property
    def finished(self) -> bool:
        return len(self.scores) >= self.epochs


def failed(candidate: CandidateParams) -> ObservedTraining:
    return ObservedTraining(candidate, [math.nan])


def early_epochs(epochs: int) -> int:
    return math.ceil(epochs / 3)


class Observations:
    def __init__(self, trainings: Sequence[ObservedTraining], sign: int) -> None:
        """`sign` is -1 where a lower score is better."""
        self.sign = sign
        self.table = np.full((len(trainings), 4), np.nan)  # more is better; NaN where nothing was measured
        self.table[:, 0::2] = _early_and_final(trainings, [training.losses for training in trainings], -1)
        self.table[:, 1::2] = _early_and_final(trainings, [training.scores for training in trainings], sign)
        # Scores that tie are no proof of little noise: a small validation set can give only a few values.
        scores = np.array([score for training in trainings for score in training.scores[-3:]], float)
        gaps = np.diff(np.unique(scores[np.isfinite(scores)].round(12)))
        step = gaps.min() if len(gaps) else 0.0
        scales = [0.0, 0.0]  # of the loss and the score
        for output, column in enumerate(self.table.T):
            raw = column[seen := ~np.isnan(column)]
            values = _drawn_in(raw)
            center, variance = (values.mean(), values.var()) if np.isfinite(raw).any() else (np.nan, 0.0)
            # Few trainings reach the end, and those were chosen, so the early spread stands in for the others.
            borrowed = 2 + (len(column) - len(raw)) / 2 if scales[output % 2] else 0
            variance = (len(raw) * variance + borrowed * scales[output % 2] ** 2) / max(len(raw) - 1 + borrowed, 1)
            scale = scales[output % 2] = max(variance**0.5 if variance > 1e-24 else 0, step * (output == FINAL_SCORE))
            column[seen] = (values - center) / (scale or (1 if output == FINAL_SCORE else np.nan))
        # The last output is the final score. Its scale is 0 until two scores differ.
        self.center, self.scale = float(center), float(scale)
        self.rounding = (step / (scale or 1)) ** 2 / 12  # a variance
        order = np.argsort(np.append(values, np.inf))
        lifts = np.subtract(values, raw, out=np.zeros(len(raw)), where=np.isfinite(raw))
        self._lifts = np.append(values, np.inf)[order], np.append(lifts, 0)[order]

    @property
    def has_spread(self) -> bool:
        return bool(self.scale and not np.isnan(self.center))

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        """Of the final score, whose drawn-in values return to where they were."""
        values = self.center + self.scale * standardised
        return self.sign * (values - np.interp(values, *self._lifts))


def _drawn_in(values: np.ndarray) -> np.ndarray:
    """Very poor values keep their order but lose their distance, which would otherwise pass for noise or an effect."""
    if not len(finite := values[np.isfinite(values)]):
        return values
    median = np.median(finite)
    deviation = max(1.48 * np.median(abs(finite - median)), (finite.max() - median) / 2)
    if len(finite) >= 5 and deviation:
        knee = median - _POOR * deviation
        values = np.maximum(values, knee) - deviation / 2 * np.log1p(np.maximum(knee - values, 0) / deviation * 2)
    worst = values[np.isfinite(values)].min()
    return np.maximum(values, worst - (deviation or abs(worst) or 1))


def _early_and_final(trainings: Sequence[ObservedTraining], curves: list[Sequence[float]], sign: int) -> np.ndarray:
    """[trainings, 2]. The early value is the mean lead over the usual curve, in the epochs of the first third."""
    early = np.full((len(curves), early_epochs(max((training.epochs for training in trainings), default=1))), np.nan)
    final = np.full(len(curves), np.nan)
    for place, (training, curve) in enumerate(zip(trainings, curves, strict=True)):
        values = [sign * value if math.isfinite(value) else -math.inf for value in curve]
        count = min(len(values), early_epochs(training.epochs), training.epochs - 1)
        early[place, :count] = values[:count]
        final[place] = values[-1] if len(values) >= training.epochs else np.nan
    # The usual curve adds up mean steps, so that it does not rise merely because the poor trainings have stopped.
    usual = np.cumsum([0, *np.nan_to_num(_mean(np.diff(np.where(np.isinf(early), np.nan, early)), 0))])
    return np.column_stack([_mean(early - usual, 1), final])


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    counts = (~np.isnan(values)).sum(axis)
    return np.nansum(values, axis) / np.where(counts, counts, np.nan)
