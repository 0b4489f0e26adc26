"""Which candidate is most worth a training: the one that is expected to improve most on the leader."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from nas_altcalc.searching.pooled.encoding import CandidateParams, Points
from nas_altcalc.searching.pooled.model import Fit, one_thread

_RANDOM, _NEAR, _PARENTS = 200, 300, 5
_CAUTION = 2.0  # against recipes that are far from the leader's


class Rivalry:
    """How candidates stand against the leader, which is the finished one of `tried` with the best estimate."""

    @one_thread
    def __init__(self, fit: Fit, tried: Sequence[CandidateParams]) -> None:
        self._fit, self._encoding, self.posterior = fit, fit.model.encoding, fit.posterior
        finished = {training.candidate.key for training in fit.trainings if training.finished}
        means = fit.means(tried)
        order = np.lexsort([-means, [candidate.key not in finished for candidate in tried]])
        self.ranking = [tried[place] for place in order]
        # A running training is expected to bring its estimate, so workers do not all chase one promise.
        counted = finished | {training.candidate.key for training in fit.trainings if training.running_until}
        self.to_beat = max((mean for one, mean in zip(tried, means, strict=True) if one.key in counted), default=0.0)

    @one_thread
    def chances(self, candidates: Sequence[CandidateParams]) -> np.ndarray:
        """Of each, that it is better than the leader."""
        means, covariance = self.posterior.predict(self._encoding.points([self.ranking[0], *candidates]), True)
        variances = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
        return ndtr((means - means[0]) / np.sqrt(np.maximum(variances, 1e-12)))[1:]

    @one_thread
    def worth(self, points: Points) -> np.ndarray:
        """The improvement on the leader that one more training of each is expected to show."""
        return _improvement(*self.posterior.predict(points), self.posterior.noise, self.to_beat)

    def untried(
        self, listed: np.ndarray | None, rng: np.random.Generator
    ) -> Iterator[tuple[dict[str, Any], Points, float]]:
        """The candidates of `pool` with their worths, the best first."""
        places, points, caution = self.pool(listed, rng)
        worth = self.worth(points) * caution
        for row in np.argsort(-worth, kind="stable"):
            yield self._encoding.params(places[row]), points.take(np.array([row])), float(worth[row])

    def pool(self, listed: np.ndarray | None, rng: np.random.Generator) -> tuple[np.ndarray, Points, np.ndarray]:
        """The `listed` places, or random ones and the best ones' kin, each with a factor on its worth.

        A new model takes the leader's recipe, and other recipes are tried on known models. So no model is judged by
        a recipe that it merely drew. Some of these may be tried already, or impossible.
        """
        encoding, choices = self._encoding, list(self._encoding.choices.values())
        is_recipe, known = encoding.is_recipe, encoding.places(self.ranking)
        # The first candidate has the best guess at a recipe. While all have failed, the next has any.
        guess = [rng.integers(len(choice.values)) if self._fit.trainings else choice.first for choice in choices]
        parents = known[:_PARENTS] if len(known) else np.array([guess], int)
        if listed is None:
            places = parents[rng.integers(len(parents), size=_RANDOM + _NEAR)]
            changes = rng.random(places.shape) < 1.5 / max(len(choices), 1)
            for column, choice in enumerate(choices):
                places[:, column] = np.where(
                    changes[:, column], choice.moved(places[:, column], rng), places[:, column]
                )
                places[:_RANDOM, column] = rng.integers(len(choice.values), size=_RANDOM)
            places = np.vstack([places, np.where(is_recipe, parents[0], known[:_RANDOM])])  # a second chance for each
        else:
            places = rng.permutation(listed)
        models = {row.tobytes(): place for place, row in enumerate(known[:, ~is_recipe])}
        model = np.array([models.get(row.tobytes(), -1) for row in places[:, ~is_recipe]])
        places[np.ix_(model < 0, is_recipe)] = parents[0, is_recipe]

        points, leader = encoding.untried(places), encoding.untried(parents[:1])
        same, in_recipe = encoding.points(self.ranking).take(model[model >= 0]), is_recipe[encoding.choice_of_feature]
        points.models[model >= 0], points.apart[model >= 0] = same.models, same.apart
        points.features[np.ix_(model >= 0, ~in_recipe)] = same.features[:, ~in_recipe]
        distance = np.square(points.features - leader.features)[:, in_recipe].sum(1)
        distinct = np.sort(np.unique(places, axis=0, return_index=True)[1]) if choices else np.zeros(1, int)
        return places[distinct], points.take(distinct), np.exp(-_CAUTION * distance / (len(self.ranking) + 1))[distinct]


class JointWorths:
    """Worths that allow for the trainings chosen so far, so that a batch does not ask one question many times."""

    @one_thread
    def __init__(self, rivalry: Rivalry, points: Points) -> None:
        self._noise, self._to_beat = rivalry.posterior.noise, rivalry.to_beat
        self._means, self._covariance = rivalry.posterior.predict(points, joint=True)
        self._explained = np.zeros((0, len(self._means)))  # a row for each training that is expected

    def worths(self) -> np.ndarray:
        """All above 0."""
        variances = np.maximum(self._covariance.diagonal() - np.square(self._explained).sum(0), 1e-9)
        return np.maximum(_improvement(self._means, variances, self._noise, self._to_beat), 1e-200)

    def expect(self, point: int) -> None:
        """A training of it will bring its estimate."""
        shared = self._covariance[point] - self._explained[:, point] @ self._explained
        self._explained = np.vstack([self._explained, shared / np.sqrt(max(shared[point], 0) + self._noise)])
        self._to_beat = max(self._to_beat, self._means[point])


def _improvement(means: np.ndarray, variances: np.ndarray, noise: float, to_beat: float) -> np.ndarray:
    news = variances / np.sqrt(variances + noise)  # the deviation of the next estimate
    lead = (means - to_beat) / news
    return news * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))
