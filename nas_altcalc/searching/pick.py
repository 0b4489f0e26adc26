"""What a search has found before any verdict: its pick in words, what more searching may gain, and the Pareto front."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nas_altcalc.display import decimals_for, number_text, usual_decimals, value_text
from nas_altcalc.runs import Run, Trial
from nas_altcalc.runs.candidates import point_of, recipe_in
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space.recipes import at_the_edge, is_recipe

FURTHER_TRAININGS = 20
_COSTS = {"parameters": "parameters", "decoding_time": "decoding time (ms)"}


def pick_lines(ranking: Ranking, pick: Trial) -> Iterator[str]:
    """Yield the sentences that describe the pick. The first one names it."""
    run, metric, name = ranking.run, pick.metric, ranking.name(pick)
    subject = name.capitalize() if name == f"trial {pick.number}" else name
    if pick.model in ranking.baselines:  # whose name stands for several trials
        subject = f"Trial {pick.number} ({name})"
    if {trial.score for trial in ranking.complete} == {0 if metric.higher_is_better else 1}:
        yield f"{subject} is the pick by chance: every trial has a validation {metric.name} of {pick.score:g}."
        yield "No model has learned to write a right output yet. Train for more epochs or steps, or check the data."
        return
    merit = "estimate" if ranking.by_estimate else "score"
    yield f"{subject} is the pick: it has the best {merit} in the space. It is not confirmed."
    estimate = ranking.estimate(pick)
    yield (
        f"Its validation {metric.title} is estimated at {estimate_text(estimate)}, "
        f"and it is the best of those tried with a chance of {chance_text(estimate.chance_best)}."
    )
    baselines = [trial for trial in ranking.models if trial.model in ranking.baselines and trial.state == "COMPLETE"]
    yield from (_against_a_baseline(ranking, pick, trial) for trial in baselines if trial.model != pick.model)
    settings = settings_text(pick.params)
    yield f"Its routing is `{pick.routing}`" + (f", with {settings}." if settings else ".")
    at_edge = at_the_edge(point_of(run.space, recipe_in(pick.params)), run.space.choices)
    if at_edge:
        values = settings_text({key: pick.params[key] for key in at_edge})
        yield f"Its recipe lies at the edge of a range ({values}). A wider range may hold a better one."


def _against_a_baseline(ranking: Ranking, pick: Trial, baseline: Trial) -> str:
    estimate, other = (ranking.estimate(trial).estimate or 0 for trial in (pick, baseline))
    lead = pick.metric.sign * (estimate - other)
    name = ranking.name(baseline) + ("" if baseline.in_space else ", which lies outside the space,")
    if lead == 0:
        return f"The baseline {name} is level with it."
    gap = number_text(abs(lead), usual_decimals([estimate]))
    return f"The baseline {name} is {'behind' if lead > 0 else 'ahead of'} it by {gap}, which may be luck."


def outlook(ranking: Ranking) -> list[str]:
    """Return a sentence on what more searching is likely to gain, or none until two scores differ."""
    gain = ranking.assessment.gain(FURTHER_TRAININGS)
    if gain is None:
        return []
    likely, at_most = (f"{value:.{max(decimals_for([gain.at_most]), 4)}f}" for value in gain)
    return [
        f"{FURTHER_TRAININGS} more trainings are expected to improve the search's best {ranking.run.metric.name} "
        f"by {likely}, and searching without end by {at_most}."
    ]


def estimate_text(estimate: Estimate) -> str:
    if estimate.estimate is None:
        return "-"
    figures = [figure for figure in (estimate.estimate, estimate.low, estimate.high) if figure is not None]
    mean, *ends = (number_text(figure, usual_decimals(figures)) for figure in figures)
    return f"{mean} ({' to '.join(ends)})" if ends else mean


def chance_text(chance: float) -> str:
    """Format a probability. It comes from a few thousand draws, which can show neither certainty nor impossibility."""
    return "<1%" if chance < 0.005 else ">99%" if chance > 0.995 else f"{chance:.0%}"


def settings_text(params: dict[str, Any]) -> str:
    """Format the choices that the routing line does not show."""
    keys = [key for key in params if key.startswith("training.") or is_recipe(key) or key.endswith("_size")]
    return ", ".join(f"{key.partition('.')[2]}: {value_text(params[key])}" for key in keys)


def objective_names(run: Run) -> tuple[str, ...]:
    """Return the objectives' names, with the score's first."""
    return tuple(_COSTS.get(objective, run.metric.title) for objective in run.space.search.objectives)


def pareto_front(run: Run, trials: list[Trial]) -> list[Trial]:
    """Return the complete trials in the space that no other dominates, or none if there is one objective."""
    objectives = run.space.search.objectives
    complete = [trial for trial in trials if trial.state == "COMPLETE" and trial.in_space]
    if len(objectives) == 1 or not complete:
        return []
    signs = [-run.metric.sign] + [1] * (len(objectives) - 1)  # the score comes first
    costs = np.array([trial.values(objectives) for trial in complete]) * signs
    is_dominated = [((costs <= cost).all(1) & (costs < cost).any(1)).any() for cost in costs]
    return [trial for trial, dominated in zip(complete, is_dominated, strict=True) if not dominated]
