"""The Optuna study, which records a search's trials: the candidate and the state of each."""

from collections.abc import Callable, Mapping
from itertools import count, takewhile
from typing import Any, NoReturn

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import RandomSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.runs.candidates import Candidates, Proposal
from nas_altcalc.runs.ledger import Candidate, Ledger
from nas_altcalc.runs.trials import Trial
from nas_altcalc.training.task import Metric

CONFIG = "nas_altcalc:config"  # a system attribute, which the dashboard's tables leave out
HIDDEN = "nas_altcalc:hidden"  # a system attribute of a trial that the space no longer holds
OUTSIDE = "outside the space"


def stored_candidate(trial: FrozenTrial) -> Candidate:
    """Under the key that it was trained by, which holds the code of a user's cell as that was then."""
    config = Config.model_validate(trial.system_attrs[CONFIG])
    key = trial.user_attrs.get("candidate") if config.training.seed == 0 else None  # the attribute holds the seed too
    return Candidate(key, config) if key else Candidate.of(config)


def params_in(trial: FrozenTrial) -> dict[str, Any]:
    """Format 1 enqueued its trials, and gave them `params` only as they started."""
    return dict(trial.system_attrs.get("fixed_params", trial.params))


class StoppableStudy(optuna.Study):
    """Optuna allows `stop` only within `optimize`, which a search does not call."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True


class _CallbackStudy(StoppableStudy):
    """A trial that the search has not made would lack its config, and the run could no longer be read."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError("a callback cannot add or end trials. To have a model tried, list it in `search.baselines`")

    add_trial = enqueue_trial = ask = tell = optimize = _refuse


class Study:
    """Samplers are asked directly rather than through `ask`, which would store every rejected draw as a trial."""

    def __init__(
        self,
        storage: BaseStorage,
        name: str,
        ledger: Ledger,
        seeds: int,
        metric: Metric,
        candidate_of: Callable[[FrozenTrial], Candidate] = stored_candidate,
    ) -> None:
        self.ledger, self.metric = ledger, metric
        self._storage, self._name, self._seeds, self._candidate_of = storage, name, seeds, candidate_of
        self._id = storage.get_study_id_from_name(name)
        self._candidates: dict[int, Candidate] = {}

    def optuna(self) -> optuna.Study:
        """A new object each time, since Optuna's keeps its trials from one `ask` to the next."""
        return optuna.Study(self._name, self._storage, sampler=RandomSampler())

    def for_callbacks(self) -> StoppableStudy:
        return _CallbackStudy(self._name, self._storage, sampler=RandomSampler())

    def __len__(self) -> int:
        return self._storage.get_n_trials(self._id)

    def stored(self, number: int) -> FrozenTrial:
        return self._storage.get_trial(self._trial_id(number))

    def trial(self, number: int) -> Trial:
        return self._read(self.stored(number))

    def trials(self) -> list[Trial]:
        """By number, without the hidden ones and the failures that a later trial has replaced."""
        stored = self._storage.get_all_trials(self._id, deepcopy=False)
        self.ledger.refresh()  # after the study, since an epoch is recorded before the state that follows from it
        replaced = {trial.user_attrs.get("replaces") for trial in stored}
        return [
            self._read(trial) for trial in stored if trial.number not in replaced and HIDDEN not in trial.system_attrs
        ]

    def add(self, proposal: Proposal, candidates: Candidates, replaces: int | None = None) -> Trial:
        """One write creates the waiting trial with all that identifies it, so a crash cannot leave half of one."""
        marks = {"baseline": proposal.baseline, OUTSIDE: not proposal.in_space or None, "replaces": replaces}
        template = create_trial(
            state=TrialState.WAITING,
            params=proposal.params,
            distributions={key: candidates.distributions[key] for key in proposal.params},
            user_attrs=candidates.attributes(proposal.candidate) | {k: v for k, v in marks.items() if v is not None},
            system_attrs={CONFIG: proposal.candidate.config.model_dump(mode="json")},
        )
        stored = self._storage.get_trial(self._storage.create_new_trial(self._id, template))
        self._candidates[stored.number] = proposal.candidate
        return self._read(stored)

    def start(self, number: int, distributions: Mapping[str, BaseDistribution]) -> None:
        self._storage.set_trial_state_values(trial_id := self._trial_id(number), TrialState.RUNNING)
        stored = self._storage.get_trial(trial_id)
        for key, value in params_in(stored).items():
            if key not in stored.params:
                self._storage.set_trial_param(
                    trial_id, key, distributions[key].to_internal_repr(value), distributions[key]
                )

    def pause(self, number: int) -> None:
        self._storage.set_trial_state_values(self._trial_id(number), TrialState.WAITING)

    def pause_all(self) -> None:
        """Trials that no process is training any more wait for the next start, and keep their epochs."""
        for trial in self._storage.get_all_trials(self._id, deepcopy=False, states=[TrialState.RUNNING]):
            self.pause(trial.number)

    def report(self, number: int, epoch: int, value: float) -> None:
        self._storage.set_trial_intermediate_value(self._trial_id(number), epoch, value)

    def finish(self, number: int, state: str, values: list[float] | None, failure: str | None = None) -> None:
        if failure:
            self._storage.set_trial_user_attr(self._trial_id(number), "failure", failure)
        self._storage.set_trial_state_values(self._trial_id(number), TrialState[state], values)

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, number)

    def _read(self, stored: FrozenTrial) -> Trial:
        if stored.number not in self._candidates:
            self._candidates[stored.number] = self._candidate_of(stored)
        candidate, attributes = self._candidates[stored.number], stored.user_attrs
        first = candidate.config.training.seed
        further = takewhile(lambda seed: self.ledger.epochs(candidate.training(seed)), count(first + self._seeds))
        seeds = [*range(first, first + self._seeds), *further]
        histories = {seed: self.ledger.epochs(candidate.training(seed)) for seed in seeds}
        own = list(histories.values())[: self._seeds]
        if stored.state.is_finished():  # a seed that was added after it had stopped is none of its own
            own = list(filter(None, own))
        return Trial(
            number=stored.number,
            state=stored.state.name,
            fingerprint=attributes["fingerprint"],
            model=attributes.get("model", attributes["fingerprint"]),
            params=params_in(stored),
            parameters=attributes["parameters"],
            routing=attributes["routing"],
            baseline=attributes.get("baseline"),
            in_space=OUTSIDE not in attributes,
            failure=attributes.get("failure"),
            epochs=[list(epoch) for epoch in zip(*own, strict=False)],
            details=self.ledger.details.get(candidate.training(first)),
            replaces=attributes.get("replaces"),
            candidate=candidate,
            histories=histories,
            metric=self.metric,
        )
