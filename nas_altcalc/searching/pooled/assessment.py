"""The pooled model of a run's trials, whichever sampler chose them, and what it says of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from typing import Any

import numpy as np

from nas_altcalc.routing import model_key
from nas_altcalc.routing.sources import LAYERS
from nas_altcalc.runs import Candidates, Params, Proposal, Request, Trial
from nas_altcalc.searching.pooled.decisions import Rivalry
from nas_altcalc.searching.pooled.encoding import Alike, CandidateParams, Points
from nas_altcalc.searching.pooled.estimates import Effect, Estimate, Gain, effects, estimates, gain
from nas_altcalc.searching.pooled.model import Fit, PooledModel, Source
from nas_altcalc.searching.pooled.observations import ObservedTraining
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.training.task import Metric

_RULE_KEYS = tuple(f"routing.{layer}" for layer in LAYERS)
_MOST_LISTED = 500  # candidates; in a larger space the promising ones are searched for
_TRIED_RIVALS, _UNTRIED_RIVALS = 50, 100  # among which a further gain is sought


class RunModel:
    """Keep one for as long as its run is watched, since it remembers what it has worked out about each candidate."""

    def __init__(self, candidates: Candidates, metric: Metric, sources: Sequence[Source] = ()) -> None:
        self.model = PooledModel(candidates.distributions, metric.sign, sources)
        self._candidates = candidates
        self._spellings: dict[str, Params] = {}  # by model
        self._described: dict[int, CandidateParams] = {}  # by trial
        self._observed: dict[int, tuple[Trial, list[ObservedTraining]]] = {}
        self._alike_by_case: dict[tuple[Any, ...], Any] = {}
        self._baselines = {model_key(baseline.candidate.config) for baseline in candidates.baselines}
        self._at = lru_cache(maxsize=4096)(lambda items: candidates.at(dict(items)))

    def assess(self, trials: Iterable[Trial]) -> "Assessment":
        return Assessment(self, list(trials))

    def describe(self, trial: Trial) -> CandidateParams:
        """With every value that gives its model, so that a choice gets no credit where it changes nothing."""
        if trial.number not in self._described:
            if trial.model not in self._spellings:
                self._spellings[trial.model] = self._all_spellings(trial)
            params, apart = trial.params | self._spellings[trial.model], trial.model in self._baselines
            self._described[trial.number] = CandidateParams(
                trial.proposal.identity, params, trial.model, apart or bool(trial.baseline)
            )
        return self._described[trial.number]

    def trainings(self, trials: Iterable[Trial], in_flight: Iterable[Request] = ()) -> list[ObservedTraining]:
        until: dict[int | None, dict[int, int]] = defaultdict(dict)  # by trial and seed
        for request in in_flight:
            until[request.trial][request.seed] = request.until
        result = []
        for trial in trials:
            seen, observed = self._observed.get(trial.number, (None, []))
            if trial.number in until:
                observed = self._observe(trial, until[trial.number])
            elif seen is not trial:
                _, observed = self._observed[trial.number] = trial, self._observe(trial, {})
            result += observed
        return result

    def _observe(self, trial: Trial, until: Mapping[int, int]) -> list[ObservedTraining]:
        """A further seed has no history until its first epoch ends."""
        histories = trial.histories | {seed: () for seed in until if seed not in trial.histories}
        return [
            ObservedTraining(
                self.describe(trial),
                [epoch.score for epoch in history],
                trial.candidate.epochs,
                [epoch.val_loss for epoch in history],
                until.get(seed, 0),
            )
            for seed, history in histories.items()
            if history or seed in until
        ]

    def rivalry(self, fit: Fit, trials: Collection[Trial]) -> Rivalry:
        return Rivalry(fit, [self.describe(one) for one in trials if one.in_space and one.state != "FAIL"])

    def untried(
        self, rivalry: Rivalry, trials: Iterable[Trial], rng: np.random.Generator
    ) -> Iterator[tuple[Proposal, Points, float]]:
        """New candidates with their worths, the best first."""
        seen = {trial.proposal.identity for trial in trials}
        for params, point, worth in rivalry.untried(self._listed, rng):
            if (proposal := self.proposal(params)) and proposal.identity not in seen:
                seen.add(proposal.identity)
                yield proposal, point, worth

    def pool(
        self, rivalry: Rivalry, rng: np.random.Generator, tried: Sequence[Trial]
    ) -> tuple[list[Params], Points, np.ndarray]:
        """Some that may be new. Their points, and the factors on their worths, come after those of `tried`."""
        encoding, (places, points, caution) = self.model.encoding, rivalry.pool(self._listed, rng)
        both = zip(encoding.points([*map(self.describe, tried)]), points, strict=True)
        return [*map(encoding.params, places)], Points(*map(np.concatenate, both)), np.r_[np.ones(len(tried)), caution]

    def proposal(self, params: Params) -> Proposal | None:
        return self._at(tuple(params.items()))

    @cached_property
    def _listed(self) -> np.ndarray | None:
        if self._candidates.most > _MOST_LISTED:
            return None
        listed = [
            CandidateParams(("listed", one.identity), one.params) for one in self._candidates.in_order() if one.in_space
        ]
        return self.model.encoding.places(listed)

    def _all_spellings(self, trial: Trial) -> Params:
        """Each layer's rules write rows of their own, so what is alike in one choice holds whatever the others are."""
        studied = {key: value for key, value in trial.params.items() if not is_recipe(key)}
        if trial.params.keys() != self.model.encoding.choices.keys():  # it was tried before the space changed
            return studied
        layout = tuple(item for item in studied.items() if not item[0].startswith((*_RULE_KEYS, "routing.gates")))
        merges, spellings = trial.candidate.config.architecture.merges, {}
        for key, value in studied.items():
            acts_through_rules = key.startswith("routing.rules") or (key == "routing.merge" and not merges)
            if (case := (key, value, trial.model if acts_through_rules else layout)) not in self._alike_by_case:
                self._alike_by_case[case] = self._alike(trial, key)
            spellings[key] = self._alike_by_case[case]
        return spellings

    def _alike(self, trial: Trial, key: str) -> Any:
        value, choices = trial.params[key], self.model.encoding.choices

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
