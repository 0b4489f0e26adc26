"""A search whose candidates come from an Optuna sampler of the user's."""

import optuna
from optuna.samplers import BaseSampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from nas_altcalc.messages import note
from nas_altcalc.runs import Candidates, Proposal, Study, Trial
from nas_altcalc.runs.study import StoppableStudy
from nas_altcalc.searching.policies.halving import HalvingPolicy
from nas_altcalc.space.settings import Search

_FRUITLESS_DRAWS = 200  # in a row, beside one for each trial, after which the sampler is taken to have nothing new


class CustomSamplerPolicy(HalvingPolicy):
    """The sampler has a study of its own, in memory, which is driven by `ask` and `tell` as every sampler expects.

    A draw that is impossible or already tried ends there at once, and is no trial of the run.
    """

    def __init__(self, study: Study, candidates: Candidates, search: Search, sampler: BaseSampler) -> None:
        super().__init__(study, candidates, search)
        storage = InMemoryStorage()
        name = optuna.create_study(storage=storage, directions=study.optuna().directions).study_name
        self._draws = StoppableStudy(name, storage, sampler)
        self._asked: dict[str, optuna.Trial] = {}  # those under way, by their proposal's identity
        self._repeated: set[int] = set()  # trials that have been drawn again, and answered with their result
        for trial in self.trials.values():
            if trial.finished:
                self._add_undrawn(trial)

    def finish(self, trial: Trial, state: str, failure: str | None = None) -> None:
        super().finish(trial, state, failure)
        if asked := self._asked.pop(trial.proposal.identity, None):
            self._tell(asked, trial)
        else:
            self._add_undrawn(trial)

    def _propose(self) -> Proposal | None:
        if self.awaits_leader():
            return None
        return self.retuned_baseline(self.pick(list(self.trials.values()))) or self._draw()

    def _draw(self) -> Proposal | None:
        tried = {trial.proposal.identity: trial for trial in self.trials.values()}
        for _ in range(_FRUITLESS_DRAWS + len(tried)):
            if self._draws.is_stopped:
                return None
            asked = self._draws.ask(self.candidates.distributions)
            proposal = self.candidates.at(asked.params)
            if proposal and self.is_new(proposal):
                self._asked[proposal.identity] = asked
                return proposal
            known = tried.get(proposal.identity) if proposal else None
            if known and known.finished and known.number not in self._repeated:
                self._repeated.add(known.number)
                self._tell(asked, known)
            else:  # this ranks last, and so drives TPE away from a point that it would otherwise draw for ever
                self._draws.tell(asked, state=TrialState.PRUNED)
        self._draws.stop()
        note(f"The sampler's last {_FRUITLESS_DRAWS} draws were all tried or impossible, so no further trial begins.")
        return None

    def _tell(self, asked: optuna.Trial, trial: Trial) -> None:
        stored = self.study.stored(trial.number)
        for key, value in stored.user_attrs.items():  # which a sampler's `constraints_func` may read
            asked.set_user_attr(key, value)
        for epoch, value in stored.intermediate_values.items():
            asked.report(value, epoch)
        self._draws.tell(asked, stored.values if stored.state == TrialState.COMPLETE else None, stored.state)

    def _add_undrawn(self, trial: Trial) -> None:
        """A baseline, or a trial of an earlier start."""
        if trial.in_space:
            self._draws.add_trial(self.study.stored(trial.number))
