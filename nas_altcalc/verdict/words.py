"""A verdict in words. The first sentence stands alone, and together they stand without the table."""

import math
from collections.abc import Iterable, Iterator
from statistics import fmean

from nas_altcalc.display.tables import value_text
from nas_altcalc.notes import in_series, with_noun
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.looks import Plan
from nas_altcalc.verdict.result import Comparison, EstimatedDifference, ModelResult, Trend, Verdict
from nas_altcalc.verdict.statistics import MAX_SEEDS, POWER, Difference

RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "no_clear_difference": "does not clearly differ from",
}
_SAME_SIZE = 0.03  # as near as a whole hidden size brings two small models


def in_words(plan: Plan, verdict: Verdict, outlook: str | None) -> list[str]:
    """`outlook` says what would settle an open case."""
    models = [verdict.winner, *verdict.comparisons]
    sentences = list(_ablation(plan, verdict) if plan.command == "ablate" else _contest(verdict, outlook))
    sentences += (_trend(trend, verdict) for trend in verdict.trends)
    sentences += _recipes(models)
    sentences += failures(verdict)
    if plan.command == "confirm" and not plan.final:
        sentences.append("This holds at the search's size and epochs. `confirm --ladder N` says whether it lasts.")
    if verdict.look > 1:
        sentences.append(f"This is look {verdict.look} at the test split, so its intervals are wider than the first's.")
    return sentences


def prospect(difference: Difference, level: float, metric: Metric) -> str:
    if difference.mean == 0:
        return "Their scores are equal, so no number of seeds is expected to tell them apart."
    if seeds := difference.seeds_to_settle(level):
        return f"If the true difference is that large, {seeds} seeds would settle it {POWER:.0%} of the time."
    if difference.is_beyond_seeds(level):
        luck = " and the luck of tuning" if difference.tuned_apart else ""
        return (
            f"No number of seeds would settle it: with {difference.examples:,} test {metric.examples}{luck}, "
            f"a difference below {difference.detectable(level, math.inf):.3f} cannot be shown reliably."
        )
    return f"It would take more than {MAX_SEEDS:,} seeds to settle so small a difference."


def _contest(verdict: Verdict, outlook: str | None) -> Iterator[str]:
    winner, metric, (reference, *others) = verdict.winner, verdict.metric, verdict.comparisons
    is_itself = reference.is_same_as(winner)
    yield _nothing_found(verdict) if is_itself else _headline(verdict)
    yield from [outlook] if outlook else []
    if plain := next((control for control in verdict.comparisons if control.name == verdict.plain_routing), None):
        yield _routing(plain, plain is reference, metric)
    elif winner.number is not None and not is_itself:
        yield "The winner is itself plainly routed, so no part of any difference is a routing's doing."
    for control in others:
        if control is not plain and control.role != "runner_up":
            made = {
                "size_matched": f"at {control.parameters:,} parameters",
                "equal_time": f"trained for {_epochs(control)}",
            }.get(control.role, control.routing)
            yield (
                f"{_subject(verdict)} {RELATIONS[control.verdict]} {control.name}{f' ({made})' if made else ''}, "
                f"which {_scores(control, metric)}."
            )
    if winner.parameters is None:  # its scores came from elsewhere
        return
    light, heavy = sorted((winner, reference), key=lambda model: fmean(model.output_dropout))
    if not math.isclose(fmean(light.output_dropout), fmean(heavy.output_dropout)):
        rates = [", ".join(map(value_text, model.output_dropout)) for model in (heavy, light)]
        yield (
            f"Output dropout is unequal: {rates[0]} for {heavy.name} against {rates[1]} for {light.name}. "
            f"In a brief training that favours {light.name}."
        )


def _subject(verdict: Verdict) -> str:
    return verdict.winner.name if verdict.winner.number is None else "The winner"


def _headline(verdict: Verdict) -> str:
    winner, reference, metric = verdict.winner, verdict.comparisons[0], verdict.metric
    ending = f", which rules out {_lead_ruled_out(reference, metric.sign)}" * (
        reference.verdict == "no_clear_difference"
    )
    if reference.verdict != "worse" and verdict.ahead:
        ending += f"; but it is worse than {in_series(control.name for control in verdict.ahead)}"
    subject = f"{_scale(winner, reference)}, {winner.name} ({winner.routing})" if winner.parameters else winner.name
    return (
        f"{subject} {RELATIONS[reference.verdict]} "
        f"{reference.name}: test {metric.title} {winner.score:.3f} against {reference.score:.3f} over "
        f"{len(winner.seeds)} seeds{_failed(winner, reference)}, a difference of {_with_interval(reference)}{ending}."
    )


def _nothing_found(verdict: Verdict) -> str:
    winner, reference, metric = verdict.winner, verdict.comparisons[0], verdict.metric
    opening = f"The search found nothing better than {reference.name} on validation"
    second = next((control for control in verdict.comparisons if control.role == "runner_up"), None)
    if second is None:
        return (
            f"{opening}: at {winner.parameters:,} parameters and after {_epochs(winner)} it is itself the winner "
            f"(trial {winner.number}), with a test {metric.title} of {winner.score:.3f}{_failed(winner)}."
        )
    ruled_out = f", which rules out that the latter has {_lead_ruled_out(second, -metric.sign)}"
    return (
        f"{opening}; {_scale(winner, second).replace('At', 'at', 1)}, it {RELATIONS[second.verdict]} the best other "
        f"model, {second.name} ({second.routing}): test {metric.title} {winner.score:.3f} against {second.score:.3f} "
        f"over {len(winner.seeds)} seeds{_failed(winner, second)}, a difference of {_with_interval(second)}"
        f"{ruled_out * (second.verdict == 'no_clear_difference')}."
    )


def _scale(winner: ModelResult, control: ModelResult) -> str:
    assert winner.parameters and control.parameters
    size = f"{winner.parameters:,} parameters against {control.parameters:,}"
    if math.isclose(winner.parameters, control.parameters, rel_tol=_SAME_SIZE):
        size = f"about {float(f'{winner.parameters:.2g}'):,.0f} parameters each"
    epochs = _epochs(winner) + (f" against {_epochs(control)}" if _epochs(control) != _epochs(winner) else "")
    tuning = "no tuning" if not control.tuning else f"{winner.tuning} trainings of tuning against {control.tuning}"
    if winner.tuning == control.tuning > 0:
        tuning = "equal tuning"
    return f"At {size}, after {epochs} and with {tuning}"


def _lead_ruled_out(comparison: Comparison, sign: int) -> str:
    """`sign` is that of a difference which is a lead."""
    most = max(sign * end for end in comparison.interval)
    return f"a lead of more than {math.ceil(1000 * most) / 1000:.3f}" if most > 0 else "any lead"


def _routing(plain: Comparison, is_reference: bool, metric: Metric) -> str:
    finding = {
        "better": "Its routing helps",
        "worse": "Its routing does harm",
        "no_clear_difference": "Its routing makes no clear difference",
    }[plain.verdict]
    if is_reference:
        return f"{finding}, since {plain.name} is the same architecture under plain routing."
    return f"{finding}: the same architecture under plain routing ({plain.routing}) {_scores(plain, metric)}."


def _scores(control: Comparison, metric: Metric) -> str:
    """A control that is ahead is said to be, even where the test cannot tell it from luck."""
    margin = round(-metric.sign * control.difference, 3)
    ahead = f" and so is ahead by {margin:.3f}" if margin > 0 else ""
    return f"scores {control.score:.3f}{ahead}, a difference of {_with_interval(control)}"


def _trend(trend: Trend, verdict: Verdict) -> str:
    bottom, top = verdict.ladder[0], verdict.ladder[-1]
    first, last = (next(c.difference for c in rung.comparisons if c.name == trend.name) for rung in (bottom, top))
    opening = f"The lead over {trend.name} {trend.lead} with scale"
    if trend.lead == "open":
        opening = f"It is open whether the lead over {trend.name} grows, holds or fades"
    return (
        f"{opening}: the difference goes from {first:+z.3f}, at {bottom.winner.parameters:,} parameters and "
        f"{_epochs(bottom.winner)}, to {last:+z.3f}, a change of {_with_interval(trend)}."
    )


def _ablation(plan: Plan, verdict: Verdict) -> Iterator[str]:
    winner, metric = verdict.winner, verdict.metric
    yield (
        f"At {winner.parameters:,} parameters and after {_epochs(winner)}, {winner.name} ({winner.routing}) has a "
        f"test {metric.title} of {winner.score:.3f}. Each of its choices was put back to {plan.against}'s in turn."
    )
    merits = {
        "better": "earns its place",
        "worse": "does harm",
        "no_clear_difference": "does not clearly earn its place",
    }
    for variant in verdict.comparisons:
        keys = [key for key in variant.settings if not is_recipe(key)]
        yield (
            f"Its {_settings(winner, keys[:1])} {merits[variant.verdict]}: with {_settings(variant, keys)}, at "
            f"{variant.parameters:,} parameters, the model {_scores(variant, metric)}."
        )
    yield "Choices that stand in for each other may each seem idle here, although one of them is needed."


def _recipes(models: list[ModelResult]) -> Iterator[str]:
    tuned = {model.candidate: model for model in reversed(models) if model.tuning and model.role != "equal_time"}
    by_recipe: dict[str, list[str]] = {}
    for model in reversed(tuned.values()):
        by_recipe.setdefault(_settings(model, filter(is_recipe, model.settings)), []).append(model.name)
    if tuned:
        chosen = "; ".join(f"{recipe} for {in_series(names)}" for recipe, names in by_recipe.items())
        yield f"Tuning, in {with_noun(max(model.tuning for model in models), 'training')} each, chose {chosen}."
    if edges := [f"{_settings(model, model.at_the_edge)} for {model.name}" for model in models if model.at_the_edge]:
        yield f"A better value may lie beyond the edge of its range: {'; '.join(edges)}."


def _failed(*models: ModelResult) -> str:
    counts = [f"{model.failed} failed for {model.name}" for model in models if model.failed]
    return f" (of which {in_series(counts)})" if counts else ""


def failures(verdict: Verdict) -> Iterator[str]:
    rungs = [[rung.winner, *rung.comparisons] for rung in verdict.ladder] or [[verdict.winner, *verdict.comparisons]]
    for number, models in enumerate(rungs, start=1):
        for model in models:
            if model.failed:
                place = f" on rung {number}" if verdict.ladder else ""
                yield (
                    f"{model.failed} of the {model.trainings} trainings of {model.name}{place} failed, "
                    f"and a failure {model.fate_of_a_failure}."
                )


def _settings(model: ModelResult, keys: Iterable[str]) -> str:
    return in_series(f"`{key.partition('.')[2]}: {value_text(model.settings[key])}`" for key in keys)


def _with_interval(estimate: EstimatedDifference) -> str:
    low, high = estimate.interval
    return f"{estimate.difference:+z.3f} ({estimate.confidence_text} interval {low:+z.3f} to {high:+z.3f})"


def _epochs(model: ModelResult) -> str:
    assert model.epochs is not None
    return with_noun(model.epochs, "epoch") + (f" of {model.steps_per_epoch:,} steps" if model.steps_per_epoch else "")
