"""From test scores to a verdict, on one data set or over several.

Each look has a significance level, which its comparisons divide among them.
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
from nas_altcalc.training.records import Metric
from nas_altcalc.verdict.result import (
    PRIMARY,
    Comparison,
    Family,
    Improvement,
    ModelResult,
    Outcome,
    Plan,
    Rung,
    Trend,
    Verdict,
    Winner,
    role_at,
)
from nas_altcalc.verdict.statistics import (
    MIN_SEEDS,
    Difference,
    holm_levels,
    look_level,
    probability_of_improvement,
)

# How a ladder divides its look: the top rung, the change of the lead with scale, and all lower rungs together.
TOP_SHARE, TREND_SHARE, LOWER_SHARE = 0.4, 0.4, 0.2
_RESAMPLES = 4000


class Scored(NamedTuple):
    """A model's result, with the scores behind it."""

    result: ModelResult
    scores: np.ndarray  # [seeds, examples]
    luck: float = 0.0  # the variance that the choice of its recipe adds
    failures: Sequence[int] = ()  # the rows of `scores` that stand for trainings which failed

    @property
    def surviving_scores(self) -> np.ndarray:
        return np.delete(self.scores, list(self.failures), axis=0)


def judge(
    plan: Plan, rungs: Sequence[Sequence[Scored]], look: int, metric: Metric, plain_routing: str | None = None
) -> Verdict:
    """Return the verdict of the last rung. Each rung lists the winner, the reference, and then the other controls."""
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
    """Test the first system against the others. `systems` maps each name to its seeds and scores [seeds, examples]."""
    models = []
    for index, (name, (seeds, scores)) in enumerate(systems.items()):
        kept = _distinct_rows(scores)
        if scores.shape[1] < 2 and len(kept) < MIN_SEEDS:
            raise InputError(
                f"{name} has too little for an interval, which needs {MIN_SEEDS} seeds, or a score for each example."
            )
        result = ModelResult(
            name=name,
            role=role_at(index),
            candidate=name,
            score=float(scores[kept].mean()),
            scores=scores[kept].mean(1).tolist(),
            seeds=[seeds[row] for row in kept],
            copies=len(scores) - len(kept),
        )
        models.append(Scored(result, scores[kept]))
    plan = Plan(command="compare", against=", ".join(list(systems)[1:]), seeds=len(models[0].scores))
    return judge(plan, [models], 1, metric)


def _distinct_rows(scores: np.ndarray) -> list[int]:
    """Return the indices of the seeds that are no copy of another. A row of equal scores may repeat by chance."""
    indices: dict[bytes | int, int] = {}
    for index, row in enumerate(scores + 0.0):  # adding 0 turns -0.0 into 0.0
        indices[row.tobytes() if np.ptp(row) else index] = index
    return sorted(indices.values())


def difference_between(winner: Scored, control: Scored, metric: Metric) -> Difference:
    """Return the winner's score minus the control's, such that failures count against the model that had more."""
    if control.result.is_same_as(winner.result):
        seeds, examples = winner.scores.shape
        return Difference(0.0, (0.0, 0.0), (seeds, seeds), 0.0, examples, score_range=0.0)
    luck = winner.luck, control.luck
    difference = Difference.between(winner.scores, control.scores, luck)
    if len(winner.failures) == len(control.failures):
        return difference
    if len(control.failures) > len(winner.failures):
        sign, first, second = metric.sign, winner.scores, control.surviving_scores
    else:
        sign, first, second = -metric.sign, winner.surviving_scores, control.scores
    survivors = Difference.between(first, second, luck) if len(first) and len(second) else None
    return replace(difference, against_failures=sign, survivors=survivors)


def _estimate(difference: Difference, level: float, metric: Metric) -> dict[str, Any]:
    """Return the fields of a `Comparison` that follow from its difference at this significance level."""
    low, high = difference.interval(level)
    direction: Outcome = "better" if metric.sign * difference.mean > 0 else "worse"
    return {
        "statistics": difference,
        "difference": difference.mean,
        "interval": (low, high),
        "confidence": 1 - level,
        "p_value": difference.p_value,
        "verdict": "no_clear_difference" if low <= 0 <= high else direction,
    }


def _holm_estimates(family: Sequence[Difference], level: float, metric: Metric) -> list[dict[str, Any]]:
    levels = holm_levels([difference.p_value for difference in family], level)
    return [_estimate(difference, corrected, metric) for difference, corrected in zip(family, levels, strict=True)]


def _comparisons(
    rung: Sequence[Scored], look: int, share: float, metric: Metric, plain_routing: str | None
) -> list[Comparison]:
    """Compare the winner with each control. Holm's method corrects each of the three families separately."""
    winner, *controls = rung
    families: dict[Family, list[Scored]] = defaultdict(list)
    for control in controls:
        if control.result.role in PRIMARY:
            families["primary"].append(control)
        else:
            families["routing" if control.result.name == plain_routing else "further"].append(control)
    comparisons = {}
    for family, members in families.items():
        differences = [difference_between(winner, control, metric) for control in members]
        estimates = _holm_estimates(differences, share * look_level(look), metric)
        for control, estimate in zip(members, estimates, strict=True):
            comparison = Comparison(**dict(control.result), **estimate, family=family, look=look)
            if 0 < len(control.failures) < len(control.scores):
                difference = Difference.between(winner.scores, control.surviving_scores, (winner.luck, control.luck))
                outcome = _estimate(difference, 1 - comparison.confidence, metric)["verdict"]
                comparison.ahead_unless_failed = outcome == "worse"
            comparisons[control.result.name] = comparison
    return [comparisons[control.result.name] for control in controls]


def _trends(verdict: Verdict, bottom: Sequence[Scored], top: Sequence[Scored]) -> Iterator[Trend]:
    """Test whether the winner gains more from scale than each rival does, and than plain routing does."""
    on_bottom = {model.result.name: model for model in bottom}

    def gain(model: Scored) -> Scored:
        """Subtract seed by seed, since rungs share their seeds and may share their first epochs."""
        lower = on_bottom[model.result.name]
        return Scored(model.result, model.scores - lower.scores, model.luck + lower.luck)

    controls, differences = [], []
    for control, model in zip(verdict.comparisons, top[1:], strict=True):
        if control.family != "further" and not control.is_same_as(verdict.winner):
            controls.append(control)
            differences.append(difference_between(gain(top[0]), gain(model), verdict.metric))
    estimates = _holm_estimates(differences, look_level(verdict.look) * TREND_SHARE, verdict.metric)
    for control, estimate in zip(controls, estimates, strict=True):
        unchanged = "holds" if control.verdict == "better" else "open"
        lead = {"better": "grows", "worse": "fades"}.get(estimate.pop("verdict"), unchanged)
        yield Trend(name=control.name, role=control.role, lead=lead, **estimate)


def across(verdicts: Sequence[Verdict], look: int = 1, groups: Sequence[Sequence[int]] | None = None) -> Verdict:
    """Combine the verdicts on several data sets into one. Their scores differ in scale, so none are averaged.

    The last verdict names the rivals. `groups` lists the indices of the data sets, with those that share examples
    together. Half of the significance level goes to the combined test, and the data sets share the other half.
    """
    groups = groups or [[index] for index in range(len(verdicts))]
    rivals = [control.name for control in verdicts[-1].comparisons if control.is_primary]
    look = max(look, *(verdict.look for verdict in verdicts))
    level = look_level(look) / 2 / len(rivals)
    widened = [_at_level(verdict, rivals, level / len(verdicts), look) for verdict in verdicts]
    improvements = [_improvement(widened, rival, groups, level) for rival in rivals]
    outcomes = {improvement.verdict for improvement in improvements}
    is_vetoed = any(control.vetoes for verdict in widened for control in verdict.comparisons)
    outcome = "no_clear_difference"
    if "worse" in outcomes:
        outcome = "worse"
    elif outcomes == {"better"} and not is_vetoed:
        outcome = "better"
    overall = {
        "verdict": outcome,
        "data_sets": widened,
        "groups": [[verdicts[index].data or "" for index in group] for group in groups if len(group) > 1],
        "improvements": improvements,
        "seeds_to_settle": None,
    }
    return widened[0].model_copy(update=overall)


def _at_level(verdict: Verdict, rivals: Sequence[str], level: float, look: int) -> Verdict:
    """Return the verdict with the intervals of its `rivals` drawn anew at this significance level."""

    def widened(control: Comparison) -> Comparison:
        if control.name not in rivals:  # a run's earlier reference is here a control like any other
            return control.model_copy(update={"role": "baseline"}) if control.is_primary else control
        assert control.statistics
        return control.model_copy(update=_estimate(control.statistics, level, verdict.metric) | {"look": look})

    comparisons = [widened(control) for control in verdict.comparisons]
    return verdict.model_copy(update={"comparisons": comparisons, "look": look}).concluded()


def _improvement(verdicts: Sequence[Verdict], rival: str, groups: Sequence[Sequence[int]], level: float) -> Improvement:
    """Test the winner against one rival over all data sets, by Stouffer's sum of each group's z-score."""
    controls = [next(control for control in verdict.comparisons if control.name == rival) for verdict in verdicts]
    z_scores, chances, resampled = {}, {}, {}
    rng = np.random.default_rng(0)
    # Sorted, so that the random draws do not depend on the order in which the data sets were given.
    for index in sorted(range(len(controls)), key=lambda index: controls[index].p_value):
        verdict, control = verdicts[index], controls[index]
        sign = verdict.metric.sign
        z_scores[index] = -np.sign(sign * control.difference) * ndtri(max(control.p_value, 1e-15) / 2)
        first, second = (sign * np.array(model.scores) for model in (verdict.winner, control))
        chances[index], resampled[index] = probability_of_improvement(first, second, rng, _RESAMPLES)

    def mean_over_groups(values: Mapping[int, Any]) -> Any:
        return np.mean([np.mean([values[index] for index in group], axis=0) for group in groups], axis=0)

    z = float(mean_over_groups(z_scores)) * math.sqrt(len(groups))
    p_value = float(2 * ndtr(-abs(z)))
    direction: Outcome = "better" if z > 0 else "worse"
    is_contradicted = any(control.verdict not in (direction, "no_clear_difference") for control in controls)
    low, high = np.quantile(mean_over_groups(resampled), [0.025, 0.975])
    return Improvement(
        name=rival,
        verdict=direction if p_value < level and not is_contradicted else "no_clear_difference",
        p_value=p_value,
        probability=fmean(fmean(chances[index] for index in group) for group in groups),
        interval=(low, high),
        by_data_set=[chances[index] for index in range(len(controls))],
    )
