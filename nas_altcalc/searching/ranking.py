"""What a search has found before any verdict: its trials in order of merit, its pick, and the Pareto front.

Every view goes by this, so that all show the same pick in the same words.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nas_altcalc.display import decimals_for, number_text, usual_decimals, value_text
from nas_altcalc.runs import Run, Trial
from nas_altcalc.runs.candidates import params_of, point_of, recipe_in
from nas_altcalc.runs.earlier_results import EarlierResults
from nas_altcalc.runs.trials import ranked
from nas_altcalc.searching.pooled.assessment import Assessment, RunModel
from nas_altcalc.searching.pooled.encoding import ModelInput
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.observations import ObservedTraining
from nas_altcalc.space import Space
from nas_altcalc.space.recipes import at_the_edge, is_recipe

FURTHER_TRAININGS = 20
_COSTS = {"parameters": "parameters", "decoding_time": "decoding time (ms)"}
UNKNOWN = Estimate(None, None, None, 0.0)
_models: WeakKeyDictionary[Run, RunModel] = WeakKeyDictionary()  # kept for their caches


class Ranking:
    """The ranking of `trials`, or else of all the run's trials. Each part is computed on first use."""

    def __init__(self, run: Run, trials: Iterable[Trial] | None = None) -> None:
        self.run = run
        self._by_number = sorted(run.trials() if trials is None else trials, key=attrgetter("number"))
        self.by_estimate = run.record["pick"] == "estimate"

    @cached_property
    def assessment(self) -> Assessment:
        if self.run not in _models:
            _models[self.run] = RunModel(self.run.candidates, self.run.metric, sources_of(self.run))
        return Assessment(_models[self.run], self._by_number)

    @cached_property
    def trials(self) -> list[Trial]:
        """Complete trials first, and the best first among those in one state."""
        return ranked(self._by_number, self.assessment.ranking if self.by_estimate else None)

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "COMPLETE"]

    @cached_property
    def models(self) -> list[Trial]:
        """Each model once, as its trial with the best recipe."""
        models: dict[str, Trial] = {}
        for trial in self.trials:
            models.setdefault(trial.model, trial)
        return list(models.values())

    @property
    def best_models(self) -> list[Trial]:
        """The models that may win. A stopped trial cannot, nor can a baseline outside the space."""
        return [trial for trial in self.models if trial.state == "COMPLETE" and trial.in_space]

    @cached_property
    def baselines(self) -> dict[str, str]:
        """The baselines' names, by model."""
        return {trial.model: trial.baseline for trial in reversed(self._by_number) if trial.baseline}

    def name(self, trial: Trial) -> str:
        """Return the name that every table, figure and sentence uses for the trial."""
        return trial.baseline or self.baselines.get(trial.model) or f"trial {trial.number}"

    @property
    def pick(self) -> Trial | None:
        return next(iter(self.best_models), None)

    def estimate(self, trial: Trial) -> Estimate:
        *figures, chance = self.assessment.estimates.get(trial.number, UNKNOWN)
        low, high = self._bounds
        clipped = [None if figure is None else min(max(figure, low), high) for figure in figures]
        return Estimate._make([*clipped, chance])

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """The range of the score. A user's metric is taken to stay above 0 if it always has."""
        histories = (history for trial in self._by_number for history in trial.histories.values())
        scores = [epoch.score for history in histories for epoch in history]
        is_rate = self.run.metric.key.endswith("error_rate")
        low = -inf if any(score < 0 for score in scores) else 0.0
        return low, 1.0 if is_rate and max(scores, default=0) <= 1 else inf


def sources_of(run: Run) -> list[Source]:
    """Return the earlier results that `search.start_from` names."""
    return [as_source(run.earlier_results[name], run.space) for name in run.space.search.start_from]


def as_source(results: EarlierResults, space: Space) -> Source:
    trainings = []
    for number, result in enumerate(results.candidates):
        candidate = ModelInput(number, params_of(space.values_in(result.settings)))
        trainings += [ObservedTraining(candidate, curve.scores, result.epochs, curve.losses) for curve in result.curves]
    return Source(trainings, results.sign)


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
