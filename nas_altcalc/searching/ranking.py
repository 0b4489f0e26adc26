"""A run's trials in order of merit, and the pick. Every view goes by this, so that all show the same one."""

from collections.abc import Iterable
from functools import cached_property
from math import inf
from operator import attrgetter
from weakref import WeakKeyDictionary

from nas_altcalc.runs import Run, SpaceCandidates, Trial
from nas_altcalc.runs.distributions import params_of
from nas_altcalc.runs.sources import EarlierResults
from nas_altcalc.runs.trials import ranked
from nas_altcalc.searching.pooled.assessment import Assessment, RunModel
from nas_altcalc.searching.pooled.encoding import CandidateParams
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.observations import ObservedTraining
from nas_altcalc.space import Space

UNKNOWN = Estimate(None, None, None, 0.0)
_models: WeakKeyDictionary[Run, RunModel] = WeakKeyDictionary()  # a model remembers what it has worked out


class Ranking:
    """Each part is worked out when first asked for."""

    def __init__(self, run: Run, trials: Iterable[Trial] | None = None) -> None:
        """Of `trials`, or else of all."""
        self.run, self._unordered = run, sorted(run.trials() if trials is None else trials, key=attrgetter("number"))
        self.by_estimate = run.record["pick"] == "estimate"

    @cached_property
    def assessment(self) -> Assessment:
        if self.run not in _models:
            _models[self.run] = RunModel(SpaceCandidates(self.run.space), self.run.metric, sources_of(self.run))
        return _models[self.run].assess(self._unordered)

    @cached_property
    def trials(self) -> list[Trial]:
        """Complete trials first, and the best first among those in one state."""
        return ranked(self._unordered, self.assessment.ranking if self.by_estimate else None)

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
        """Those that may win. Stopped trials cannot, nor can a baseline outside the space."""
        return [trial for trial in self.models if trial.state == "COMPLETE" and trial.in_space]

    @cached_property
    def baselines(self) -> dict[str, str]:
        """Their names, by model."""
        return {trial.model: trial.baseline for trial in reversed(self._unordered) if trial.baseline}

    def name(self, trial: Trial) -> str:
        """What every table, figure and sentence calls it."""
        return trial.baseline or self.baselines.get(trial.model) or f"trial {trial.number}"

    @property
    def pick(self) -> Trial | None:
        return next(iter(self.best_models), None)

    def estimate(self, trial: Trial) -> Estimate:
        *figures, chance = self.assessment.estimates.get(trial.number, UNKNOWN)
        low, high = self._bounds
        return Estimate._make([*(None if x is None else min(max(x, low), high) for x in figures), chance])

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """What the score can be. One of the user's own is taken to stay above 0 if it always has."""
        scores = [epoch.score for trial in self._unordered for own in trial.histories.values() for epoch in own]
        is_rate = self.run.metric.key.endswith("error_rate")
        low = -inf if any(score < 0 for score in scores) else 0.0
        return low, 1.0 if is_rate and max(scores, default=0) <= 1 else inf


def sources_of(run: Run) -> list[Source]:
    """The earlier results that `search.start_from` names."""
    return [as_source(run.earlier_results[name], run.space) for name in run.space.search.start_from]


def as_source(results: EarlierResults, space: Space) -> Source:
    trainings = []
    for number, tried in enumerate(results.candidates):
        candidate = CandidateParams(number, params_of(space.values_in(tried.settings)))
        trainings += [ObservedTraining(candidate, curve.scores, tried.epochs, curve.losses) for curve in tried.curves]
    return Source(trainings, results.sign)
