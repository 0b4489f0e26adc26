"""From test scores to a verdict, on one data set or over several.

Each look has a share of the false alarms, which its comparisons divide.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from nas_altcalc.messages import InputError
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.looks import Plan
from nas_altcalc.verdict.result import (
    PRIMARY,
    Comparison,
    Family,
    Improvement,
    ModelResult,
    Outcome,
    Role,
    Rung,
    Trend,
    Verdict,
    Winner,
)
from nas_altcalc.verdict.statistics import (
    MIN_SEEDS,
    Difference,
    holm_levels,
    look_level,
    probability_of_improvement,
)

TOP_SHARE, TREND_SHARE, LOWER_SHARE = 0.4, 0.4, 0.2  # of a ladder's look
_RESAMPLES = 4000


class Scored(NamedTuple):
    result: ModelResult
    scores: np.ndarray  # [seeds, examples]
    luck: float = 0.0  # the variance that the choice of its recipe adds
    failures: Sequence[int] = ()  # the rows of `scores` that stand for trainings which failed


def judge(
    plan: Plan, rungs: Sequence[Sequence[Scored]], look: int, metric: Metric, plain_routing: str | None = None
) -> Verdict:
    """On each rung stand the winner, the reference, then the other controls. The verdict is the last rung's."""
    *lower, top = rungs
    shares = [LOWER_SHARE / len(lower) for _ in lower] + [TOP_SHARE if lower else 1]
    ladder = [
        Rung(winner=rung[0].result, comparisons=_comparisons(rung, look, share, metric, plain_routing))
        for rung, share in zip(rungs, shares, strict=True)
    ]
    verdict = Verdict(
        command=plan.command,
        against=plan.against,
        plain_routing=plain_routing,
        winner=Winner(number=plan.winner, **dict(top[0].result)),
        comparisons=ladder[-1].comparisons,
        look=look,
        test_images=top[0].scores.shape[1],
        finalists=plan.finalists,
        metric=metric,
        final=plan.final,
    )
    if lower:
        verdict = verdict.model_copy(update={"ladder": ladder, "trends": list(_trends(verdict, lower[0], top))})
    return verdict.concluded()


def judge_systems(systems: Mapping[str, tuple[Sequence[int], np.ndarray]], metric: Metric) -> Verdict:
    """The first against the others, from the seeds and the scores [seeds, examples] of each, by its name."""
    models = []
    for index, (name, (seeds, scores)) in enumerate(systems.items()):
        # Scores that vary by example and repeat another seed's exactly are a copy. A single score may well repeat.
        distinct = {row.tobytes() if np.ptp(row) else number: number for number, row in enumerate(scores + 0.0)}
        kept = sorted(distinct.values())
        if scores.shape[1] < 2 and len(kept) < MIN_SEEDS:
            raise InputError(
                f"{name} has too little for an interval, which needs {MIN_SEEDS} seeds, or a score for each example."
            )
        role: Role = "winner" if index == 0 else "reference" if index == 1 else "rival"
        result = ModelResult(
            name=name,
            role=role,
            candidate=name,
            score=float(scores[kept].mean()),
            scores=scores[kept].mean(1).tolist(),
            seeds=[seeds[number] for number in kept],
            copies=len(scores) - len(kept),
        )
        models.append(Scored(result, scores[kept]))
    plan = Plan(command="compare", against=", ".join(list(systems)[1:]), seeds=len(models[0].scores))
    return judge(plan, [models], 1, metric)


def difference_between(winner: Scored, control: Scored, metric: Metric) -> Difference:
    luck = winner.luck, control.luck
    if control.result.is_same_as(winner.result):
        return Difference(0.0, (0.0, 0.0), (len(winner.scores),) * 2, 0.0, winner.scores.shape[1], score_range=0.0)
    difference = Difference.between(winner.scores, control.scores, luck)
    if len(winner.failures) == len(control.failures):
        return difference
    scores = [winner.scores, control.scores]
    unsteady = int(len(control.failures) > len(winner.failures))
    scores[unsteady] = np.delete(scores[unsteady], list((winner, control)[unsteady].failures), axis=0)
    survivors = Difference.between(scores[0], scores[1], luck) if len(scores[unsteady]) else None
    return replace(difference, against_failures=metric.sign if unsteady else -metric.sign, survivors=survivors)


def _estimate(difference: Difference, level: float, metric: Metric) -> dict[str, Any]:
    """All that a comparison says of its difference."""
    low, high = difference.interval(level)
    outcome: Outcome = "better" if metric.sign * difference.mean > 0 else "worse"
    return {
        "statistics": difference,
        "difference": difference.mean,
        "interval": (low, high),
        "confidence": 1 - level,
        "p_value": difference.p_value,
        "verdict": "no_clear_difference" if low <= 0 <= high else outcome,
    }


def _holm(family: Sequence[Difference], level: float, metric: Metric) -> list[dict[str, Any]]:
    levels = holm_levels([difference.p_value for difference in family], level)
    return [_estimate(difference, its_level, metric) for difference, its_level in zip(family, levels, strict=True)]


def _comparisons(
    rung: Sequence[Scored], look: int, share: float, metric: Metric, plain_routing: str | None
) -> list[Comparison]:
    """Each question is a family for Holm's method: those asked for, that of the routing, and the further controls."""
    winner, *controls = rung
    families: dict[Family, list[Scored]] = defaultdict(list)
    for control in controls:
        otherwise: Family = "routing" if control.result.name == plain_routing else "further"
        families["primary" if control.result.role in PRIMARY else otherwise].append(control)
    found = {}
    for family, members in families.items():
        differences = [difference_between(winner, control, metric) for control in members]
        for control, estimate in zip(members, _holm(differences, share * look_level(look), metric), strict=True):
            comparison = Comparison(**dict(control.result), **estimate, family=family, look=look)
            if 0 < len(control.failures) < len(control.scores):
                survivors = np.delete(control.scores, list(control.failures), axis=0)
                difference = Difference.between(winner.scores, survivors, (winner.luck, control.luck))
                outcome = _estimate(difference, 1 - comparison.confidence, metric)["verdict"]
                comparison.ahead_unless_failed = outcome == "worse"
            found[control.result.name] = comparison
    return [found[control.result.name] for control in controls]


def _trends(verdict: Verdict, bottom: Sequence[Scored], top: Sequence[Scored]) -> Iterator[Trend]:
    """Whether the winner gains more from scale than a control does. A lead holds if it is still clear on top."""
    below = {model.result.name: model for model in bottom}

    def gain(model: Scored) -> Scored:
        """Seed by seed, since rungs share their seeds and may share their first epochs."""
        lower = below[model.result.name]
        return Scored(model.result, model.scores - lower.scores, model.luck + lower.luck)

    followed = [
        (control, difference_between(gain(top[0]), gain(model), verdict.metric))
        for control, model in zip(verdict.comparisons, top[1:], strict=True)
        if control.family != "further" and not control.is_same_as(verdict.winner)
    ]
    level = look_level(verdict.look) * TREND_SHARE
    estimates = _holm([difference for _, difference in followed], level, verdict.metric)
    for (control, _), estimate in zip(followed, estimates, strict=True):
        steady = "holds" if control.verdict == "better" else "open"
        lead = {"better": "grows", "worse": "fades"}.get(estimate.pop("verdict"), steady)
        yield Trend(name=control.name, role=control.role, lead=lead, **estimate)


def across(verdicts: Sequence[Verdict], look: int = 1, groups: Sequence[Sequence[int]] | None = None) -> Verdict:
    """One verdict over several data sets, whose scores differ in scale and perhaps in kind, so none is averaged.

    The last one names the rivals. `groups` has the indices of the data sets, with those that share examples together.
    Half of the false alarms go to the verdict over all, and the data sets share the other half.
    """
    groups = groups or [[index] for index in range(len(verdicts))]
    rivals = [control.name for control in verdicts[-1].comparisons if control.is_primary]
    look = max(look, *(verdict.look for verdict in verdicts))
    level = look_level(look) / 2 / len(rivals)
    widened = [_at_level(verdict, rivals, level / len(verdicts), look) for verdict in verdicts]
    improvements = [_improvement(widened, rival, groups, level) for rival in rivals]
    outcomes = {improvement.verdict for improvement in improvements}
    is_vetoed = any(control.vetoes for verdict in widened for control in verdict.comparisons)
    steady = "better" if outcomes == {"better"} and not is_vetoed else "no_clear_difference"
    overall = {
        "verdict": "worse" if "worse" in outcomes else steady,
        "data_sets": widened,
        "groups": [[verdicts[index].data or "" for index in group] for group in groups if len(group) > 1],
        "improvements": improvements,
        "seeds_to_settle": None,
    }
    return widened[0].model_copy(update=overall)


def _at_level(verdict: Verdict, rivals: Sequence[str], level: float, look: int) -> Verdict:
    def widened(control: Comparison) -> Comparison:
        if control.name not in rivals:  # a run's earlier reference is here a control like any other
            return control.model_copy(update={"role": "baseline"}) if control.is_primary else control
        assert control.statistics
        return control.model_copy(update=_estimate(control.statistics, level, verdict.metric) | {"look": look})

    comparisons = [widened(control) for control in verdict.comparisons]
    return verdict.model_copy(update={"comparisons": comparisons, "look": look}).concluded()


def _improvement(verdicts: Sequence[Verdict], rival: str, groups: Sequence[Sequence[int]], level: float) -> Improvement:
    """Stouffer's method sums the groups' signed evidence. Seeds are resampled within each data set."""
    controls = [next(control for control in verdict.comparisons if control.name == rival) for verdict in verdicts]
    evidence, chances, resampled = {}, {}, {}
    rng = np.random.default_rng(0)
    for index in sorted(range(len(controls)), key=lambda index: controls[index].p_value):  # in whatever order given
        verdict, control = verdicts[index], controls[index]
        sign = verdict.metric.sign
        evidence[index] = -np.sign(sign * control.difference) * ndtri(max(control.p_value, 1e-15) / 2)
        first, second = (sign * np.array(model.scores) for model in (verdict.winner, control))
        chances[index], resampled[index] = probability_of_improvement(first, second, rng, _RESAMPLES)

    def over_groups(values: Mapping[int, Any]) -> Any:
        return np.mean([np.mean([values[index] for index in group], axis=0) for group in groups], axis=0)

    z = float(over_groups(evidence)) * math.sqrt(len(groups))
    p_value = float(2 * ndtr(-abs(z)))
    clear: Outcome = "better" if z > 0 else "worse"
    is_clear = p_value < level and all(control.verdict in (clear, "no_clear_difference") for control in controls)
    low, high = np.quantile(over_groups(resampled), [0.025, 0.975])
    return Improvement(
        name=rival,
        verdict=clear if is_clear else "no_clear_difference",
        p_value=p_value,
        probability=fmean(fmean(chances[index] for index in group) for group in groups),
        interval=(low, high),
        by_data_set=[chances[index] for index in range(len(controls))],
    )
