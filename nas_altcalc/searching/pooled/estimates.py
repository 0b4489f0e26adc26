"""What a fit says, in the score's units: of each candidate, of each choice, and of searching further.

An estimate is taken at the most probable hyperparameters, as the search's decisions are. Intervals and probabilities
mix the posteriors at many hyperparameters, so they include the doubt about the noise and about which choices matter.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nas_altcalc.searching.pooled.encoding import ModelInput, Points
from nas_altcalc.searching.pooled.model import Fit, one_thread

_DRAWS = 4000
_QUANTILES = [0.025, 0.975]
_MAX_CONTENDERS = 200  # the others' chance of being best is given as 0
_POINTS_FOR_AN_EFFECT = 160


class Estimate(NamedTuple):
    """A candidate's final score, as expected over seeds."""

    estimate: float | None  # None until there is a final score
    low: float | None  # of the 95% interval, which is None until two scores differ
    high: float | None
    chance_best: float  # that its model is the best, each model at the best of its recipes that were asked about


class Effect(NamedTuple):
    """How far one value of a choice moves the final score from the mean over the choice's tried values."""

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
def estimates(fit: Fit, candidates: Sequence[ModelInput]) -> list[Estimate]:
    if not candidates:
        return []
    points, observations = fit.model.encoding.points(candidates), fit.observations
    rng, count = np.random.default_rng(0), _DRAWS // len(fit.sampled_posteriors)
    marginals = (posterior.predict(points) for posterior in fit.sampled_posteriors)
    draws = np.vstack([means + np.sqrt(variances) * rng.normal(size=(count, 1)) for means, variances in marginals])
    lows, highs = np.quantile(draws, _QUANTILES, axis=0)

    contenders = np.argsort(-highs, kind="stable")[:_MAX_CONTENDERS]
    winners = points.models[contenders][_joint_draws(fit, points.take(contenders)).argmax(1)]
    figures = _with_interval(observations.in_units(np.array([fit.means(candidates), lows, highs])))
    result = []
    for (mean, low, high), model in zip(figures, points.models, strict=True):
        chance = float(np.mean(winners == model))
        if observations.has_spread:
            result.append(Estimate(mean, low, high, chance))
        else:
            result.append(Estimate(None if math.isnan(observations.center) else mean, None, None, chance))
    return result


@one_thread
def effects(fit: Fit) -> dict[str, list[Effect]]:
    """Return each choice's effects, averaged over the tried candidates that have it. A range shows five values."""
    if not fit.observations.has_spread:
        return {}
    encoding, result = fit.model.encoding, {}
    tried = encoding.points(fit.candidates).features
    for column, (name, dimension) in enumerate(encoding.dimensions.items()):
        in_dimension, shown = encoding.dimension_of_feature == column, dimension.shown
        contexts = tried[abs(tried[:, in_dimension]).sum(1) > 1e-9]
        if len(shown) < 2 or not len(contexts):
            continue
        contexts = contexts[:: math.ceil(len(contexts) * len(shown) / _POINTS_FOR_AN_EFFECT)]
        features = np.tile(contexts, (len(shown), 1))  # each context with each shown value
        features[:, in_dimension] = dimension.features[shown].repeat(len(contexts), axis=0)
        points = Points.distinct(features)
        if encoding.is_recipe[column]:  # a model stays the same model with another recipe
            points = points._replace(models=points.models % len(contexts))
        scores = np.vstack([fit.posterior.predict(points)[0], _joint_draws(fit, points)])
        by_value = fit.observations.in_units(scores.reshape(len(scores), len(shown), -1).mean(2))

        used = [index for candidate in fit.candidates for index in dimension.indices(candidate.params, name)]
        counts = np.bincount([abs(shown - index).argmin() for index in used], minlength=len(shown))
        # A search avoids hopeless values, and a mean that held guesses at them would shift every effect.
        means, *draws = by_value - by_value[:, counts > 0].mean(1, keepdims=True)
        figures = _with_interval(np.vstack([means, np.quantile(draws, _QUANTILES, axis=0)]))
        result[name] = [
            Effect(dimension.values[index], mean, low if count else None, high if count else None, count)
            for index, (mean, low, high), count in zip(shown, figures, counts.tolist(), strict=True)
        ]
    return result


@one_thread
def gain(fit: Fit, contenders: Points, trainings: int) -> Gain:
    """Return the gain over the first contender, from so many trainings shared out by the chances of being best."""
    rng, gains = np.random.default_rng(0), []
    for posterior in fit.sampled_posteriors:
        means, covariance = posterior.predict(contenders, joint=True)
        scores = _antithetic_draws(means, covariance, _DRAWS // len(fit.sampled_posteriors), rng)
        trained, seeds = np.unique(rng.choice(scores.argmax(1), trainings), return_counts=True)
        noise = posterior.noise / seeds
        errors = (scores - means)[:, trained] + np.sqrt(noise) * rng.normal(size=(len(scores), len(trained)))
        update = np.linalg.solve(covariance[np.ix_(trained, trained)] + np.diag(noise), covariance[trained])
        gains.append([(means + errors @ update).max(1).mean() - means[0], scores.max(1).mean() - means[0]])
    likely, at_most = np.maximum(np.mean(gains, axis=0), 0) * fit.observations.scale
    return Gain(float(min(likely, at_most)), float(at_most))


def _joint_draws(fit: Fit, points: Points) -> np.ndarray:
    rng, count = np.random.default_rng(0), _DRAWS // len(fit.sampled_posteriors)
    predictions = (posterior.predict(points, joint=True) for posterior in fit.sampled_posteriors)
    return np.vstack([_antithetic_draws(means, covariance, count, rng) for means, covariance in predictions])


def _antithetic_draws(means: np.ndarray, covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return [count, points] from a normal distribution, in mirrored pairs."""
    jitter = 1e-7 * (1 + covariance.diagonal().max()) * np.eye(len(means))
    deviations = rng.normal(size=(count // 2, len(means))) @ np.linalg.cholesky(covariance + jitter).T
    return means + np.vstack([deviations, -deviations])


def _with_interval(figures: np.ndarray) -> list[list[float]]:
    """Return each point's estimate, low and high, from [3, points]: the estimates, and then bounds in either order."""
    return np.array([figures[0], figures.min(0), figures.max(0)]).T.tolist()
