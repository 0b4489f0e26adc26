"""The pooled model as an Optuna sampler."""

import threading
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nas_altcalc.messages import InputError
from nas_altcalc.searching.pooled.decisions import Rivalry
from nas_altcalc.searching.pooled.encoding import CandidateParams
from nas_altcalc.searching.pooled.model import PooledModel
from nas_altcalc.searching.pooled.observations import ObservedTraining, failed

_LOCK = threading.Lock()  # for `n_jobs`; a lock of the sampler's own could not be pickled


class PooledSampler(BaseSampler):
    """A sampler for one noisy objective, which pools the evidence of all trials in one Gaussian process.

    It learns from pruned trials' intermediate values, fits the noise, and repeats a point when that tells more than a
    new one would. `study.best_params` is the luckiest trial, so ask `recommend` for the result::

        sampler = PooledSampler(seed=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, n_trials=30)
        params = sampler.recommend(study)
    """

    def __init__(self, seed: int | None = None) -> None:
        self._entropy = np.random.SeedSequence(seed).entropy
        self._random = RandomSampler(seed)
        self._study: Study | None = None
        self._purpose: object = None  # the study and the search space that the model is for
        self._model = PooledModel({})

    def recommend(self, study: Study) -> dict[str, Any]:
        """The parameters with the best estimate, among those of the complete and feasible trials."""
        trials = self._trials(study)
        if not (sound := [_candidate(trial.params) for trial in trials if _is_sound(trial)]):
            raise InputError("The study has no complete and feasible trial to recommend. Run more trials.")
        fit = PooledModel(_search_space(trials), _sign(study)).fit(_trainings(trials))
        return dict(sound[fit.means(sound).argmax()].params)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        # Under Hyperband, the methods below are shown one bracket's trials only.
        self._study = study

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return _search_space(self._trials(study))

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        trials = [other for other in self._trials(study) if other.number != trial.number and other.params]
        ended = [other for other in trials if other.state.is_finished()]
        sound = {(one := _candidate(other.params)).key: one for other in ended if _is_sound(other)}
        running = {_candidate(other.params).key for other in trials if other.state == TrialState.RUNNING}
        failures = [failed(_candidate(other.params)) for other in ended if not _is_allowed(other)]
        trainings = _trainings([other for other in trials if other.state == TrialState.RUNNING or _is_allowed(other)])
        closed = {_candidate(other.params).key for other in ended} - sound.keys() | running
        rng = np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=[max(trial.number, 0)]))
        with _LOCK:
            if self._purpose != (purpose := (study.study_name, study.direction, search_space)):
                self._purpose, self._model = purpose, PooledModel(search_space, _sign(study))
            rivalry = Rivalry(self._model.refit(trainings + failures), list(sound.values()))
            # A point is weighed anew once it is known which of its parameters apply, and whether it was tried.
            absent, options = _absent(trials, search_space), dict[Any, CandidateParams]()
            for params, _, _ in rivalry.untried(None, rng):
                unasked = set().union(*(absent.get(item, ()) for item in params.items()))
                if (option := _candidate({k: v for k, v in params.items() if k not in unasked})).key not in closed:
                    options[option.key] = option
                if len(options) == 20:
                    break
            worths = rivalry.worth(self._model.encoding.points(list(options.values())))
        return dict(list(options.values())[worths.argmax()].params) if options else {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def reseed_rng(self) -> None:
        self._entropy = np.random.SeedSequence().entropy
        self._random.reseed_rng()

    def _trials(self, study: Study) -> list[FrozenTrial]:
        if len(study.directions) > 1:
            raise InputError("PooledSampler takes one objective. For several, use Optuna's TPESampler.")
        whole = self._study if self._study and type(study) is not Study else study
        return whole.get_trials(deepcopy=False)


def _sign(study: Study) -> int:
    return 1 if study.direction == StudyDirection.MAXIMIZE else -1


def _candidate(params: dict[str, Any]) -> CandidateParams:
    return CandidateParams(tuple(sorted(params.items())), params)


def _is_allowed(trial: FrozenTrial) -> bool:
    """A trial that was pruned before it reported anything is Optuna's way of refusing a point."""
    has_result = trial.state == TrialState.COMPLETE or (trial.state == TrialState.PRUNED and trial.intermediate_values)
    return bool(has_result) and all(value <= 0 for value in trial.constraints.values())


def _is_sound(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.COMPLETE and _is_allowed(trial)


def _search_space(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Every parameter that any trial has. A range that differs between trials is taken at its widest."""
    space: dict[str, Any] = {}
    for name, distribution in {item: None for trial in trials for item in trial.distributions.items()}:
        known = space.setdefault(name, copy(distribution))
        if not isinstance(known, CategoricalDistribution):
            known.low, known.high = (
                min(known.low, vars(distribution)["low"]),
                max(known.high, vars(distribution)["high"]),
            )
    return space


def _absent(trials: Sequence[FrozenTrial], space: dict[str, BaseDistribution]) -> dict[tuple[str, Any], set[str]]:
    """By a parameter and its value, those that no trial with that value was asked for."""
    absent: dict[tuple[str, Any], set[str]] = {}
    for trial in filter(_is_allowed, trials):
        for item in trial.params.items():
            if not isinstance(space[item[0]], FloatDistribution):
                absent[item] = absent.get(item, set(space)) - trial.params.keys()
    return absent


def _trainings(trials: Sequence[FrozenTrial]) -> list[ObservedTraining]:
    """The reported steps are epochs, and the value is one more. A trial that repeats a point is another seed."""
    epochs, trainings = max(len(trial.intermediate_values) for trial in trials) + 1 if trials else 1, []
    for trial in trials:
        scores = [value for _, value in sorted(trial.intermediate_values.items())]
        if trial.state == TrialState.COMPLETE:
            trainings.append(ObservedTraining(_candidate(trial.params), [*scores, *trial.values], len(scores) + 1))
        elif trial.state == TrialState.RUNNING or (trial.state == TrialState.PRUNED and scores):
            until = epochs if trial.state == TrialState.RUNNING else 0
            trainings.append(ObservedTraining(_candidate(trial.params), scores, epochs, running_until=until))
    return trainings
