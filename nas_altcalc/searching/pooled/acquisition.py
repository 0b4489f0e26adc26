"""The acquisition function: the improvement on the leader that one more training of a candidate is expected to show."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from nas_altcalc.searching.pooled.encoding import ModelInput, Points
from nas_altcalc.searching.pooled.model import Fit, one_thread

_RANDOM, _MUTATED = 200, 300  # candidates in a pool
_PARENTS = 5  # the best candidates, which are mutated
_RECIPE_PENALTY = 2.0  # on the squared distance from the leader's recipe


class Pool(NamedTuple):
    """Candidates over which the acquisition function is maximised. Some may be tried already, or impossible."""

    indices: np.ndarray  # [candidates, dimensions]
    points: Points
    weights: np.ndarray  # [candidates], factors on the expected improvement


class Acquisition:
    """Compares candidates with the leader, which is the finished one of `tried` with the best estimate."""

    @one_thread
    def __init__(self, fit: Fit, tried: Sequence[ModelInput]) -> None:
        self._fit, self._encoding, self.posterior = fit, fit.model.encoding, fit.posterior
        finished = {training.candidate.key for training in fit.trainings if training.finished}
        pending = {training.candidate.key for training in fit.trainings if training.pending_until}
        means = fit.means(tried)
        order = np.lexsort([-means, [candidate.key not in finished for candidate in tried]])
        self.ranking = [tried[index] for index in order]  # the leader comes first
        # A pending training is expected to score its estimate, so that workers do not all chase one promise.
        counted = finished | pending
        self.incumbent = max(means[np.array([item.key in counted for item in tried], bool)], default=0.0)

    @one_thread
    def probability_better(self, candidates: Sequence[ModelInput]) -> np.ndarray:
        """Return the probability that each candidate is better than the leader."""
        means, covariance = self.posterior.predict(self._encoding.points([self.ranking[0], *candidates]), joint=True)
        variances = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
        return ndtr((means - means[0]) / np.sqrt(np.maximum(variances, 1e-12)))[1:]

    @one_thread
    def expected_improvement(self, points: Points) -> np.ndarray:
        means, variances = self.posterior.predict(points)
        return _expected_improvement(means, variances, self.posterior.noise, self.incumbent)

    def best_first(
        self, listed: np.ndarray | None, rng: np.random.Generator
    ) -> Iterator[tuple[dict[str, Any], Points, float]]:
        """Yield the params, the point and the weighted expected improvement of each candidate of a pool."""
        pool = self.pool(listed, rng)
        improvements = self.expected_improvement(pool.points) * pool.weights
        for row in np.argsort(-improvements, kind="stable"):
            params = self._encoding.params_at(pool.indices[row])
            yield params, pool.points.take(np.array([row])), float(improvements[row])

    def pool(self, listed: np.ndarray | None, rng: np.random.Generator) -> Pool:
        """Return the candidates with the `listed` indices, or else random ones and mutations of the best.

        A new model takes the leader's recipe, and other recipes are tried on known models. So no model is judged by a
        recipe that it merely drew.
        """
        encoding, is_recipe = self._encoding, self._encoding.is_recipe
        tried = encoding.indices(self.ranking)
        # The first candidate has the default recipe. As long as all have failed, the next one has a random recipe.
        first = [
            rng.integers(len(dimension.values)) if self._fit.trainings else dimension.default
            for dimension in encoding.dimensions.values()
        ]
        parents = tried[:_PARENTS] if len(tried) else np.array([first], int)
        if listed is None:
            with_leaders_recipe = np.where(is_recipe, parents[0], tried[:_RANDOM])
            indices = np.vstack([self._random_and_mutated(parents, rng), with_leaders_recipe])
        else:
            indices = rng.permutation(listed)

        rank_of_model = {row.tobytes(): rank for rank, row in enumerate(tried[:, ~is_recipe])}
        ranks = np.array([rank_of_model.get(row.tobytes(), -1) for row in indices[:, ~is_recipe]])
        is_known = ranks >= 0
        indices[np.ix_(~is_known, is_recipe)] = parents[0, is_recipe]

        # A known model keeps its encoding, which accounts for equivalent values.
        points, known = encoding.points_at(indices), encoding.points(self.ranking).take(ranks[is_known])
        in_recipe = is_recipe[encoding.dimension_of_feature]
        points.models[is_known], points.independent[is_known] = known.models, known.independent
        points.features[np.ix_(is_known, ~in_recipe)] = known.features[:, ~in_recipe]

        distances = np.square(points.features - encoding.points_at(parents[:1]).features)[:, in_recipe].sum(1)
        weights = np.exp(-_RECIPE_PENALTY * distances / (len(self.ranking) + 1))
        distinct = np.zeros(1, int)
        if encoding.dimensions:
            distinct = np.sort(np.unique(indices, axis=0, return_index=True)[1])
        return Pool(indices[distinct], points.take(distinct), weights[distinct])

    def _random_and_mutated(self, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        dimensions = self._encoding.dimensions.values()
        indices = parents[rng.integers(len(parents), size=_RANDOM + _MUTATED)]
        is_mutated = rng.random(indices.shape) < 1.5 / max(len(dimensions), 1)
        for column, dimension in enumerate(dimensions):
            mutated = dimension.mutate(indices[:, column], rng)
            indices[:, column] = np.where(is_mutated[:, column], mutated, indices[:, column])
            indices[:_RANDOM, column] = rng.integers(len(dimension.values), size=_RANDOM)
        return indices


class BatchAcquisition:
    """Expected improvement that is recomputed with each pending trial, so that a batch asks no question twice."""

    @one_thread
    def __init__(self, acquisition: Acquisition, points: Points) -> None:
        self._noise, self._incumbent = acquisition.posterior.noise, acquisition.incumbent
        self._means, self._covariance = acquisition.posterior.predict(points, joint=True)
        self._explained = np.zeros((0, len(self._means)))  # [pending trainings, points]

    def expected_improvement(self) -> np.ndarray:
        """Return it for each point. It is always above 0."""
        variances = np.maximum(self._covariance.diagonal() - np.square(self._explained).sum(0), 1e-9)
        return np.maximum(_expected_improvement(self._means, variances, self._noise, self._incumbent), 1e-200)

    def add_pending(self, index: int) -> None:
        """Condition on a training of this point, which is expected to score its estimate."""
        remaining = self._covariance[index] - self._explained[:, index] @ self._explained
        self._explained = np.vstack([self._explained, remaining / np.sqrt(max(remaining[index], 0) + self._noise)])
        self._incumbent = max(self._incumbent, self._means[index])


def _expected_improvement(means: np.ndarray, variances: np.ndarray, noise: float, incumbent: float) -> np.ndarray:
    deviations = variances / np.sqrt(variances + noise)  # of the estimate after one more training
    z = (means - incumbent) / deviations
    return deviations * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
