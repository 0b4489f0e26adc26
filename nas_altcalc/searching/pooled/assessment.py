"""The pooled model of a run's trials, whichever sampler chose them, and what it says of them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from typing import Any

import numpy as np

from nas_altcalc.routing import model_key
from nas_altcalc.runs import Candidates, Params, Proposal, Trial
from nas_altcalc.searching.pooled.decisions import Rivalry
from nas_altcalc.searching.pooled.encoding import Alike, CandidateParams, Points
from nas_altcalc.searching.pooled.estimates import Effect, Estimate, Gain, effects, estimates, gain
from nas_altcalc.searching.pooled.model import Fit, PooledModel, Source
from nas_altcalc.searching.pooled.observations import ObservedTraining
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.training.task import Metric

_MOST_LISTED = 500  # candidates; in a larger space the promising ones are searched for
_TRIED_RIVALS, _UNTRIED_RIVALS = 50, 100  # among which a further gain is sought


class RunModel:
    """Keep one for as long as its run is watched, since it remembers what it has worked out about each candidate."""

    def __init__(self, candidates: Candidates, metric: Metric, sources: Sequence[Source] = ()) -> None:
        self.model = PooledModel(candidates.distributions, metric.sign, sources)
        self._candidates = candidates
        self._spellings: dict[str, Params] = {}  # by model
        self._baselines = {model_key(baseline.candidate.config) for baseline in candidates.baselines}
        self._at = lru_cache(maxsize=4096)(lambda items: candidates.at(dict(items)))

    def assess(self, trials: Iterable[Trial]) -> "Assessment":
        return Assessment(self, list(trials))

    def describe(self, trial: Trial) -> CandidateParams:
        """With every value that gives its model, so that a choice gets no credit where it changes nothing."""
        if trial.model not in self._spellings:
            self._spellings[trial.model] = {key: self._alike(trial, key) for key in trial.params if not is_recipe(key)}
        params = trial.params | self._spellings[trial.model]
        return CandidateParams(
            trial.proposal.identity, params, trial.model, apart=bool(trial.baseline) or trial.model in self._baselines
        )

    def trainings(self, trials: Iterable[Trial], in_flight: Mapping[str, int] | None = None) -> list[ObservedTraining]:
        """`in_flight` gives the epoch that each running training will reach, by its name."""
        result = []
        for trial in trials:
            candidate, epochs = self.describe(trial), trial.candidate.epochs
            # A further seed has no history until its first epoch ends.
            for seed, history in (trial.histories | {max(trial.histories) + 1: ()}).items():
                until = in_flight.get(trial.candidate.training(seed), 0) if in_flight else 0
                if history or until:
                    scores, losses = [epoch.score for epoch in history], [epoch.val_loss for epoch in history]
                    result.append(ObservedTraining(candidate, scores, epochs, losses, until))
        return result

    def rivalry(self, fit: Fit, trials: Collection[Trial]) -> Rivalry:
        return Rivalry(fit, [self.describe(one) for one in trials if one.in_space and one.state != "FAIL"])

    def untried(
        self, rivalry: Rivalry, trials: Iterable[Trial], rng: np.random.Generator
    ) -> Iterator[tuple[Proposal, Points, float]]:
        """New candidates with their worths, the best first."""
        seen = {trial.proposal.identity for trial in trials}
        for params, point, worth in rivalry.untried(self._listed, rng):
            if (proposal := self._at(tuple(params.items()))) and proposal.identity not in seen:
                seen.add(proposal.identity)
                yield proposal, point, worth

    @cached_property
    def _listed(self) -> np.ndarray | None:
        if self._candidates.most > _MOST_LISTED:
            return None
        listed = [
            CandidateParams(("listed", one.identity), one.params) for one in self._candidates.in_order() if one.in_space
        ]
        return self.model.encoding.places(listed)

    def _alike(self, trial: Trial, key: str) -> Any:
        value, choices = trial.params[key], self.model.encoding.choices
        if trial.params.keys() != choices.keys():  # it was tried before the space changed
            return value

        def gives_the_same(other: Any) -> bool:
            proposal = self._at(tuple((trial.params | {key: other}).items()))
            return proposal is not None and proposal.identity == trial.proposal.identity

        others = [other for place in choices[key].shown if (other := choices[key].values[place]) != value]
        # A number either matters or does not, so the first that gives another candidate settles it.
        alike = list((takewhile if choices[key].is_ordered else filter)(gives_the_same, others))
        return Alike([value, *alike]) if alike else value


class Assessment:
    """Depends on the trials alone. Each part is worked out when first asked for; `ranking` and `pick` cost least."""

    def __init__(self, run_model: RunModel, trials: list[Trial]) -> None:
        self._run_model, self._trials = run_model, trials
        self._trainings = run_model.trainings(sorted(trials, key=lambda trial: trial.number))
        self._measured = [trial for trial in trials if trial.state != "FAIL" and any(trial.histories.values())]
        self._candidates = [run_model.describe(trial) for trial in self._measured]

    @cached_property
    def ranking(self) -> list[Trial]:
        """The trials that have an epoch and have not failed, with the best estimate first."""
        return [self._measured[place] for place in (-self._fit.means(self._candidates)).argsort(kind="stable")]

    @property
    def pick(self) -> Trial | None:
        """The complete trial in the space that has the best estimate."""
        return next((trial for trial in self.ranking if trial.state == "COMPLETE" and trial.in_space), None)

    @cached_property
    def estimates(self) -> dict[int, Estimate]:
        """For the trials of `ranking`, by number. The chances of being best add up to 1 over the models."""
        numbers = [trial.number for trial in self._measured]
        return dict(zip(numbers, estimates(self._fit, self._candidates), strict=True))

    @cached_property
    def effects(self) -> dict[str, list[Effect]]:
        """By the choice's dotted key. Here a baseline in the space counts as evidence like any other model."""
        outside = {trial.model for trial in self._trials if not trial.in_space}
        trainings = [
            one._replace(candidate=one.candidate._replace(apart=one.candidate.model in outside))
            for one in self._trainings
        ]
        return effects(self._run_model.model.fit(trainings))

    def gain(self, trainings: int) -> Gain | None:
        """From so many more whole trainings. None until there is a pick and two scores differ."""
        if not self.pick or not self._fit.observations.has_spread:
            return None
        model, rng = self._run_model, np.random.default_rng(0)
        rivals = [
            trial for trial in self.ranking if trial.in_space and trial.state != "PRUNED" and trial is not self.pick
        ]
        tried = model.model.encoding.points([model.describe(trial) for trial in [self.pick, *rivals[:_TRIED_RIVALS]]])
        untried = model.untried(model.rivalry(self._fit, self._trials), self._trials, rng)
        points = [tried, *(point for _, point, _ in islice(untried, _UNTRIED_RIVALS))]
        return gain(self._fit, Points(*map(np.concatenate, zip(*points, strict=True))), trainings)

    @cached_property
    def _fit(self) -> Fit:
        return self._run_model.model.fit(self._trainings)
