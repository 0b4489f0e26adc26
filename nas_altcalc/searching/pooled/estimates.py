"""What a fit says, in the score's own units: of each candidate, of each choice, and of searching further.

An estimate is the posterior mean at the most probable hyperparameters, as in the search's decisions. Intervals and
chances mix the posteriors of many hyperparameters, so they hold the doubt about the noise and about what matters.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from nas_altcalc.searching.pooled.contenders import Pool, joint_draws
from nas_altcalc.searching.pooled.encoding import CandidateParams, Points
from nas_altcalc.searching.pooled.model import Fit
from nas_altcalc.searching.pooled.posterior import Posterior
from nas_altcalc.searching.pooled.threads import one_thread

_TAILS = np.array([0.025, 0.975])
_DRAWS = 4000  # of all the candidates' scores
_MOST_CONTENDERS = 200  # the others' chance of being best is given as 0
_POINTS_FOR_AN_EFFECT = 160


class Estimate(NamedTuple):
    """Of the final score as expected over seeds. None until there is one, and the interval until two scores differ."""

    estimate: float | None
    low: float | None  # of the 95% interval
    high: float | None
    chance_best: float  # among the candidates that were asked about


class Effect(NamedTuple):
    """How far one value of a choice moves the final score from the mean over that choice's values."""

    value: Any
    effect: float
    low: float
    high: float


class Gain(NamedTuple):
    """By how much the pick's final score is expected to improve."""

    likely: float  # with the further trainings that were asked about
    at_most: float  # with any number of them


@one_thread()
def estimates(fit: Fit, candidates: Sequence[CandidateParams]) -> list[Estimate]:
    if not candidates:
        return []
    points, (least, shortfall, greatest) = fit.model.encoding.points(candidates), fit.shortfalls(candidates)
    means, deviations = np.array([posterior.marginals(points) for posterior in fit.draws]).transpose(1, 0, 2)
    low, high = _interval(means, deviations) - [greatest, least]

    rng, contenders = np.random.default_rng(0), np.argsort(-high, kind="stable")[:_MOST_CONTENDERS]
    count, own = max(_DRAWS // len(fit.draws), 2), points.take(contenders)
    draws = np.vstack([joint_draws(*posterior.joint(own), count, rng) for posterior in fit.draws])
    chances = np.bincount(contenders[(draws - shortfall[contenders]).argmax(1)], minlength=len(candidates)) / len(draws)

    center, scale = fit.observations.center, fit.observations.scale
    if np.isnan(center):
        return [Estimate(None, None, None, chance) for chance in chances.tolist()]
    figures = _in_units(fit, fit.means(candidates), low, high, center)
    return [
        Estimate(estimate, low, high, chance) if scale else Estimate(estimate, None, None, chance)
        for (estimate, low, high), chance in zip(figures, chances.tolist(), strict=True)
    ]


@one_thread()
def effects(fit: Fit) -> dict[str, list[Effect]]:
    """By choice, as a mean over the tried candidates to which it applies. A range is shown at up to five values."""
    if not fit.observations.has_spread:
        return {}
    encoding, result = fit.model.encoding, {}
    tried = encoding.points(fit.candidates)
    for column, (name, choice) in enumerate(encoding.choices.items()):
        own, values = encoding.choice_of_feature == column, len(choice.shown)
        applies = np.flatnonzero(abs(tried.features[:, own]).sum(1) > 1e-9)
        if values < 2 or not len(applies):
            continue
        applies = applies[:: -(-len(applies) * values // _POINTS_FOR_AN_EFFECT)]
        features = np.tile(tried.features[applies], (values, 1))
        shown = choice.features(np.array([choice.position(value) for value in choice.shown]))
        features[:, own] = np.repeat(shown, len(applies), axis=0)
        points = Points(features, np.full(len(features), -1), np.zeros(len(features), bool))
        contrasts = np.repeat(np.eye(values) - 1 / values, len(applies), axis=1) / len(applies)
        moments = [_contrasted(posterior, points, contrasts) for posterior in fit.draws]
        low, high = _interval(*np.array(moments).transpose(1, 0, 2))
        figures = _in_units(fit, contrasts @ fit.posterior.means(points), low, high, 0)
        result[name] = [Effect(value, *own) for value, own in zip(choice.shown, figures, strict=True)]
    return result


@one_thread()
def gain(fit: Fit, pick: CandidateParams, pool: Pool, trainings: int) -> Gain | None:
    """For `trainings` more, shared among the contenders by their chances. None until two final scores differ."""
    if not fit.observations.has_spread:
        return None
    rng = np.random.default_rng(0)
    tried = [fit.candidates[place] for place in np.argsort(-fit.means(fit.candidates))[: _MOST_CONTENDERS // 4]]
    others = [candidate for candidate in tried if candidate.key not in {pick.key} | pool.closed]
    contenders = [pick, *others, *pool.contenders(fit, _MOST_CONTENDERS // 2, rng)]
    points, shortfall, gains = fit.model.encoding.points(contenders), fit.shortfalls(contenders)[1], []
    for posterior in fit.draws:
        means, covariance = posterior.joint(points)
        means = means - shortfall
        scores = joint_draws(means, covariance, _DRAWS // len(fit.draws), rng)
        trained, seeds = np.unique(rng.choice(scores.argmax(1), trainings), return_counts=True)
        noise = posterior.outputs.luck[-1, -1] / seeds
        surprises = (scores - means)[:, trained] + np.sqrt(noise) * rng.normal(size=(len(scores), len(trained)))
        update = np.linalg.solve(covariance[np.ix_(trained, trained)] + np.diag(noise), covariance[trained])
        gains.append([(means + surprises @ update).max(1).mean() - means[0], scores.max(1).mean() - means[0]])
    likely, at_most = np.maximum(np.mean(gains, axis=0), 0) * fit.observations.scale
    return Gain(float(min(likely, at_most)), float(at_most))


def _contrasted(posterior: Posterior, points: Points, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, covariance = posterior.joint(points)
    return contrasts @ means, np.sqrt(np.maximum((contrasts @ covariance * contrasts).sum(1), 1e-12))


def _interval(means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """[2, points]: the quantiles of an even mixture of normals [components, points], by bisection."""
    low, high = (means - 3 * deviations).min(0), (means + 3 * deviations).max(0)
    for _ in range(24):
        middle = np.broadcast_to((low + high) / 2, (2, means.shape[1]))
        below = ndtr((middle[:, None] - means) / deviations).mean(1) < _TAILS[:, None]
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


def _in_units(fit: Fit, means: np.ndarray, low: np.ndarray, high: np.ndarray, center: float) -> list[list[float]]:
    figures = fit.model.sign * (center + fit.observations.scale * np.array([means, low, high]))
    return np.array([figures[0], figures.min(0), figures.max(0)]).T.tolist()
