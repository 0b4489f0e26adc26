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
from nas_altcalc.searching.pooled.acquisition import Acquisition
from nas_altcalc.searching.pooled.encoding import ModelInput
from nas_altcalc.searching.pooled.model import PooledModel
from nas_altcalc.searching.pooled.observations import ObservedTraining, failed

_LOCK = threading.Lock()  # for `n_jobs`; as an attribute, it would keep the sampler from being pickled
_SHORTLIST = 20


class PooledSampler(BaseSampler):
    """A sampler for one noisy objective, which pools the evidence of all trials in one Gaussian process.

    It learns from pruned trials' intermediate values, fits the noise, and repeats a point when that tells more than a
    new one would. `study.best_params` is the luckiest trial, so ask `recommend` for the result::

        sampler = PooledSampler(seed=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, n_trials=30)
        params = sampler.recommend(study)

    It handles ranges, conditional parameters, `trial.set_constraint` and failures, and leaves pruning to the study's
    pruner. `recommend` also works on another sampler's study.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._entropy = np.random.SeedSequence(seed).entropy
        self._random = RandomSampler(seed)
        self._study: Study | None = None
        self._purpose: object = None  # the study and the search space that the model is for
        self._model = PooledModel({})

    def recommend(self, study: Study) -> dict[str, Any]:
        """Return the parameters with the best estimate, among those of the complete and feasible trials."""
        trials = self._trials(study)
        inputs = [_input_of(trial) for trial in trials if _is_recommendable(trial)]
        if not inputs:
            raise InputError("The study has no complete and feasible trial to recommend. Run more trials.")
        fit = PooledModel(_search_space(trials), _sign(study)).fit(_trainings(trials))
        return dict(inputs[fit.means(inputs).argmax()].params)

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
        running = [other for other in trials if other.state == TrialState.RUNNING]
        ended = [other for other in trials if other.state.is_finished()]
        complete = {item.key: item for item in map(_input_of, filter(_is_recommendable, ended))}
        # A complete point may be tried again, as another seed. A running, pruned or failed one may not.
        closed = {_input_of(other).key for other in ended} - complete.keys()
        closed |= {_input_of(other).key for other in running}
        trainings = _trainings([other for other in trials if other.state == TrialState.RUNNING or _is_feasible(other)])
        failures = [failed(_input_of(other)) for other in ended if not _is_feasible(other)]
        rng = np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=[max(trial.number, 0)]))
        inactive = _inactive_params(trials, search_space)
        with _LOCK:
            purpose = study.study_name, study.direction, search_space
            if self._purpose != purpose:
                self._purpose, self._model = purpose, PooledModel(search_space, _sign(study))
            acquisition = Acquisition(self._model.refit(trainings + failures), list(complete.values()))
            # The best points are scored again, once it is known which of their parameters apply.
            shortlist: dict[Any, ModelInput] = {}
            for params, _, _ in acquisition.best_first(None, rng):
                left_out = {name for item in params.items() for name in inactive.get(item, ())}
                option = _input({name: value for name, value in params.items() if name not in left_out})
                if option.key not in closed:
                    shortlist[option.key] = option
                if len(shortlist) == _SHORTLIST:
                    break
            options = list(shortlist.values())
            improvements = acquisition.expected_improvement(self._model.encoding.points(options))
        return dict(options[improvements.argmax()].params) if options else {}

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


def _input(params: dict[str, Any]) -> ModelInput:
    return ModelInput(tuple(sorted(params.items())), params)


def _input_of(trial: FrozenTrial) -> ModelInput:
    return _input(trial.params)


def _is_feasible(trial: FrozenTrial) -> bool:
    """Return whether it has a result within its constraints. Pruning before any report refuses a point."""
    has_result = trial.state == TrialState.COMPLETE or (trial.state == TrialState.PRUNED and trial.intermediate_values)
    return bool(has_result) and all(value <= 0 for value in trial.constraints.values())


def _is_recommendable(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.COMPLETE and _is_feasible(trial)


def _search_space(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Return every parameter that any trial has. A range that differs between trials is taken at its widest."""
    space: dict[str, Any] = {}
    for name, distribution in {item: None for trial in trials for item in trial.distributions.items()}:
        known = space.setdefault(name, copy(distribution))
        if not isinstance(known, CategoricalDistribution):
            known.low = min(known.low, vars(distribution)["low"])
            known.high = max(known.high, vars(distribution)["high"])
    return space


def _inactive_params(
    trials: Sequence[FrozenTrial], space: dict[str, BaseDistribution]
) -> dict[tuple[str, Any], set[str]]:
    """Return, by a parameter and its value, the parameters that no trial with that value was asked for."""
    inactive: dict[tuple[str, Any], set[str]] = {}
    for trial in filter(_is_feasible, trials):
        for item in trial.params.items():
            if not isinstance(space[item[0]], FloatDistribution):
                inactive[item] = inactive.get(item, set(space)) - trial.params.keys()
    return inactive


def _trainings(trials: Sequence[FrozenTrial]) -> list[ObservedTraining]:
    """Read the reported steps as epochs, and the value as one more. A repeated point is another seed."""
    epochs = max((len(trial.intermediate_values) for trial in trials), default=0) + 1
    trainings = []
    for trial in trials:
        scores = [value for _, value in sorted(trial.intermediate_values.items())]
        if trial.state == TrialState.COMPLETE:
            trainings.append(ObservedTraining(_input_of(trial), [*scores, *trial.values], len(scores) + 1))
        elif trial.state == TrialState.RUNNING or (trial.state == TrialState.PRUNED and scores):
            until = epochs if trial.state == TrialState.RUNNING else 0
            trainings.append(ObservedTraining(_input_of(trial), scores, epochs, pending_until=until))
    return trainings
