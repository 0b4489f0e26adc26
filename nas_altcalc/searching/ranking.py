"""A run's trials in order of merit, and the pick. Every view goes by this, so that all show the same one."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

from nas_altcalc.runs import Run, SpaceCandidates, Trial
from nas_altcalc.runs.distributions import params_of
from nas_altcalc.runs.trials import ranked
from nas_altcalc.searching.pooled.assessment import Assessment, RunModel
from nas_altcalc.searching.pooled.encoding import CandidateParams
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.observations import ObservedTraining

UNKNOWN = Estimate(None, None, None, 0.0)
_models: WeakKeyDictionary[Run, RunModel] = WeakKeyDictionary()  # a model remembers what it has worked out


class Ranking:
    """Each part is worked out when first asked for."""

    def __init__(self, model: RunModel, trials: Iterable[Trial], by_estimate: bool) -> None:
        """Without `by_estimate` the best trial is the one that scored best, as in a run begun in format 1."""
        self.by_estimate, self._model, self._unordered = by_estimate, model, list(trials)

    @classmethod
    def of(cls, run: Run, trials: Iterable[Trial] | None = None) -> Self:
        """Of `trials`, or else of all."""
        if run not in _models:
            _models[run] = RunModel(SpaceCandidates(run.space), run.metric, sources_of(run))
        in_order = sorted(run.trials() if trials is None else trials, key=lambda trial: trial.number)
        return cls(_models[run], in_order, by_estimate=run.record.get("pick") == "estimate")

    @cached_property
    def assessment(self) -> Assessment:
        return self._model.assess(self._unordered)

    @cached_property
    def trials(self) -> list[Trial]:
        """Complete trials first, and the best first among those in one state."""
        return ranked(self._unordered, self.assessment.ranking if self.by_estimate else None)

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "COMPLETE"]

    @property
    def best_models(self) -> list[Trial]:
        """The best trial of each model. Stopped trials cannot win, nor can a baseline outside the space."""
        models: dict[str, Trial] = {}
        for trial in self.complete:
            if trial.in_space:
                models.setdefault(trial.model, trial)
        return list(models.values())

    @property
    def pick(self) -> Trial | None:
        return next(iter(self.best_models), None)

    def estimate(self, trial: Trial) -> Estimate:
        return self.assessment.estimates.get(trial.number, UNKNOWN)


def sources_of(run: Run) -> list[Source]:
    """The earlier results that `search.start_from` names."""
    sources = []
    for results in (run.earlier_results[name] for name in run.space.search.start_from):
        trainings = []
        for number, tried in enumerate(results.candidates):
            candidate = CandidateParams(number, params_of(run.space.values_in(tried.settings)))
            for curve in tried.curves:
                trainings.append(ObservedTraining(candidate, curve.scores, tried.epochs, curve.losses))
        sources.append(Source(trainings, results.sign))
    return sources
