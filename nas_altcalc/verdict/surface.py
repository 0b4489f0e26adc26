"""A model's true score at each of the recipes that were tried, as far as noisy validation scores tell it.

It is a Gaussian process, under which recipes that are few steps apart score alike. How far that likeness reaches, and
how the recipes' differences compare with a seed's noise, is averaged over by likelihood. So where the differences are
clear the best score wins, and where they are not, a recipe is judged together with its neighbours.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

_REACHES = (1.0, 2.0, 4.0)  # in steps
_SIGNALS = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)  # the variance over recipes, in variances of a seed
_ANY_MEAN = 1e5  # the prior variance of the mean score, in the same unit
_SURFACES, _RETUNINGS = 200, 20
# Few trainings tell little of their own luck, so N of them have it raised by this number over N. And the validation
# examples rank near recipes otherwise than the test's do, which leaves a least luck, in variances of a seed.
# experiments/verdict_simulation/tuning.py shows that the two keep false alarms at their level.
_CAUTION, _LEAST_LUCK = 4, 0.05


class _Fit(NamedTuple):
    """Under one reach and one signal."""

    log_likelihood: float
    smoother: np.ndarray  # [recipes, recipes], from mean scores to the posterior mean
    squares: float  # the sum of squares that estimates a seed's variance


class Surface:
    def __init__(self, distances: np.ndarray, scores: Sequence[Sequence[float]]) -> None:
        """`distances` are squared steps, [recipes, recipes]. Each recipe has a score or more, and higher is better."""
        self._distances, self._scores = distances, scores
        self._counts = np.array([len(own) for own in scores])
        means = np.array([np.mean(own) for own in scores])
        self._within = sum(np.var(own) * len(own) for own in scores)
        # How far a hopeless recipe falls says nothing of the good ones, and would pass for noise or for roughness.
        means -= np.median(means)
        self._means = np.maximum(means, -3 * means.max()) if means.max() > 0 else means
        self._is_level = not (self._within or self._means.any())

    @cached_property
    def best(self) -> int:
        """The index of the recipe with the highest posterior mean."""
        return 0 if self._is_level else int((self._smoother @ self._means).argmax())

    def luck(self, retrained: Sequence[float]) -> float:
        """The expected square of the best recipe's true score, less that which tuning reaches on average.

        `retrained` are that recipe's scores on fresh seeds, which tell a seed's noise and how lucky the choice was.
        Surfaces are drawn from the posterior, and on each the tuning is repeated with new noise.
        """
        if self._is_level or len(self._scores) < 2:
            return 0.0
        chosen, rng = self.best, np.random.default_rng(0)
        scores = [[*own, *retrained] if index == chosen else own for index, own in enumerate(self._scores)]
        surfaces, deviations = Surface(self._distances, scores)._draws(rng)
        noise = rng.normal(size=(_RETUNINGS, *surfaces.shape)) * deviations / np.sqrt(self._counts)
        choices = ((surfaces + noise) @ self._smoother.T).argmax(-1)  # [retunings, surfaces]
        reached = surfaces[np.arange(len(surfaces)), choices].mean(0)
        luck = np.mean((surfaces[:, chosen] - reached) ** 2) * (1 + _CAUTION / self._counts.sum())
        return float(max(luck, _LEAST_LUCK * np.mean(deviations**2)))

    @cached_property
    def _fits(self) -> tuple[list[_Fit], np.ndarray]:
        """With the posterior probability of each."""
        fits, noise = [], np.diag(1 / self._counts)
        for reach, signal in product(_REACHES, _SIGNALS):
            covariance = _ANY_MEAN + signal * np.exp(-self._distances / (2 * reach**2)) + noise
            precision = np.linalg.inv(covariance)
            squares = self._means @ precision @ self._means + self._within
            log_likelihood = -(np.linalg.slogdet(covariance)[1] + (self._counts.sum() - 1) * np.log(squares)) / 2
            fits.append(_Fit(log_likelihood, np.eye(len(noise)) - precision / self._counts[:, None], squares))
        logs = np.array([fit.log_likelihood for fit in fits])
        weights = np.exp(logs - logs.max())
        return fits, weights / weights.sum()

    @cached_property
    def _smoother(self) -> np.ndarray:
        fits, weights = self._fits
        return np.average([fit.smoother for fit in fits], axis=0, weights=weights)

    def _draws(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """True scores [surfaces, recipes], and with each the deviation of a seed, [surfaces, 1]."""
        fits, weights = self._fits
        surfaces, deviations = [], []
        for fit, count in zip(fits, rng.multinomial(_SURFACES, weights), strict=True):
            deviation = np.sqrt(fit.squares / rng.chisquare(self._counts.sum() - 1, (count, 1)))
            root = np.linalg.cholesky(fit.smoother / self._counts + 1e-6 * np.eye(len(self._counts)))
            surfaces.append(fit.smoother @ self._means + deviation * rng.normal(size=(count, len(root))) @ root.T)
            deviations.append(deviation)
        return np.concatenate(surfaces), np.concatenate(deviations)
