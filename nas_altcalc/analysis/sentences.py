"""A verdict in words. They must stand without its table: every control has a sentence, whatever the outcome."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from nas_altcalc.analysis.pick import value_text
from nas_altcalc.analysis.statistics import MAX_SEEDS, MIN_SEEDS, POWER, Difference
from nas_altcalc.notes import with_noun
from nas_altcalc.searching.run.verdicts import Comparison, EstimatedDifference, Plan, Role, Standing, Trend, Verdict
from nas_altcalc.training.task import Metric

_RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "no_clear_difference": "does not clearly differ from",
}
_FAIR_CONTROLS: dict[Role, str] = {
    "size_matched": "the size-matched control",
    "tuned": "the tuned control",
    "equal_time": "the control of equal time",
}


class Findings(NamedTuple):
    plan: Plan
    verdict: Verdict
    trained: list[Standing]  # also the controls that could not be compared
    open_case: Difference | None  # from the reference, if that is not clear
    next_level: float  # of the same question at the next look


def in_words(findings: Findings) -> list[str]:
    plan, verdict = findings.plan, findings.verdict
    sentences = list(_ablation(findings) if plan.command == "ablate" else _contest(findings))
    sentences += (_trend(trend, verdict) for trend in verdict.trends)
    if plan.command == "confirm" and not plan.final:
        sentences.append("This holds at the search's size and epochs. `confirm --ladder N` says whether it lasts.")
    sentences += _failures(findings.trained)
    if verdict.look > 1:
        sentences.append(f"This is look {verdict.look} at the test split, so its intervals are wider than the first's.")
    return sentences


def _contest(findings: Findings) -> Iterator[str]:
    verdict, metric = findings.verdict, findings.verdict.metric
    winner, (reference, *others) = verdict.winner, verdict.comparisons
    is_itself = reference.candidate == winner.candidate
    yield (_nothing_found if is_itself else _headline)(winner, reference, metric)
    if findings.open_case:
        yield _prospect(findings.open_case, findings.next_level, metric)
    for role in _FAIR_CONTROLS:
        if control := next((each for each in others if each.role == role), None):
            yield _fair_control(findings, control)
        elif reference.verdict == "better":
            yield from _missing_control(findings, role)
    for each in others:
        if each.role not in _FAIR_CONTROLS:
            name = f"{each.name} ({each.routing})" if each.routing else "a model drawn at random from the space"
            yield f"{_subject(findings)} {_RELATIONS[each.verdict]} {name}, which {_scores(each, metric)}."
    if not is_itself:
        yield from _unequal_dropout(winner, reference)


def _subject(findings: Findings) -> str:
    return "The winner" if findings.plan.command == "confirm" else findings.verdict.winner.name


def _headline(winner: Standing, reference: Comparison, metric: Metric) -> str:
    epochs = _epochs(winner) + (f" against {_epochs(reference)}" if _epochs(reference) != _epochs(winner) else "")
    return (
        f"At {winner.parameters:,} parameters against {reference.parameters:,}, and after {epochs}, "
        f"{winner.name} ({winner.routing}) {_RELATIONS[reference.verdict]} {reference.name}: test {metric.name} "
        f"{winner.score:.3f} against {reference.score:.3f}, a difference of {_with_interval(reference)}."
    )


def _nothing_found(winner: Standing, reference: Comparison, metric: Metric) -> str:
    return (
        f"The search found nothing better than {reference.name}: at {winner.parameters:,} parameters and after "
        f"{_epochs(winner)}, it is itself the winner on validation ({winner.name}). "
        f"Its test {metric.name} is {winner.score:.3f}."
    )


def _prospect(difference: Difference, level: float, metric: Metric) -> str:
    if difference.mean == 0:
        return "Their scores are equal, so no number of seeds is expected to tell them apart."
    if seeds := difference.seeds_to_settle(level):
        return f"If the true difference is that large, {seeds} seeds would settle it {POWER:.0%} of the time."
    if difference.examples_are_too_few(level):
        return (
            f"No number of seeds would settle it: a test set of {difference.examples:,} {metric.examples} is too small "
            f"to show a difference below {difference.detectable(level, math.inf):.3f} reliably."
        )
    return f"It would take more than {MAX_SEEDS:,} seeds to settle so small a difference."


def _fair_control(findings: Findings, control: Comparison) -> str:
    reference, metric = findings.verdict.comparisons[0], findings.verdict.metric
    opening = f"{_subject(findings)} {_RELATIONS[control.verdict]}"
    if reference.verdict == "better":
        unclear = "does not clearly survive" if metric.sign * control.difference > 0 else "does not survive"
        opening = "The gain " + {"better": "survives", "worse": "is reversed by"}.get(control.verdict, unclear)
    if control.role == "size_matched":
        made = f"widened to {control.parameters:,} parameters"
    elif control.role == "tuned":
        scale = " at the search's scale" if findings.plan.final else ""
        made = (
            f"at {control.parameters:,} parameters, with {_settings(control, list(control.settings))} "
            f"after {findings.plan.tuning} trainings of tuning{scale},"
        )
    else:
        share = (control.seconds or 1) / (findings.verdict.winner.seconds or 1)
        made = f"trained for {_epochs(control)}, in {share:.0%} of its rival's time,"
    return f"{opening} {_FAIR_CONTROLS[control.role]}: {reference.name} {made} {_scores(control, metric)}."


def _missing_control(findings: Findings, role: Role) -> Iterator[str]:
    winner, reference = findings.verdict.winner, findings.verdict.comparisons[0]
    if control := next((each for each in findings.trained if each.role == role), None):
        if control.candidate == winner.candidate:
            yield f"{winner.name} is itself {_FAIR_CONTROLS[role]}, so none of the gain is the routing's."
        else:
            yield f"Whether the gain survives {_FAIR_CONTROLS[role]} is not known."
    elif role == "size_matched":
        yield f"Size does not explain the gain: {winner.name} is no larger, to the nearest hidden size."
    elif role == "tuned" and reference.fingerprint != winner.fingerprint:
        yield f"Tuning may explain the gain: {reference.name} was not tuned. --tuning adds that control."
    elif role == "equal_time" and winner.seconds and reference.seconds:
        yield (
            f"Training time does not explain the gain: {winner.name} took {winner.seconds / reference.seconds:.2f} "
            f"times as long as {reference.name}."
        )


def _scores(control: Comparison, metric: Metric) -> str:
    """A control that is ahead is said to be, even where the test cannot tell it from luck."""
    margin = round(-metric.sign * control.difference, 3)
    ahead = f" and so is ahead by {margin:.3f}" if margin > 0 else ""
    return f"scores {control.score:.3f}{ahead}, a difference of {_with_interval(control)}"


def _unequal_dropout(winner: Standing, reference: Standing) -> Iterator[str]:
    light, heavy = sorted((winner, reference), key=lambda each: fmean(each.output_dropout))
    if not math.isclose(fmean(light.output_dropout), fmean(heavy.output_dropout)):
        rates = [", ".join(map(value_text, each.output_dropout)) for each in (heavy, light)]
        yield (
            f"Output dropout is unequal: {rates[0]} for {heavy.name} against {rates[1]} for {light.name}. "
            f"In a brief training that favours {light.name}."
        )


def _trend(trend: Trend, verdict: Verdict) -> str:
    bottom, top = verdict.ladder[0], verdict.ladder[-1]
    leads = [next(each for each in rung.comparisons if each.role == trend.role).difference for rung in (bottom, top)]
    opening = f"The lead over {trend.name} {trend.lead} with scale"
    if trend.lead == "open":
        opening = f"It is open whether the lead over {trend.name} grows, holds or fades"
    return (
        f"{opening}: the difference goes from {leads[0]:+.3f}, at {bottom.winner.parameters:,} parameters and "
        f"{_epochs(bottom.winner)}, to {leads[1]:+.3f}, a change of {_with_interval(trend)}."
    )


def _ablation(findings: Findings) -> Iterator[str]:
    winner, metric = findings.verdict.winner, findings.verdict.metric
    yield (
        f"At {winner.parameters:,} parameters and after {_epochs(winner)}, {winner.name} ({winner.routing}) has a test "
        f"{metric.name} of {winner.score:.3f}. Each of its choices was put back to {findings.plan.against}'s in turn."
    )
    merits = {
        "better": "earns its place",
        "worse": "does harm",
        "no_clear_difference": "does not clearly earn its place",
    }
    for each in findings.verdict.comparisons:
        size = f", at {each.parameters:,} parameters," if each.parameters != winner.parameters else ""
        yield (
            f"Its {_settings(winner, list(each.settings)[:1])} {merits[each.verdict]}: with "
            f"{_settings(each, list(each.settings))}{size} the model {_scores(each, metric)}."
        )
    yield "Choices that stand in for each other may each seem idle here, although one of them is needed."


def _failures(standings: list[Standing]) -> Iterator[str]:
    for each in standings:
        if each.failed:
            effect = "which flatters it" if len(each.scores) >= MIN_SEEDS else "and too few are left to compare"
            total = each.failed + len(each.scores)
            yield f"{each.failed} of the {total} trainings of {each.name} failed and are left out, {effect}."


def _settings(standing: Standing, keys: list[str]) -> str:
    *first, last = (f"`{key.partition('.')[2]}: {value_text(standing.settings[key])}`" for key in keys)
    return f"{', '.join(first)} and {last}" if first else last


def _with_interval(estimate: EstimatedDifference) -> str:
    low, high = estimate.interval
    return f"{estimate.difference:+.3f} ({estimate.confidence_text} interval {low:+.3f} to {high:+.3f})"


def _epochs(standing: Standing) -> str:
    assert standing.epochs is not None  # only the random control has none, and no sentence gives its length
    steps = f" of {standing.steps_per_epoch:,} steps" if standing.steps_per_epoch else ""
    return with_noun(standing.epochs, "epoch") + steps
