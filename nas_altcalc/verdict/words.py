"""A verdict in words: a few short lines that every view opens with, and notes on the further findings."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from nas_altcalc.display import decimals_for, number_text, value_text
from nas_altcalc.messages import join_with_and, pluralise
from nas_altcalc.space.recipes import DECAY, TUNABLE, is_recipe
from nas_altcalc.verdict.statistics import MAX_SEEDS, MORE_COMPUTE, POWER

if TYPE_CHECKING:
    from nas_altcalc.verdict.result import Comparison, ModelResult, Trend, Verdict

_SAME_SIZE = 1.06  # as near as whole hidden sizes bring two small models
_UNSET = {"training.steps_per_epoch": "a whole pass in each epoch", "training.validation_images": "all of validation"}


def reason(verdict: Verdict) -> str:
    """Return the sentence that says why the recommended model is recommended."""
    winner, favoured = verdict.winner, verdict.favoured
    if verdict.command == "ablate":
        return reason(verdict.follows) if verdict.follows else f"It is yet to be tested against {verdict.against}."
    outcomes = {rival.name: rival.verdict for rival in verdict.improvements or verdict.comparisons}
    where = f" over the {len(verdict.data_sets)} data sets" if verdict.data_sets else ""
    if "seeds" not in verdict.covers:
        where += " in these runs"
    if favoured.role == "winner":
        return f"It beat {join_with_and(control.name for control in verdict.controls if control.is_primary)}{where}."
    if favoured.is_same_as(winner):
        return "The search found nothing better."
    if outcomes.get(favoured.name) == "worse":
        return f"It beat {winner.name}{where}."
    won = [part.data or "" for part in verdict.data_sets if any(rival.name == favoured.name for rival in part.ahead)]
    if won:
        return f"It beat {winner.name} on {join_with_and(won)}."
    return _sentence(f"{winner.name} did not clearly beat it{where}")


def lines(verdict: Verdict) -> Iterator[str]:
    """Yield the decision, and then the scores, leads and conditions that it rests on."""
    yield f"Use {verdict.favoured.name}. {reason(verdict)}"
    if verdict.data_sets:
        yield from _over_data_sets(verdict)
        return
    shown = _decisive(verdict)
    models = [verdict.winner, *shown]
    if verdict.command == "ablate":
        yield _scores(verdict, [verdict.winner])
        yield from (_ablated_choice(verdict, variant) for variant in shown)
    else:
        yield _scores(verdict, sorted(models, key=lambda model: model is not verdict.favoured))
        yield from (_sentence(_lead(verdict, control, names_both=len(shown) > 1)) for control in shown)
    yield _conditions(models)
    yield from _caveats(verdict)
    recipe = _recipe_of(verdict.favoured)
    if recipe:
        yield _sentence(f"{verdict.favoured.name} was tested with {_settings(recipe)}")


def notes(verdict: Verdict) -> Iterator[str]:
    """Yield the further findings."""
    if verdict.data_sets:
        for part in verdict.data_sets:
            yield f"On {part.data}. {_conditions([part.winner, *_decisive(part)])}"
    else:
        if verdict.command == "ablate":
            yield "Choices that stand in for each other may each seem idle here, although one of them is needed."
        else:
            yield from _seeds_needed(verdict)
            yield from _further_controls(verdict)
        yield from _inequalities(verdict)
        yield from (_trend(verdict, trend) for trend in verdict.trends)
        tuned = [control for control in verdict.distinct_controls if control.role != "equal_time"]
        yield from _tuning([verdict.winner, *tuned])
    if verdict.command == "confirm" and not verdict.final:
        yield "This holds at the search's size and epochs. `confirm --ladder N` says whether it lasts."
    look = max(control.look or verdict.look for control in verdict.comparisons)
    if look > 1:
        yield f"This was look {look} at the test split, so its intervals are wider than those of the first."


def scale_text(verdict: Verdict) -> str:
    """Name the settings at which the models were tested."""
    if not verdict.final:
        return "the configs' settings" if verdict.command == "compare" else "the search's settings"
    phrases = []
    for section, settings in verdict.final.items():
        for name, value in settings.items():
            key = f"{section}.{name}"
            phrases.append(_UNSET.get(key, f"no {key_text(key)}") if value is None else _settings({key: value}))
    return f"the final settings ({join_with_and(phrases)})"


def score_name(metric: str) -> str:
    """Put `test` before a metric's name, unless it already begins so."""
    return metric if metric.casefold().startswith("test") else f"test {metric}"


def key_text(key: str) -> str:
    """Turn a key such as `training.learning_rate` into the words `learning rate`."""
    return key.partition(".")[2].replace("_", " ").replace(".", " ")


def confidence_text(confidence: float) -> str:
    decimals = max(1 - math.floor(math.log10(100 * (1 - confidence))), 2)
    return f"{100 * confidence:.{decimals}f}".rstrip("0").rstrip(".") + "%"


def _decisive(verdict: Verdict) -> list[Comparison]:
    """Return the controls on which the decision rests."""

    def is_decisive(control: Comparison) -> bool:
        if control.is_copy and verdict.ahead:
            return control is verdict.favoured
        return control.is_primary or control.vetoes or control.role == "runner_up"

    return [control for control in verdict.distinct_controls if is_decisive(control)]


def _number(verdict: Verdict, value: float, signed: bool = False) -> str:
    return number_text(value, decimals_for(model.score for model in (verdict.winner, *verdict.comparisons)), signed)


def _interval(verdict: Verdict, estimate: Comparison | Trend, sign: int) -> str:
    low, high = (_number(verdict, end, signed=True) for end in sorted(sign * end for end in estimate.interval))
    return f"{estimate.confidence_text} interval {low} to {high}"


def _scores(verdict: Verdict, models: Sequence[ModelResult]) -> str:
    metric = verdict.metric
    separator = "; " if any("," in model.name for model in models) else ", "
    scores = separator.join(f"{model.name} {_number(verdict, model.score)}" for model in models)
    direction = "higher" if metric.higher_is_better else "lower"
    return _sentence(f"{scores} ({score_name(metric.name)}, {direction} is better)")


def _lead(verdict: Verdict, control: Comparison, names_both: bool = True) -> str:
    """Say who leads. The amount is positive, whichever way the metric is better."""
    winner, sign = verdict.winner, verdict.metric.sign
    if control.difference == 0:
        return f"{winner.name} and {control.name} score the same ({_interval(verdict, control, sign)})"
    leader, other = (winner, control) if sign * control.difference > 0 else (control, winner)
    lead = f"{leader.name} leads {other.name}" if names_both else f"{leader.name} leads"
    doubt = ", which may be luck" if control.verdict == "no_clear_difference" else ""
    interval = _interval(verdict, control, 1 if control.difference > 0 else -1)
    return f"{lead} by {_number(verdict, abs(control.difference))}{doubt} ({interval})"


def _conditions(models: Sequence[ModelResult]) -> str:
    """Say what all models had in common (size, epochs, tuning, seeds), and then in what they differed."""
    sizes = [model.parameters for model in models if model.parameters]
    is_one_size = bool(sizes) and max(sizes) <= _SAME_SIZE * min(sizes)
    is_equally_tuned = len(models) > 1 and len({model.tuning for model in models}) == 1

    def facts(model: ModelResult) -> list[str]:
        seeds = pluralise(model.trainings, "seed") if model.trainings > 1 else "one run"
        if not model.parameters:
            return [seeds]
        size = round(float(f"{fmean(sizes):.2g}")) if is_one_size else model.parameters
        tuning = "equal tuning" if is_equally_tuned else f"{pluralise(model.tuning, 'training')} of tuning"
        return [f"{size:,} parameters", _epochs(model), tuning if model.tuning else "no tuning", seeds]

    common = [fact for fact in facts(models[0]) if all(fact in facts(model) for model in models)]
    everyone = {1: models[0].name, 2: "Both"}.get(len(models), "All")
    names_by_facts = {", ".join(common): [everyone]}
    for model in models:
        particular = ", ".join(fact for fact in facts(model) if fact not in common)
        names_by_facts.setdefault(particular, []).append(model.name)
    return " ".join(_sentence(f"{join_with_and(names)}: {text}") for text, names in names_by_facts.items() if text)


def _failures(verdict: Verdict) -> Iterator[str]:
    rungs = [[rung.winner, *rung.comparisons] for rung in verdict.ladder[:-1]] + [verdict.models]
    for number, models in enumerate(rungs, start=1):
        for model in models:
            if model.failed:
                rung = f" on rung {number}" if verdict.ladder else ""
                fate = "counts as the worst score" if len(model.scores) == model.trainings else "is left out"
                count = f"{model.failed} of the {model.trainings} trainings of {model.name}"
                yield f"{count}{rung} failed, and a failure {fate}."


def _caveats(verdict: Verdict) -> Iterator[str]:
    """Say what the intervals rest on, and what they leave out."""
    examples = verdict.metric.examples
    yield from _failures(verdict)
    for model in verdict.models:
        if model.copies and len(model.scores) == 1:
            yield f"The {model.copies + 1} seeds of {model.name} have identical scores, and count as one run."
        elif model.copies:
            yield f"{model.copies} of the seeds of {model.name} repeat the scores of another, and count once."
    for control in verdict.controls:
        if control.ahead_unless_failed and control.verdict != "worse":
            yield f"Where it did not fail, {control.name} is clearly ahead of {verdict.winner.name}."
        if control.is_primary and control.statistics and control.statistics.dominant_examples:
            count = control.statistics.dominant_examples
            yield (
                f"Most of the variance against {control.name} comes from {count} of the {verdict.test_images:,} "
                f"{examples}. Check the scores there, since the interval is then unreliable."
            )
    if "seeds" not in verdict.covers:
        yield (
            f"The luck of the {examples} is covered, but not that of the seeds: this compares these runs, and not "
            "the methods. That takes 3 seeds of each."
        )
    if "examples" not in verdict.covers:
        yield f"The luck of the seeds is covered, but not that of the {examples}: this holds for this test set alone."
    survives = {
        "size": verdict.survives_size_match,
        "tuning": verdict.survives_tuning,
        "compute": verdict.survives_equal_time,
    }
    causes = [cause for cause, survived in survives.items() if survived is False]
    if causes:
        yield f"The lead of {verdict.winner.name} is no longer clear at equal {' or '.join(causes)}."


def _over_data_sets(verdict: Verdict) -> Iterator[str]:
    for part in verdict.data_sets:
        scores = _scores(part, [part.winner, *_decisive(part)])
        yield " ".join([f"On {part.data}: {scores}", *_caveats(part)])
    for rival in verdict.improvements:
        low, high = rival.interval
        finding = {"better": "is ahead of", "worse": "is behind"}.get(rival.verdict, "does not clearly differ from")
        yield f"Over all, {verdict.winner.name} {finding} {rival.name} (p = {rival.p_value:.2g})."
        yield (
            f"One training of it beats one of {rival.name} with a probability of {rival.probability:.2f} "
            f"(95% interval over seeds {low:.2f} to {high:.2f})."
        )
    for group in verdict.groups:
        yield _sentence(f"{join_with_and(group)} share examples, and so count as one data set")


def _ablated_choice(verdict: Verdict, variant: Comparison) -> str:
    key = next(key for key in variant.settings if not is_recipe(key))
    choice = f"`{key.partition('.')[2]}: {value_text(verdict.winner.settings[key])}`"
    finding = {"better": "earns its place", "worse": "does harm"}.get(variant.verdict, "makes no clear difference")
    gain = _number(verdict, verdict.metric.sign * variant.difference, signed=True)
    return f"Its {choice} {finding}: it is worth {gain} ({_interval(verdict, variant, verdict.metric.sign)})."


def _seeds_needed(verdict: Verdict) -> Iterator[str]:
    """Say how many seeds would settle each difference that is not clear."""
    for control in _decisive(verdict):
        difference = control.statistics
        if control.verdict != "no_clear_difference" or not (difference and difference.mean):
            continue
        seeds = verdict.seeds_against(control)
        if seeds:
            yield f"If the difference from {control.name} is real, {seeds} seeds would show it {POWER:.0%} of the time."
        elif "seeds" in verdict.covers and any(difference.seed_variances) and not difference.against_failures:
            least = _number(verdict, difference.detectable(verdict.next_level(control), MAX_SEEDS))
            yield f"Seeds alone will not settle it against {control.name}: even {MAX_SEEDS:,} need a lead of {least}."


def _further_controls(verdict: Verdict) -> Iterator[str]:
    winner, decisive = verdict.winner, [control.name for control in _decisive(verdict)]
    if verdict.routing_verdict:
        finding = {"better": "helps", "worse": "does harm"}.get(verdict.routing_verdict, "makes no clear difference")
        yield f"The routing of {winner.name} {finding}, against the same architecture under plain routing."
    elif winner.number is not None and winner.tried is not None and not verdict.comparisons[0].is_same_as(winner):
        yield _sentence(f"{winner.name} is itself plainly routed, so no part of any difference is a routing's doing")
    for control in verdict.distinct_controls:
        is_moot = control.is_copy and verdict.ahead  # there is no lead for more size or compute to explain
        if control.name not in decisive and not is_moot:
            yield _sentence(_lead(verdict, control))


def _inequalities(verdict: Verdict) -> Iterator[str]:
    """Name what favours one side and has no control: compute, and output dropout."""
    winner = verdict.winner
    for rival in _decisive(verdict):
        if winner.operations and rival.operations and rival.operations >= MORE_COMPUTE * winner.operations:
            ratio = rival.operations / winner.operations
            yield _sentence(f"{rival.name} takes {ratio:.1f} times the compute of {winner.name}")
        light, heavy = sorted((winner, rival), key=lambda model: fmean(model.output_dropout or [0]))
        if light.output_dropout and not math.isclose(fmean(light.output_dropout), fmean(heavy.output_dropout or [0])):
            rates = [", ".join(map(value_text, model.output_dropout)) for model in (heavy, light)]
            yield (
                f"Output dropout is unequal: {rates[0]} for {heavy.name} against {rates[1]} for {light.name}. "
                f"In a brief training that favours {light.name}."
            )


def _trend(verdict: Verdict, trend: Trend) -> str:
    bottom, top, sign = verdict.ladder[0], verdict.ladder[-1], verdict.metric.sign
    leads = [
        next(control.difference for control in rung.comparisons if control.name == trend.name) for rung in (bottom, top)
    ]
    first, last, change = (_number(verdict, sign * lead, signed=True) for lead in (*leads, trend.difference))
    opening = f"The lead over {trend.name} {trend.lead} with scale"
    if trend.lead == "open":
        opening = f"It is open whether the lead over {trend.name} grows, holds or fades"
    return (
        f"{opening}: it goes from {first}, at {bottom.winner.parameters:,} parameters and {_epochs(bottom.winner)}, "
        f"to {last}, a change of {change} ({_interval(verdict, trend, sign)})."
    )


def _tuning(models: Sequence[ModelResult]) -> Iterator[str]:
    def values_by_model(keys_of: Callable[[ModelResult], list[str]]) -> str:
        names_by_values = defaultdict(list)
        for model in models:
            if keys_of(model):
                names_by_values[_settings({key: model.settings[key] for key in keys_of(model)})].append(model.name)
        return "; ".join(f"{values} for {join_with_and(names)}" for values, names in names_by_values.items())

    chosen = values_by_model(lambda model: model.varied)
    if chosen:
        yield f"Tuning, in {pluralise(max(model.tuning for model in models), 'training')} each, chose {chosen}."
    tunable = dict.fromkeys(key for model in models for key in model.tried or ())
    unvaried = [key_text(key) for key in tunable if not any(key in model.varied for model in models)]
    if unvaried:
        yield f"The budget of --tuning was too small to vary the {join_with_and(unvaried)}."
    edges = values_by_model(lambda model: model.at_the_edge)
    if edges:
        yield f"A better value may lie beyond the edge of its range: {edges}."


def _recipe_of(model: ModelResult) -> dict[str, object]:
    """Return the recipe that a model was tested with. A weight decay of 0 is left out, unless it was tuned."""
    recipe = {}
    for key in TUNABLE:
        section, name = key.split(".")
        settings = (model.config or {}).get(section, {})
        if name in settings and (settings[name] or key != DECAY):
            recipe[key] = settings[name]
    return recipe | {key: value for key, value in model.settings.items() if is_recipe(key)}


def _settings(settings: Mapping[str, object]) -> str:
    return join_with_and(f"{key_text(key)} {value_text(value)}" for key, value in settings.items())


def _epochs(model: ModelResult) -> str:
    steps = f" of {model.steps_per_epoch:,} steps" if model.steps_per_epoch else ""
    return pluralise(model.epochs or 0, "epoch") + steps


def _sentence(text: str) -> str:
    """Add the full stop. The first letter is capitalised only if it is ours: a user's name keeps its spelling."""
    if text.startswith(("trial ", "the demo ")):
        text = f"T{text[1:]}"
    return f"{text}."
