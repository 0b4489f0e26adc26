"""Searches in which an Optuna sampler or a grid proposes candidates, and successive halving stops the poor ones."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from random import Random

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from nas_altcalc.messages import note
from nas_altcalc.runs import Candidate, Candidates, Params, Trial, TrialLog
from nas_altcalc.runs.candidates import recipe_in
from nas_altcalc.runs.study import DerivedStudy, StoppableStudy, directions, frozen_trial
from nas_altcalc.searching.policy import SearchPolicy
from nas_altcalc.searching.pooled.encoding import Dimension
from nas_altcalc.space.settings import Search

_STARTUP_TRIALS = 10  # random ones, before TPE has a say
# TPE mostly repeats itself when asked again. So if its point is tried or impossible, so many choices are redrawn.
_REDRAWN_CHOICES = (0,) + (1,) * 10 + (2,) * 10 + (3,) * 10
_RANDOM_DRAWS = 50  # after those; then the space is nearly used up, and is gone through in order
_MAX_FRUITLESS_DRAWS = 200  # of the user's sampler in a row, plus one for each trial


class HalvingPolicy(SearchPolicy):
    """Asynchronous successive halving: at each rung, one trial in `prune_factor` goes on.

    The first rung is after `prune_after` epochs, and each further one after `prune_factor` times as many.
    """

    def __init__(self, log: TrialLog, candidates: Candidates, search: Search) -> None:
        super().__init__(log, candidates, search)
        self._in_order = candidates.in_order()
        self._directions = directions(search, log.metric)
        self._frozen = partial(frozen_trial, search=search, distributions=candidates.distributions)
        self._study = DerivedStudy(self._directions, self._frozen)

    def plan(self, wanted: int) -> None:
        waiting = self.waiting_trials()
        has_budget = len(self.trials) - len(waiting) < self.search.trials
        trial = next((trial for trial in waiting if has_budget or trial.baseline), None)
        if trial is None and has_budget:
            candidate = self.next_baseline() or self._propose()
            trial = self.add(candidate) if candidate else None
        if trial:
            # If it was interrupted at a rung, the ledger meets this request at once, and the trial is reviewed there.
            self.train(trial, self._next_stop(trial, len(trial.epochs)))

    def review(self, trial: Trial) -> None:
        epoch = len(trial.epochs)
        if epoch == self._next_stop(trial, epoch) and not self._is_promoted(trial):
            self.finish(trial, "PRUNED")
        else:
            self.train(trial, self._next_stop(trial, epoch + 1))

    def _next_stop(self, trial: Trial, epoch: int) -> int:
        """Return the trial's first rung from `epoch` on, or else its last epoch."""
        # With several objectives, a trial that is behind on the score may still be on the Pareto front.
        if trial.baseline or self.search.pruner == "none" or len(self.search.objectives) > 1:
            return trial.candidate.epochs
        rung = self.search.prune_after
        while rung < epoch:
            rung *= self.search.prune_factor
        return min(rung, trial.candidate.epochs)

    def _is_promoted(self, trial: Trial) -> bool:
        """Return whether it is among the best of all that have reached its rung, as Optuna's pruner would say."""
        rung = len(trial.epochs)

        def value_of(trial: Trial) -> float:
            return trial.metric.sign * trial.intermediate_value(rung, self.search.prune_on)

        values = [value_of(other) for other in self.trials.values() if len(other.epochs) >= rung]
        values = sorted((value for value in values if not math.isnan(value)), reverse=True)
        promoted = max(len(values) // self.search.prune_factor, 1)
        return value_of(trial) in values[:promoted]

    def _propose(self) -> Candidate | None:
        if self.search.sampler == "grid":
            return next(filter(self.is_new, self._in_order), None)
        if self.awaits_leader():
            return None
        leader = self.pick(list(self.trials.values()))
        return self.retuned_baseline(leader) or self._sample(leader)

    def _sample(self, leader: Trial | None) -> Candidate | None:
        """Return the first drawn candidate that is possible and new."""
        points = chain.from_iterable(self._on_equal_terms(params, leader) for params in self._draws())
        candidates = chain(filter(None, map(self.candidates.at, points)), self._in_order)
        return next(filter(self.is_new, candidates), None)

    def _draws(self) -> Iterator[Params]:
        """Yield TPE's point, then points ever further from it, and then random ones.

        The samplers are asked directly, since `study.ask` would store every rejected draw as a trial.
        """
        seeds = np.random.SeedSequence([self.search.seed, self.log.next_number]).generate_state(3)
        tpe_seed, random_seed, keys_seed = map(int, seeds)
        choices, study = self.candidates.distributions, self._study.study()
        random_sampler, blank = RandomSampler(random_seed), create_trial(state=TrialState.RUNNING)

        def at_random(keys: Iterable[str]) -> Params:
            return {key: random_sampler.sample_independent(study, blank, key, choices[key]) for key in keys}

        if self.search.sampler != "random":
            self._study.update(self.trials.values())
            # The constant liar would keep parallel trials apart, which refusing repeats already does.
            tpe = TPESampler(seed=tpe_seed, n_startup_trials=_STARTUP_TRIALS, constant_liar=False)
            favoured, rng = tpe.sample_relative(study, blank, choices), Random(keys_seed)
            if favoured:
                for count in _REDRAWN_CHOICES:
                    yield favoured | at_random(rng.sample(list(choices), min(count, len(choices))))
        for _ in range(_RANDOM_DRAWS):
            yield at_random(choices)

    def _on_equal_terms(self, drawn: Params, leader: Trial | None) -> Iterator[Params]:
        """Give a drawn model the leader's recipe if it can have it, and every third recipe to the leader's model."""
        if leader and len(self.trials) % 3 == 2:
            yield leader.params | recipe_in(drawn)
        if drawn != recipe_in(drawn):
            yield drawn | (recipe_in(leader.params) if leader else self._default_recipe())
        yield drawn

    def _default_recipe(self) -> Params:
        dimensions = {key: Dimension(choice) for key, choice in recipe_in(self.candidates.distributions).items()}
        return {key: dimension.values[dimension.default] for key, dimension in dimensions.items()}


class CustomSamplerPolicy(HalvingPolicy):
    """A search with an Optuna sampler of the user's.

    Samplers expect `ask` and `tell`, so it has a separate study in memory. That also holds the draws that were
    impossible or already tried, which are no trials of the run.
    """

    def __init__(self, log: TrialLog, candidates: Candidates, search: Search, sampler: BaseSampler) -> None:
        super().__init__(log, candidates, search)
        empty = DerivedStudy(self._directions, self._frozen)
        self._sampler_study = StoppableStudy(empty.name, empty.storage, sampler)
        self._asked: dict[str, optuna.Trial] = {}  # the pending draws, by their candidate's identity
        self._repeated: set[int] = set()  # the trials that were drawn again, and answered with their result
        for trial in self.trials.values():
            if trial.finished:
                self._report(trial)

    def finish(self, trial: Trial, state: str, failure: str | None = None) -> None:
        super().finish(trial, state, failure)
        self._report(self.trials[trial.number])

    def _sample(self, leader: Trial | None) -> Candidate | None:
        study = self._sampler_study
        tried = {trial.candidate.identity: trial for trial in self.trials.values()}
        for _ in range(_MAX_FRUITLESS_DRAWS + len(tried)):
            if study.is_stopped:
                return None
            asked = study.ask(self.candidates.distributions)
            candidate = self.candidates.at(asked.params)
            if candidate and self.is_new(candidate):
                self._asked[candidate.identity] = asked
                return candidate
            known = tried.get(candidate.identity) if candidate else None
            if known and known.finished and known.number not in self._repeated:
                self._repeated.add(known.number)
                self._tell(asked, known)
            else:  # this ranks last, and so drives TPE away from a point that it would otherwise draw for ever
                study.tell(asked, state=TrialState.PRUNED)
        study.stop()
        note(
            f"The sampler's last {_MAX_FRUITLESS_DRAWS} draws were all tried or impossible, so no further trial begins."
        )
        return None

    def _report(self, trial: Trial) -> None:
        """Tell the sampler of a finished trial. It did not draw a baseline, or a trial of an earlier start."""
        if trial.candidate.identity in self._asked:
            self._tell(self._asked.pop(trial.candidate.identity), trial)
        elif trial.in_space:
            self._sampler_study.add_trial(self._frozen(trial))

    def _tell(self, asked: optuna.Trial, trial: Trial) -> None:
        frozen = self._frozen(trial)
        for name, value in frozen.user_attrs.items():  # a sampler's `constraints_func` may read these
            asked.set_user_attr(name, value)
        for epoch, value in frozen.intermediate_values.items():
            asked.report(value, epoch)
        self._sampler_study.tell(asked, frozen.values if trial.state == "COMPLETE" else None, frozen.state)
