"""What a fit says, in the score's own units: of each candidate, of each choice, and of searching further.

An estimate is taken at the most probable hyperparameters, as the search's decisions are. Intervals and chances mix the
posteriors of many, so they hold the doubt about the noise and about what matters.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nas_altcalc.searching.pooled.encoding import Alike, CandidateParams, Points
from nas_altcalc.searching.pooled.model import Fit, one_thread

_DRAWS, _TAILS = 4000, [0.025, 0.975]
_MOST_CONTENDERS = 200  # the others' chance of being best is given as 0
_POINTS_FOR_AN_EFFECT = 160


class Estimate(NamedTuple):
    """Of the final score as expected over seeds. None until there is one, and the interval until two scores differ."""

    estimate: float | None
    low: float | None  # of the 95% interval
    high: float | None
    chance_best: float  # that its model is the best, each at the best of its recipes that were asked about


class Effect(NamedTuple):
    """How far one value of a choice moves the final score from the mean over its tried values."""

    value: Any
    effect: float
    low: float | None
    high: float | None
    tried: int  # candidates with this value, or in a range nearest to it. With none, it is a guess without an interval.


class Gain(NamedTuple):
    """By how much the pick's final score is expected to improve."""

    likely: float  # with the further trainings that were asked about
    at_most: float  # with any number of them


@one_thread
def estimates(fit: Fit, candidates: Sequence[CandidateParams]) -> list[Estimate]:
    if not candidates:
        return []
    points, observations = fit.model.encoding.points(candidates), fit.observations
    rng, count = np.random.default_rng(0), _DRAWS // len(fit.draws)
    marginals = (posterior.predict(points) for posterior in fit.draws)
    draws = np.vstack([means + np.sqrt(variances) * rng.normal(size=(count, 1)) for means, variances in marginals])
    low, high = np.quantile(draws, _TAILS, axis=0)

    contenders = np.argsort(-high, kind="stable")[:_MOST_CONTENDERS]
    winners = points.models[contenders][_joint_draws(fit, points.take(contenders)).argmax(1)]
    chances = [float(np.mean(winners == model)) for model in points.models]
    figures = _with_interval(observations.in_units(np.array([fit.means(candidates), low, high])))
    known = 3 if observations.has_spread else int(not np.isnan(observations.center))
    return [
        Estimate._make([*row[:known], *[None] * (3 - known), chance])
        for row, chance in zip(figures, chances, strict=True)
    ]


@one_thread
def effects(fit: Fit) -> dict[str, list[Effect]]:
    """By choice, as a mean over the tried candidates to which it applies. A range is shown at up to five values."""
    encoding, result = fit.model.encoding, {}
    tried = encoding.points(fit.candidates).features
    for column, (name, choice) in enumerate(encoding.choices.items()):
        features_of_it, shown = encoding.choice_of_feature == column, choice.shown
        others = tried[abs(tried[:, features_of_it]).sum(1) > 1e-9]
        if len(shown) < 2 or not len(others) or not fit.observations.has_spread:
            continue
        others = others[:: -(-len(others) * len(shown) // _POINTS_FOR_AN_EFFECT)]
        features = np.tile(others, (len(shown), 1))
        features[:, features_of_it] = choice.table[shown].repeat(len(others), axis=0)
        numbers = np.arange(len(features))
        # The variants of a candidate in its recipe are still one model.
        points = Points(
            features, numbers, numbers % len(others) if encoding.is_recipe[column] else numbers, numbers < 0
        )
        scores = np.vstack([fit.posterior.predict(points)[0], _joint_draws(fit, points)])
        by_value = fit.observations.in_units(scores.reshape(len(scores), len(shown), -1).mean(2))
        used = [place for one in fit.candidates for place in choice.places(one.params.get(name, Alike()))]
        counts = np.bincount([abs(shown - place).argmin() for place in used], minlength=len(shown))
        # A search avoids hopeless values, and a mean that held guesses at them would shift every effect.
        effect, *draws = by_value - by_value[:, counts > 0].mean(1, keepdims=True)
        figures = _with_interval(np.vstack([effect, np.quantile(draws, _TAILS, axis=0)]))
        rows = zip(shown, figures, counts.tolist(), strict=True)
        result[name] = [
            Effect(choice.values[place], mean, low if count else None, high if count else None, count)
            for place, (mean, low, high), count in rows
        ]
    return result


@one_thread
def gain(fit: Fit, contenders: Points, trainings: int) -> Gain:
    """Over the first contender, for `trainings` more that are shared among them by their chances."""
    rng, gains = np.random.default_rng(0), []
    for posterior in fit.draws:
        means, covariance = posterior.predict(contenders, joint=True)
        scores = _normal(means, covariance, _DRAWS // len(fit.draws), rng)
        trained, seeds = np.unique(rng.choice(scores.argmax(1), trainings), return_counts=True)
        noise = posterior.noise / seeds
        surprises = (scores - means)[:, trained] + np.sqrt(noise) * rng.normal(size=(len(scores), len(trained)))
        update = np.linalg.solve(covariance[np.ix_(trained, trained)] + np.diag(noise), covariance[trained])
        gains.append([(means + surprises @ update).max(1).mean() - means[0], scores.max(1).mean() - means[0]])
    likely, at_most = np.maximum(np.mean(gains, axis=0), 0) * fit.observations.scale
    return Gain(float(min(likely, at_most)), float(at_most))


def _joint_draws(fit: Fit, points: Points) -> np.ndarray:
    rng, count = np.random.default_rng(0), _DRAWS // len(fit.draws)
    return np.vstack([_normal(*posterior.predict(points, joint=True), count, rng) for posterior in fit.draws])


def _normal(means: np.ndarray, covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, points], in mirrored pairs."""
    jitter = 1e-7 * (1 + covariance.diagonal().max()) * np.eye(len(means))
    deviations = rng.normal(size=(count // 2, len(means))) @ np.linalg.cholesky(covariance + jitter).T
    return means + np.vstack([deviations, -deviations])


def _with_interval(figures: np.ndarray) -> list[list[float]]:
    """From [3, points], of which the first row is the estimate and the others are bounds in either order."""
    return np.array([figures[0], figures.min(0), figures.max(0)]).T.tolist()
