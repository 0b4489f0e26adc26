"""A run's trials in order of merit, and the pick. Every view goes by this, so that all show the same one."""

from collections.abc import Iterable
from functools import cached_property
from math import inf
from operator import attrgetter
from weakref import WeakKeyDictionary

from nas_altcalc.runs import Run, Trial
from nas_altcalc.runs.candidates import params_of
from nas_altcalc.runs.earlier_results import EarlierResults
from nas_altcalc.runs.trials import ranked
from nas_altcalc.searching.pooled.assessment import Assessment, RunModel
from nas_altcalc.searching.pooled.encoding import ModelInput
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.observations import ObservedTraining
from nas_altcalc.space import Space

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
