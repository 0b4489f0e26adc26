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
        self._fit, self._encoding = fit, fit.model.encoding
        finished = {training.candidate.key for training in fit.trainings if training.finished}
        means = fit.means(tried)
        order = np.lexsort([-means, [candidate.key not in finished for candidate in tried]])
        self.ranking = [tried[place] for place in order]
        # A running training is expected to bring its estimate, so workers do not all chase one promise.
        running = {training.candidate.key for training in fit.trainings if training.running_until}
        self._to_beat = max(
            (mean for one, mean in zip(tried, means, strict=True) if one.key in finished | running), default=0.0
        )

    @one_thread
    def chances(self, candidates: Sequence[CandidateParams]) -> np.ndarray:
        """Of each, that it is better than the leader."""
        means, covariance = self._fit.posterior.predict(self._encoding.points([self.ranking[0], *candidates]), True)
        variances = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
        return ndtr((means - means[0]) / np.sqrt(np.maximum(variances, 1e-12)))[1:]

    @one_thread
    def worth(self, points: Points) -> np.ndarray:
        """The improvement on the leader that one more training of each is expected to show."""
        means, variances = self._fit.posterior.predict(points)
        news = variances / np.sqrt(variances + self._fit.posterior.noise)  # the deviation of its next estimate
        lead = (means - self._to_beat) / news
        return news * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))

    def untried(
        self, listed: np.ndarray | None, rng: np.random.Generator
    ) -> Iterator[tuple[dict[str, Any], Points, float]]:
        """Candidates with their worths, the best first: the `listed` places, or random ones and the best ones' kin.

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
        worth = self.worth(points) * np.exp(-_CAUTION * distance / (len(self.ranking) + 1))
        distinct = np.unique(places, axis=0, return_index=True)[1] if choices else np.zeros(1, int)
        for row in sorted(distinct, key=lambda row: (-worth[row], row)):
            yield encoding.params(places[row]), points.take(np.array([row])), float(worth[row])
