"""From test scores to a verdict. Each look has a share of the false alarms, which its comparisons divide."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.looks import Plan
from nas_altcalc.verdict.result import (
    PRIMARY,
    Comparison,
    ModelResult,
    Outcome,
    Role,
    Rung,
    Sample,
    Trend,
    Verdict,
    Winner,
)
from nas_altcalc.verdict.statistics import MIN_SEEDS, Difference, holm_levels, look_level
from nas_altcalc.verdict.words import in_words, prospect

TOP_SHARE, TREND_SHARE, LOWER_SHARE = 0.4, 0.4, 0.2  # of a ladder's look


class Scored(NamedTuple):
    result: ModelResult
    scores: np.ndarray  # [seeds, examples]
    recipe: Mapping[str, object] = {}  # what tuning chose


def judge(
    plan: Plan,
    rungs: Sequence[Sequence[Scored]],
    look: int,
    metric: Metric,
    plain_routing: str | None = None,
    samples: Sequence[Sample] = (),
) -> Verdict:
    """On each rung stand the winner, the reference, then the other controls. The verdict is the last rung's."""
    *lower, top = rungs
    winner, level = top[0], look_level(look)
    comparisons = _comparisons(top, level * (TOP_SHARE if lower else 1), metric, plain_routing)
    ladder = [(rung, _comparisons(rung, level * LOWER_SHARE / len(lower), metric, plain_routing)) for rung in lower]
    reference = comparisons[0]
    is_open = plan.command != "ablate" and reference.verdict == "no_clear_difference" and not _is_same(top[1], winner)
    open_case = _difference(winner, top[1]) if is_open else None
    next_level = look_level(look + 1) * (1 - reference.confidence) / level

    def survives(role: Role, by_design: bool) -> bool | None:
        outcomes = (control.verdict == "better" for control in comparisons if control.role == role)
        return next(outcomes, by_design or None) if reference.verdict == "better" else None

    verdict = Verdict(
        verdict=outcome_of(comparisons),
        routing_verdict=next((control.verdict for control in comparisons if control.name == plain_routing), None),
        plain_routing=plain_routing,
        winner=Winner(number=plan.winner, **dict(winner.result)),
        comparisons=comparisons,
        sentences=[],
        survives_size_match=survives("size_matched", by_design=True),
        survives_tuning=survives("tuned", by_design=reference.tuning > 0),
        survives_equal_time=survives("equal_time", by_design=plan.command != "ablate"),
        seeds_to_settle=open_case.seeds_to_settle(next_level) if open_case else None,
        look=look,
        test_images=winner.scores.shape[1],
        finalists=plan.finalists,
        samples=list(samples),
        metric=metric,
        final=plan.final,
        ladder=[Rung(winner=rung[0].result, comparisons=rows) for rung, rows in [*ladder, (top, comparisons)] if lower],
        trends=list(_trends(lower[0], top, comparisons, level * TREND_SHARE, metric, plain_routing)) if lower else [],
    )
    outlook = prospect(open_case, next_level, metric) if open_case else None
    return verdict.model_copy(update={"sentences": in_words(plan, verdict, outlook)})


def outcome_of(comparisons: Sequence[Comparison]) -> Outcome:
    """Never `better` while any control is clearly ahead."""
    asked_for = {control.verdict for control in comparisons if control.role in PRIMARY}
    if "worse" in asked_for:
        return "worse"
    is_beaten = any(control.verdict == "worse" for control in comparisons)
    return "better" if asked_for == {"better"} and not is_beaten else "no_clear_difference"


def _is_same(control: Scored, winner: Scored) -> bool:
    return control.result.is_same_as(winner.result)


def _difference(winner: Scored, control: Scored) -> Difference:
    return Difference.between(winner.scores, control.scores, tuned_apart=winner.recipe != control.recipe)


def _comparisons(rung: Sequence[Scored], level: float, metric: Metric, plain_routing: str | None) -> list[Comparison]:
    """Each question is a family for Holm's method: those asked for, that of the routing, and the further controls."""
    winner, *controls = rung
    families: dict[str, list[Scored]] = {}
    for control in controls:
        is_routing = control.result.name == plain_routing
        family = "primary" if control.result.role in PRIMARY else "routing" if is_routing else "further"
        families.setdefault(family, []).append(control)
    found = {}
    for members in families.values():
        differences = [_difference(winner, control) for control in members]
        for control, (outcome, estimate) in zip(members, _tests(differences, level, metric), strict=True):
            if _is_same(control, winner):
                estimate |= {"difference": 0, "interval": (0, 0), "p_value": 1}
            outcome = despite_failures(outcome, winner.result, control.result)
            found[control.result.name] = Comparison(**dict(control.result), **estimate, verdict=outcome)
    return [found[control.result.name] for control in controls]


def despite_failures(outcome: Outcome, winner: ModelResult, control: ModelResult) -> Outcome:
    """Nothing is clearly ahead of a model that failed less, nor of one that hardly ran."""
    ahead, behind = (winner, control) if outcome == "better" else (control, winner)
    is_sound = ahead.failed <= behind.failed and len(behind.scores) - behind.failed >= MIN_SEEDS
    return outcome if is_sound else "no_clear_difference"


def _trends(
    bottom: Sequence[Scored],
    top: Sequence[Scored],
    comparisons: Sequence[Comparison],
    level: float,
    metric: Metric,
    plain_routing: str | None,
) -> Iterator[Trend]:
    """Whether the winner gains more from scale than a control does. A lead holds if it is still clear on top."""
    below = {model.result.name: model for model in bottom}

    def gain(model: Scored) -> Scored:
        """Seed by seed, since rungs share their seeds and may share their first epochs."""
        lower = below[model.result.name]
        return Scored(model.result, model.scores - lower.scores, {"top": model.recipe, "bottom": lower.recipe})

    followed = [
        (control, _difference(gain(top[0]), gain(model)))
        for control, model in zip(comparisons, top[1:], strict=True)
        if (control.role == "reference" or control.name == plain_routing) and not _is_same(model, top[0])
    ]
    tests = _tests([difference for _, difference in followed], level, metric)
    for (control, _), (change, estimate) in zip(followed, tests, strict=True):
        steady = "holds" if control.verdict == "better" else "open"
        lead = {"better": "grows", "worse": "fades"}.get(change, steady)
        yield Trend(name=control.name, role=control.role, lead=lead, **estimate)


def _tests(family: Sequence[Difference], level: float, metric: Metric) -> Iterator[tuple[Outcome, dict[str, Any]]]:
    for difference, its_level in zip(family, holm_levels([one.p_value for one in family], level), strict=True):
        mean, margin, p_value = difference.mean, difference.margin(its_level), difference.p_value
        clear: Outcome = "better" if metric.sign * mean > 0 else "worse"
        estimate = {"difference": mean, "interval": (mean - margin, mean + margin), "p_value": p_value}
        estimate["freedom"] = difference.freedom
        yield clear if p_value < its_level else "no_clear_difference", estimate | {"confidence": 1 - its_level}
