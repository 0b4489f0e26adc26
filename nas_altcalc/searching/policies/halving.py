"""A search in which TPE, chance or a grid proposes candidates, and successive halving stops those that are behind."""

from collections.abc import Iterator
from itertools import chain, count

from optuna.pruners import SuccessiveHalvingPruner

from nas_altcalc.runs import Candidates, Params, Proposal, Study, Trial
from nas_altcalc.runs.candidates import recipe_in
from nas_altcalc.searching.policies.samplers import best_guess, draws
from nas_altcalc.searching.policies.search import SearchPolicy
from nas_altcalc.space.settings import Search


class HalvingPolicy(SearchPolicy):
    """One trial in `prune_factor` goes on: after `prune_after` epochs, and again at each such multiple of them."""

    def __init__(self, study: Study, candidates: Candidates, search: Search) -> None:
        super().__init__(study, candidates, search)
        self._pruner = SuccessiveHalvingPruner(search.prune_after, search.prune_factor)
        # A trial that is behind on the score may still be on a Pareto front.
        self._prunes = search.pruner != "none" and len(search.objectives) == 1
        self._behind: set[int] = set()
        self._in_order = candidates.in_order()

    def plan(self, wanted: int) -> None:
        waiting = [trial for trial in self.trials.values() if trial.state == "WAITING"]
        has_budget = len(self.trials) - len(waiting) < self.search.trials
        if resumed := next((trial for trial in waiting if has_budget or trial.baseline), None):
            self._train_to_next_rung(resumed)
        elif has_budget and (proposal := self.next_baseline() or self._propose()):
            self._train_to_next_rung(self.add(proposal))

    def on_report(self, trial: Trial) -> None:
        # Baselines are judged too: the call enters their scores among those that others must beat.
        if self._prunes and self._pruner.prune(self.study.optuna(), self.study.stored(trial.number)):
            self._behind.add(trial.number)

    def review(self, trial: Trial) -> None:
        if trial.number in self._behind and not trial.baseline:
            self.finish(trial, "PRUNED")
        else:
            self._train_to_next_rung(trial)

    def _propose(self) -> Proposal | None:
        if self.search.sampler == "grid":
            return next(filter(self.is_new, self._in_order), None)
        if self.awaits_leader():
            return None
        leader = self.pick(list(self.trials.values()))
        points = draws(self.study, self.candidates.distributions, self.search)
        drawn = map(self.candidates.at, chain.from_iterable(self._on_equal_terms(point, leader) for point in points))
        proposals = chain([self.retuned_baseline(leader)], drawn, self._in_order)
        return next(filter(self.is_new, filter(None, proposals)), None)

    def _on_equal_terms(self, drawn: Params, leader: Trial | None) -> Iterator[Params]:
        """A drawn model takes the leader's recipe if it can, and every third recipe goes to the leader's model."""
        if leader and len(self.trials) % 3 == 2:
            yield leader.params | recipe_in(drawn)
        if drawn != recipe_in(drawn):
            yield drawn | recipe_in(leader.params if leader else best_guess(self.candidates.distributions))
        yield drawn

    def _train_to_next_rung(self, trial: Trial) -> None:
        until = trial.candidate.epochs
        if self._prunes and not trial.baseline:
            judged = len(self.study.stored(trial.number).intermediate_values)
            rungs = (self.search.prune_after * self.search.prune_factor**rung for rung in count())
            until = min(until, next(rung for rung in rungs if rung > judged))
        self.train(trial, until)
