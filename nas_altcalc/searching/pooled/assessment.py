"""The pooled model of a run's trials, whichever sampler chose them, and what it says of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from nas_altcalc.routing import model_key
from nas_altcalc.routing.rules import LAYERS
from nas_altcalc.runs import Candidate, Candidates, Params, Request, Trial
from nas_altcalc.searching.pooled.acquisition import Acquisition
from nas_altcalc.searching.pooled.encoding import EquivalentValues, ModelInput, Points
from nas_altcalc.searching.pooled.estimates import Effect, Estimate, Gain, effects, estimates, gain
from nas_altcalc.searching.pooled.model import Fit, PooledModel, Source
from nas_altcalc.searching.pooled.observations import ObservedTraining
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.training.records import Metric

_RULE_KEYS = (*(f"routing.{layer}" for layer in LAYERS), "routing.gates")
_MAX_LISTED = 500  # candidates; in a larger space the promising ones are searched for
_TRIED_CONTENDERS, _UNTRIED_CONTENDERS = 50, 100  # among which a further gain is sought


class Suggestion(NamedTuple):
    candidate: Candidate
    point: Points
    expected_improvement: float


class RunModel(PooledModel):
    """The pooled model of a run. Keep it while the run is watched, since it caches its work on each candidate."""

    def __init__(self, candidates: Candidates, metric: Metric, sources: Sequence[Source] = ()) -> None:
        super().__init__(candidates.distributions, metric.sign, sources)
        self._candidates = candidates
        self._baseline_models = {model_key(baseline.config) for baseline in candidates.baselines}
        self._candidate_at = lru_cache(maxsize=4096)(lambda items: candidates.at(dict(items)))
        self._inputs: dict[int, ModelInput] = {}  # by trial
        self._observed: dict[int, tuple[Trial, list[ObservedTraining]]] = {}  # by trial
        self._wirings: dict[str, Params] = {}  # by model
        self._equivalents: dict[tuple[Any, ...], Any] = {}  # by a choice, its value, and what else it depends on

    def candidate_at(self, params: Params) -> Candidate | None:
        return self._candidate_at(tuple(params.items()))

    def input_of(self, trial: Trial) -> ModelInput:
        """Return it with every value that gives its model, so that a choice gets no credit where it changes nothing."""
        if trial.number not in self._inputs:
            if trial.model not in self._wirings:
                self._wirings[trial.model] = self._wiring_params(trial)
            params = trial.params | self._wirings[trial.model]
            is_baseline = trial.model in self._baseline_models or bool(trial.baseline)
            self._inputs[trial.number] = ModelInput(trial.candidate.identity, params, trial.model, is_baseline)
        return self._inputs[trial.number]

    def points_of(self, trials: Iterable[Trial]) -> Points:
        return self.encoding.points([self.input_of(trial) for trial in trials])

    def trainings(self, trials: Iterable[Trial], pending: Iterable[Request] = ()) -> list[ObservedTraining]:
        until: dict[int | None, dict[int, int]] = defaultdict(dict)  # by trial and seed
        for request in pending:
            until[request.trial][request.seed] = request.until
        trainings = []
        for trial in trials:
            cached_for, observed = self._observed.get(trial.number, (None, []))
            if trial.number in until:
                observed = self._observe(trial, until[trial.number])
            elif cached_for is not trial:
                observed = self._observe(trial, {})
                self._observed[trial.number] = trial, observed
            trainings += observed
        return trainings

    def acquisition(self, fit: Fit, trials: Collection[Trial]) -> Acquisition:
        return Acquisition(fit, [self.input_of(trial) for trial in trials if trial.in_space and trial.state != "FAIL"])

    def suggestions(
        self, acquisition: Acquisition, trials: Iterable[Trial], rng: np.random.Generator
    ) -> Iterator[Suggestion]:
        """Yield untried candidates, with the highest expected improvement first."""
        seen = {trial.candidate.identity for trial in trials}
        for params, point, improvement in acquisition.best_first(self.listed, rng):
            candidate = self.candidate_at(params)
            if candidate and candidate.identity not in seen:
                seen.add(candidate.identity)
                yield Suggestion(candidate, point, improvement)

    @cached_property
    def listed(self) -> np.ndarray | None:
        """The indices of all candidates, if the space is small enough to list."""
        if self._candidates.max_count > _MAX_LISTED:
            return None
        in_space = (candidate for candidate in self._candidates.in_order() if candidate.in_space)
        return self.encoding.indices([ModelInput(("listed", item.identity), item.params) for item in in_space])

    def _observe(self, trial: Trial, until: Mapping[int, int]) -> list[ObservedTraining]:
        # A further seed has no history until its first epoch ends.
        histories = trial.histories | {seed: () for seed in until if seed not in trial.histories}
        return [
            ObservedTraining(
                self.input_of(trial),
                [epoch.score for epoch in history],
                trial.candidate.epochs,
                [epoch.val_loss for epoch in history],
                until.get(seed, 0),
            )
            for seed, history in histories.items()
            if history or seed in until
        ]

    def _wiring_params(self, trial: Trial) -> Params:
        """Return the trial's params outside its recipe, each with the values that are equivalent to it."""
        params = {key: value for key, value in trial.params.items() if not is_recipe(key)}
        if trial.params.keys() != self.encoding.dimensions.keys():  # a baseline outside the space
            return params
        # Each layer's rules write separate rows, so values that are equivalent in one layer are so whatever the others.
        layout = tuple(item for item in params.items() if not item[0].startswith(_RULE_KEYS))
        merges, wiring = trial.candidate.config.architecture.merges, {}
        for key, value in params.items():
            acts_through_rules = key.startswith("routing.rules") or (key == "routing.merge" and not merges)
            case = key, value, trial.model if acts_through_rules else layout
            if case not in self._equivalents:
                self._equivalents[case] = self._equivalent_values(trial, key)
            wiring[key] = self._equivalents[case]
        return wiring

    def _equivalent_values(self, trial: Trial, key: str) -> Any:
        value, dimension = trial.params[key], self.encoding.dimensions[key]

        def is_equivalent(other: Any) -> bool:
            candidate = self.candidate_at(trial.params | {key: other})
            return candidate is not None and candidate.identity == trial.candidate.identity

        others = [dimension.values[index] for index in dimension.shown if dimension.values[index] != value]
        # A number either matters or does not, so the first that gives another candidate settles it.
        equivalent = list(takewhile(is_equivalent, others) if dimension.is_ordered else filter(is_equivalent, others))
        return EquivalentValues([value, *equivalent]) if equivalent else value


class Assessment:
    """What the model says of these trials. Each part is computed on first use; `ranking` and `pick` cost least."""

    def __init__(self, model: RunModel, trials: Iterable[Trial]) -> None:
        self._model, self._trials = model, list(trials)
        self._trainings = model.trainings(sorted(self._trials, key=lambda trial: trial.number))
        self._measured = [trial for trial in self._trials if trial.state != "FAIL" and any(trial.histories.values())]
        self._inputs = [model.input_of(trial) for trial in self._measured]

    @cached_property
    def ranking(self) -> list[Trial]:
        """The trials that have an epoch and have not failed, with the best estimate first."""
        return [self._measured[index] for index in (-self._fit.means(self._inputs)).argsort(kind="stable")]

    @property
    def pick(self) -> Trial | None:
        """The complete trial in the space that has the best estimate."""
        return next((trial for trial in self.ranking if trial.state == "COMPLETE" and trial.in_space), None)

    @cached_property
    def estimates(self) -> dict[int, Estimate]:
        """The estimates of the trials of `ranking`, by number. The chances of being best add up to 1 over models."""
        numbers = [trial.number for trial in self._measured]
        return dict(zip(numbers, estimates(self._fit, self._inputs), strict=True))

    @cached_property
    def effects(self) -> dict[str, list[Effect]]:
        """The effects, by dotted key. Here a baseline in the space counts as evidence like any other model."""
        outside = {trial.model for trial in self._trials if not trial.in_space}
        trainings = []
        for training in self._trainings:
            candidate = training.candidate._replace(independent=training.candidate.model in outside)
            trainings.append(training._replace(candidate=candidate))
        return effects(self._model.fit(trainings))

    def gain(self, trainings: int) -> Gain | None:
        """Return the gain from so many more whole trainings, or None until there is a pick and two scores differ."""
        model, pick = self._model, self.pick
        if not pick or not self._fit.observations.has_spread:
            return None
        tried = [trial for trial in self.ranking if trial.in_space and trial.state != "PRUNED" and trial is not pick]
        untried = model.suggestions(model.acquisition(self._fit, self._trials), self._trials, np.random.default_rng(0))
        points = [model.points_of([pick, *tried[:_TRIED_CONTENDERS]])]
        points += [suggestion.point for suggestion in islice(untried, _UNTRIED_CONTENDERS)]
        return gain(self._fit, Points.concatenate(points), trainings)

    @cached_property
    def _fit(self) -> Fit:
        return self._model.fit(self._trainings)
