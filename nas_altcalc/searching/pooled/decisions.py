"""What to train next: a new candidate, more epochs of a paused one, or another seed of a finished one.

A step is worth the variance that it is expected to remove from the differences between the contenders, weighted by
their chances of being best. The step that is worth most for its cost is taken. An unfinished leader goes first, since
only a finished candidate can be the pick.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nas_altcalc.searching.pooled.contenders import OPTIMISM, Pool, discounted, joint_draws
from nas_altcalc.searching.pooled.encoding import CandidateParams
from nas_altcalc.searching.pooled.model import Fit
from nas_altcalc.searching.pooled.observations import STAGE_ENDS, ObservedTraining, stages_of
from nas_altcalc.searching.pooled.threads import one_thread

_TRIED, _UNTRIED, _DRAWS = 20, 28, 400  # contenders, and draws of their scores
_FIRST_CANDIDATES = 4  # which are begun before any counts as the leader
_SETTLED = 0.99  # the leader's chance of being best, past which what is left of the budget is saved
_MOST_SAVED = 0.35  # of the budget so far; only finished trainings show how far the early epochs can be trusted
_TOLERANCE = 1e-9


class Decision(NamedTuple):
    """Goes on with the candidate's unfinished training, or else begins one."""

    candidate: CandidateParams
    until: int  # the epoch to reach


@dataclass(frozen=True)
class Limits:
    epochs: Callable[[CandidateParams], int]  # of a whole training
    may_begin: bool = True  # another candidate, which brings the budget for its own training
    savings: float = math.inf  # in whole trainings: what the tried candidates brought, less what is spent or under way
    seeds: int = 1  # that a candidate begins with, and trains in step
    most_seeds: float = math.inf
    first_pause: float = math.inf  # the earliest epoch after which a training may pause


class _Option(NamedTuple):
    """The one way to learn more of a contender."""

    contender: int
    is_new: bool
    training: int  # its place among the fit's, or -1 for one that has not begun
    done: int  # epochs
    pauses: list[int]  # the epochs that it could stop after, up to its last
    cost: float  # of finishing it, in whole trainings


@one_thread()
def decide(fit: Fit, pool: Pool, limits: Limits, rng: np.random.Generator) -> Decision | None:
    """None if nothing is worth doing within the limits, or not until a training in flight has reported."""
    trainings: dict[Hashable, dict[int, ObservedTraining]] = defaultdict(dict)
    for place, training in enumerate(fit.trainings):
        trainings[training.candidate.key][place] = training
    tried = most_promising(fit, [each for each in fit.candidates if each.key not in pool.closed])
    untried = pool.contenders(fit, _UNTRIED, rng) if limits.may_begin else []
    contenders = tried + untried
    options = [_option(place, each, trainings[each.key], limits) for place, each in enumerate(contenders)]
    affordable = {each.contender: each for each in options if each and _can_pay(each, limits.savings)}
    if not affordable:
        return None

    def step(option: _Option) -> Decision:
        return Decision(contenders[option.contender], option.pauses[0])

    means, chances, allowed = _standing(fit, pool, contenders, rng)
    has_leader = bool(tried) and (len(fit.candidates) >= _FIRST_CANDIDATES or not untried)
    if has_leader:
        leader = int(means[: len(tried)].argmax())
        is_finished = any(training.finished for training in trainings[tried[leader].key].values())
        if not is_finished and leader in affordable:
            return step(affordable[leader])
        if is_finished and not untried and chances[leader] > _SETTLED:
            return None

    if not (shortlist := _shortlist(fit, list(affordable.values()), limits, has_leader)):
        return None
    worth = _worth(fit, contenders, shortlist, chances) * allowed[[each.contender for each in shortlist]]
    best = shortlist[int(worth.argmax())]
    # An untried candidate cannot be the pick. So where one has the best estimate of all, every other new one is that.
    favourite = int(discounted(means, allowed).argmax())
    if has_leader and best.is_new and favourite >= len(tried) and len(fit.candidates) % 2:
        return step(affordable[favourite])
    return step(best)


@one_thread()
def most_promising(fit: Fit, tried: list[CandidateParams]) -> list[CandidateParams]:
    """The best estimates, and then the best of the optimistic ones."""
    if len(tried) <= _TRIED:
        return tried
    means, deviations = fit.awaiting.marginals(fit.model.encoding.points(tried))
    means = means - fit.shortfalls(tried)[1]
    promise = means + OPTIMISM * deviations
    promise[np.argsort(-means)[: _TRIED // 4]] = np.inf
    return [tried[place] for place in np.argsort(-promise, kind="stable")[:_TRIED]]


def _standing(
    fit: Fit, pool: Pool, contenders: list[CandidateParams], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each contender's estimate, its chance of being the best allowed one, and its chance of being allowed."""
    points = fit.model.encoding.points(contenders)
    allowed = pool.chance_allowed(points)
    means, covariance = fit.awaiting.joint(points)
    means = means - fit.shortfalls(contenders)[1]
    draws = joint_draws(means, covariance, _DRAWS, rng)
    winners = np.where(rng.random(draws.shape) < allowed, draws, -np.inf).argmax(1)
    return means, np.bincount(winners, minlength=len(contenders)) / _DRAWS, allowed


def _shortlist(fit: Fit, affordable: list[_Option], limits: Limits, has_leader: bool) -> list[_Option]:
    """The options that keep the savings in bounds: enough to finish a new leader, and not hoarded."""
    modest = [each for each in affordable if _can_pay(each, limits.savings - limits.seeds)]
    if not modest:
        return [] if any(training.in_flight for training in fit.trainings) else affordable
    hoards = has_leader and _MOST_SAVED * limits.seeds * len(fit.candidates) < limits.savings < math.inf
    return [each for each in modest if not (hoards and each.is_new)] or modest


def _can_pay(option: _Option, savings: float) -> bool:
    return option.is_new or option.cost <= savings + _TOLERANCE


def _option(
    contender: int, candidate: CandidateParams, own: dict[int, ObservedTraining], limits: Limits
) -> _Option | None:
    """`own` holds the candidate's trainings, by their places."""
    epochs = next(iter(own.values())).epochs if own else limits.epochs(candidate)
    if not own:
        return _Option(contender, True, -1, 0, _pauses(epochs, 0, limits.first_pause), limits.seeds)
    if any(training.in_flight for training in own.values()):
        return None
    if unfinished := {place: len(training.scores) for place, training in own.items() if not training.finished}:
        place, done = min(unfinished.items(), key=lambda item: item[1])
        cost = sum(1 - each / epochs for each in unfinished.values())
        return _Option(contender, False, place, done, _pauses(epochs, done, limits.first_pause), cost)
    return _Option(contender, False, -1, 0, [epochs], 1) if len(own) < limits.most_seeds else None


def _pauses(epochs: int, done: int, first_pause: float) -> list[int]:
    """At the ends of the stages."""
    ends = {int(min(max(end * epochs + _TOLERANCE, first_pause), epochs)) for end in (*STAGE_ENDS[:-2], 1)}
    return sorted(end for end in ends if end > done)


def _worth(fit: Fit, contenders: list[CandidateParams], options: list[_Option], chances: np.ndarray) -> np.ndarray:
    """Of each option for its cost, at the pause where that is highest."""
    weights = chances + 0.1 / _DRAWS  # so that some step has worth when one contender wins every draw
    weights /= weights.sum()
    point, training = np.array([[option.contender, option.training] for option in options]).T
    covariance, with_scores = fit.awaiting.prospect(fit.model.encoding.points(contenders), point, training)

    stage = fit.observations.outputs.stage
    reached = np.array([stages_of(each.pauses[-1])[each.done - 1] if each.done else -1 for each in options])
    ahead = stage > reached[:, None]  # [options, outputs]
    unit_where_known = np.eye(len(stage)) * (1e-7 + ~ahead[:, None])
    covariance = covariance * (ahead[:, :, None] & ahead[:, None]) + unit_where_known
    # Outputs are in the order of time, so each row of `news` is what one output adds to those before it.
    news = np.linalg.solve(np.linalg.cholesky(covariance), with_scores * ahead[..., None])  # [options, outputs, points]
    removed = np.square(news - (news @ weights)[..., None]) @ weights

    def for_its_cost(option: _Option, removed: np.ndarray, pause: int) -> float:
        epochs = option.pauses[-1]
        seen = stage <= max(stages_of(epochs)[pause - 1], stage[0])
        return removed[seen].sum() * epochs / (pause - option.done)

    return np.array(
        [
            max(for_its_cost(option, own, pause) for pause in option.pauses)
            for option, own in zip(options, removed, strict=True)
        ]
    )
