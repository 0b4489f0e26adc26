"""A verdict in words: a few short lines that every view opens with, and notes on the further findings."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING

from nas_altcalc.display import decimals_for, number_text, value_text
from nas_altcalc.messages import in_series, with_noun
from nas_altcalc.space.recipes import DECAY, TUNABLE, is_recipe
from nas_altcalc.verdict.statistics import MAX_SEEDS, MORE_COMPUTE, POWER

if TYPE_CHECKING:
    from nas_altcalc.verdict.result import Comparison, ModelResult, Trend, Verdict

_SAME_SIZE = 1.06  # as near as whole hidden sizes bring two small models
_UNSET = {"training.steps_per_epoch": "a whole pass in each epoch", "training.validation_images": "all of validation"}
_STAND_INS = "Choices that stand in for each other may each seem idle here, although one of them is needed."


def reason(verdict: Verdict) -> str:
    """Why the recommended model is."""
    winner, favoured = verdict.winner, verdict.favoured
    if verdict.command == "ablate":
        return reason(verdict.follows) if verdict.follows else f"It is yet to be tested against {verdict.against}."
    outcomes = {rival.name: rival.verdict for rival in verdict.improvements or verdict.comparisons}
    where = f" over the {len(verdict.data_sets)} data sets" if verdict.data_sets else ""
    where += "" if "seeds" in verdict.covers else " in these runs"
    if favoured.role == "winner":
        return f"It beat {in_series(control.name for control in verdict.controls if control.is_primary)}{where}."
    if favoured.is_same_as(winner):
        return "The search found nothing better."
    if outcomes.get(favoured.name) == "worse":
        return f"It beat {winner.name}{where}."
    if won := [own.data or "" for own in verdict.data_sets if favoured.name in (one.name for one in own.ahead)]:
        return f"It beat {winner.name} on {in_series(won)}."
    return _sentence(f"{winner.name} did not clearly beat it{where}")


def lines(verdict: Verdict) -> Iterator[str]:
    yield f"Use {verdict.favoured.name}. {reason(verdict)}"
    if verdict.data_sets:
        yield from _over_data_sets(verdict)
        return
    shown = _decisive(verdict)
    models = [verdict.winner, *shown]
    if verdict.command == "ablate":
        yield _scores(verdict, [verdict.winner])
        yield from (_choice(verdict, variant) for variant in shown)
    else:
        yield _scores(verdict, sorted(models, key=lambda model: model is not verdict.favoured))
        yield from (_sentence(_lead(verdict, control, names_both=len(shown) > 1)) for control in shown)
    yield _conditions(models)
    yield from _caveats(verdict)
    if recipe := _recipe_of(verdict.favoured):
        yield _sentence(f"{verdict.favoured.name} was tested with {_settings(recipe)}")


def notes(verdict: Verdict) -> Iterator[str]:
    if verdict.data_sets:
        yield from (f"On {own.data}. {_conditions([own.winner, *_decisive(own)])}" for own in verdict.data_sets)
    else:
        yield from [_STAND_INS] if verdict.command == "ablate" else chain(_outlook(verdict), _further_controls(verdict))
        yield from _inequalities(verdict)
        yield from (_trend(verdict, trend) for trend in verdict.trends)
        others = [control for control in verdict.controls if not control.is_same_as(verdict.winner)]
        yield from _tuning([model for model in (verdict.winner, *others) if model.role != "equal_time"])
    if verdict.command == "confirm" and not verdict.final:
        yield "This holds at the search's size and epochs. `confirm --ladder N` says whether it lasts."
    if (look := max(control.look or verdict.look for control in verdict.comparisons)) > 1:
        yield f"This was look {look} at the test split, so its intervals are wider than those of the first."


def scale_text(verdict: Verdict) -> str:
    if verdict.final:
        settings = {f"{section}.{key}": value for section, own in verdict.final.items() for key, value in own.items()}
        phrases = (
            _UNSET.get(key, f"no {key_text(key)}") if value is None else _settings({key: value})
            for key, value in settings.items()
        )
        return f"the final settings ({in_series(phrases)})"
    return "the configs' settings" if verdict.command == "compare" else "the search's settings"


def score_name(metric: str) -> str:
    """`test CIDEr`, but not `test test_accuracy`."""
    return metric if metric.casefold().startswith("test") else f"test {metric}"


def key_text(key: str) -> str:
    """`training.learning_rate` is `learning rate`."""
    return key.partition(".")[2].replace("_", " ").replace(".", " ")


def confidence_text(confidence: float) -> str:
    decimals = max(1 - math.floor(math.log10(100 * (1 - confidence))), 2)
    return f"{100 * confidence:.{decimals}f}".rstrip("0").rstrip(".") + "%"


def _decisive(verdict: Verdict) -> list[Comparison]:
    """The controls on which the decision rests."""

    def is_decisive(control: Comparison) -> bool:
        if control.is_copy and verdict.ahead:
            return control is verdict.favoured
        return control.is_primary or control.vetoes or control.role == "runner_up"

    return [control for control in verdict.controls if is_decisive(control) and not control.is_same_as(verdict.winner)]


def _number(verdict: Verdict, value: float, signed: bool = False) -> str:
    return number_text(value, decimals_for(model.score for model in (verdict.winner, *verdict.comparisons)), signed)


def _interval(verdict: Verdict, estimate: Comparison | Trend, sign: int) -> str:
    low, high = (_number(verdict, end, signed=True) for end in sorted(sign * end for end in estimate.interval))
    return f"{estimate.confidence_text} interval {low} to {high}"


def _scores(verdict: Verdict, models: Sequence[ModelResult]) -> str:
    metric = verdict.metric
    separator = "; " if any("," in model.name for model in models) else ", "
    scores = separator.join(f"{model.name} {_number(verdict, model.score)}" for model in models)
    return _sentence(
        f"{scores} ({score_name(metric.name)}, {'higher' if metric.higher_is_better else 'lower'} is better)"
    )


def _lead(verdict: Verdict, control: Comparison, names_both: bool = True) -> str:
    """The amount and its interval are those of the leader's lead, whichever way the metric is better."""
    winner, sign = verdict.winner, verdict.metric.sign
    if control.difference == 0:
        return f"{winner.name} and {control.name} score the same ({_interval(verdict, control, sign)})"
    leader, other = (winner, control) if sign * control.difference > 0 else (control, winner)
    lead = f"{leader.name} leads {other.name}" if names_both else f"{leader.name} leads"
    doubt = ", which may be luck" if control.verdict == "no_clear_difference" else ""
    interval = _interval(verdict, control, 1 if control.difference > 0 else -1)
    return f"{lead} by {_number(verdict, abs(control.difference))}{doubt} ({interval})"


def _conditions(models: Sequence[ModelResult]) -> str:
    """What all models had in common, and then what each had for itself."""
    sizes = [model.parameters for model in models if model.parameters]
    is_one_size = bool(sizes) and max(sizes) <= _SAME_SIZE * min(sizes)
    is_equally_tuned = len(models) > 1 and len({model.tuning for model in models}) == 1

    def facts(model: ModelResult) -> list[str]:
        seeds = with_noun(model.trainings, "seed") if model.trainings > 1 else "one run"
        if not model.parameters:
            return [seeds]
        size = round(float(f"{fmean(sizes):.2g}")) if is_one_size else model.parameters
        tuning = "equal tuning" if is_equally_tuned else f"{with_noun(model.tuning, 'training')} of tuning"
        return [f"{size:,} parameters", _epochs(model), tuning if model.tuning else "no tuning", seeds]

    common = [fact for fact in facts(models[0]) if all(fact in facts(model) for model in models)]
    names = defaultdict(list, {", ".join(common): [{1: models[0].name, 2: "Both"}.get(len(models), "All")]})
    for model in models:
        names[", ".join(fact for fact in facts(model) if fact not in common)].append(model.name)
    return " ".join(_sentence(f"{in_series(group)}: {own}") for own, group in names.items() if own)


def failures(verdict: Verdict) -> Iterator[str]:
    rungs = [[rung.winner, *rung.comparisons] for rung in verdict.ladder[:-1]] + [[verdict.winner, *verdict.controls]]
    for number, models in enumerate(rungs, start=1):
        for model in models:
            if model.failed:
                rung = f" on rung {number}" if verdict.ladder else ""
                fate = "counts as the worst score" if len(model.scores) == model.trainings else "is left out"
                count = f"{model.failed} of the {model.trainings} trainings of {model.name}"
                yield f"{count}{rung} failed, and a failure {fate}."


def _caveats(verdict: Verdict) -> Iterator[str]:
    """What the intervals rest on, or leave out."""
    examples = verdict.metric.examples
    yield from failures(verdict)
    for model in (verdict.winner, *verdict.controls):
        if model.copies and len(model.scores) == 1:
            yield f"The {model.copies + 1} seeds of {model.name} have identical scores, and count as one run."
        elif model.copies:
            yield f"{model.copies} of the seeds of {model.name} repeat the scores of another, and count once."
    for control in verdict.controls:
        if control.ahead_unless_failed and control.verdict != "worse":
            yield f"Where it did not fail, {control.name} is clearly ahead of {verdict.winner.name}."
        if control.is_primary and control.statistics and (count := control.statistics.dominant_examples):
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
    survives = {"size": verdict.survives_size_match, "tuning": verdict.survives_tuning}
    survives["compute"] = verdict.survives_equal_time
    if causes := [cause for cause, survived in survives.items() if survived is False]:
        yield f"The lead of {verdict.winner.name} is no longer clear at equal {' or '.join(causes)}."


def _over_data_sets(verdict: Verdict) -> Iterator[str]:
    for own in verdict.data_sets:
        yield " ".join([f"On {own.data}: {_scores(own, [own.winner, *_decisive(own)])}", *_caveats(own)])
    for rival in verdict.improvements:
        low, high = rival.interval
        finding = {"better": "is ahead of", "worse": "is behind"}.get(rival.verdict, "does not clearly differ from")
        yield f"Over all, {verdict.winner.name} {finding} {rival.name} (p = {rival.p_value:.2g})."
        yield (
            f"One training of it beats one of {rival.name} with a probability of {rival.probability:.2f} "
            f"(95% interval over seeds {low:.2f} to {high:.2f})."
        )
    for group in verdict.groups:
        yield _sentence(f"{in_series(group)} share examples, and so count as one data set")


def _choice(verdict: Verdict, variant: Comparison) -> str:
    key = next(key for key in variant.settings if not is_recipe(key))
    choice = f"`{key.partition('.')[2]}: {value_text(verdict.winner.settings[key])}`"
    merit = {"better": "earns its place", "worse": "does harm"}.get(variant.verdict, "makes no clear difference")
    gain = _number(verdict, verdict.metric.sign * variant.difference, signed=True)
    return f"Its {choice} {merit}: it is worth {gain} ({_interval(verdict, variant, verdict.metric.sign)})."


def _outlook(verdict: Verdict) -> Iterator[str]:
    """What would settle each open case."""
    for control in _decisive(verdict):
        difference = control.statistics
        if control.verdict != "no_clear_difference" or not (difference and difference.mean):
            continue
        if seeds := verdict.seeds_against(control):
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
    for control in verdict.controls:
        is_moot = control.is_copy and verdict.ahead  # there is no lead for more size or compute to explain
        if control.name not in decisive and not control.is_same_as(winner) and not is_moot:
            yield _sentence(_lead(verdict, control))


def _inequalities(verdict: Verdict) -> Iterator[str]:
    """What favours one side, and has no control."""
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
    leads = (next(one.difference for one in rung.comparisons if one.name == trend.name) for rung in (bottom, top))
    first, last, change = (_number(verdict, sign * lead, signed=True) for lead in (*leads, trend.difference))
    opening = f"The lead over {trend.name} {trend.lead} with scale"
    if trend.lead == "open":
        opening = f"It is open whether the lead over {trend.name} grows, holds or fades"
    return (
        f"{opening}: it goes from {first}, at {bottom.winner.parameters:,} parameters and {_epochs(bottom.winner)}, "
        f"to {last}, a change of {change} ({_interval(verdict, trend, sign)})."
    )


def _tuning(models: Sequence[ModelResult]) -> Iterator[str]:
    def by_model(keys_of: Callable[[ModelResult], list[str]]) -> str:
        names = defaultdict(list)
        for model in filter(keys_of, models):
            names[_settings({key: model.settings[key] for key in keys_of(model)})].append(model.name)
        return "; ".join(f"{values} for {in_series(own)}" for values, own in names.items())

    if chosen := by_model(lambda model: model.varied):
        yield f"Tuning, in {with_noun(max(model.tuning for model in models), 'training')} each, chose {chosen}."
    offered = dict.fromkeys(key for model in models for key in model.tried or ())
    if idle := [key_text(key) for key in offered if not any(key in model.varied for model in models)]:
        yield f"The budget of --tuning was too small to vary the {in_series(idle)}."
    if edges := by_model(lambda model: model.at_the_edge):
        yield f"A better value may lie beyond the edge of its range: {edges}."


def _recipe_of(model: ModelResult) -> dict[str, object]:
    config = model.config or {}
    keys: Iterable[list[str]] = (key.split(".") for key in TUNABLE)
    usual = {f"{section}.{name}": config[section][name] for section, name in keys if name in config.get(section, {})}
    if not usual.get(DECAY):  # which is worth a word only where there is one, or where it was tuned
        usual.pop(DECAY, None)
    return usual | {key: value for key, value in model.settings.items() if is_recipe(key)}


def _settings(settings: Mapping[str, object]) -> str:
    return in_series(f"{key_text(key)} {value_text(value)}" for key, value in settings.items())


def _epochs(model: ModelResult) -> str:
    steps = f" of {model.steps_per_epoch:,} steps" if model.steps_per_epoch else ""
    return with_noun(model.epochs or 0, "epoch") + steps


def _sentence(text: str) -> str:
    """A name that the user gave keeps its spelling."""
    return (f"T{text[1:]}" if text.startswith(("trial ", "the demo ")) else text) + "."
