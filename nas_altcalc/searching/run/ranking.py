"""A run's trials in order of merit, and the pick. Every view goes by this, so that all show the same one."""

from collections.abc import Iterable
from functools import cached_property

from nas_altcalc.searching.pooled.assessment import Assessment, RunModel
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.trials import Trial, ranked

UNKNOWN = Estimate(None, None, None, 0.0)


class Ranking:
    """Each part is worked out when first asked for."""

    def __init__(self, model: RunModel, trials: Iterable[Trial], by_estimate: bool) -> None:
        """Without `by_estimate` the best trial is the one that scored best, as in a run begun in format 1."""
        self.by_estimate, self._model, self._unordered = by_estimate, model, list(trials)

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
