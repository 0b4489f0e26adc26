"""A search in which the pooled model chooses between a new candidate, the rest of a training and another seed."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from nas_altcalc.notes import note
from nas_altcalc.routing import model_key
from nas_altcalc.runs import Candidates, Proposal, Request, Study, Trial
from nas_altcalc.searching.policies.search import Listener, SearchPolicy
from nas_altcalc.searching.pooled.assessment import RunModel
from nas_altcalc.searching.pooled.decisions import Rivalry
from nas_altcalc.searching.pooled.encoding import Points
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.observations import early_epochs, failed
from nas_altcalc.space.settings import Search

HALVING_KEYS = ("prune_on", "prune_factor")  # of `search`; they steer the other samplers' pruner
_GOES_ON, _HOPELESS = 0.3, 0.01  # a paused trial's chances of being better than the leader
_MOST_PAUSED = 20  # since each keeps a checkpoint
_CONTENDERS = 20  # complete trials that may get a further seed


class PooledPolicy(SearchPolicy):
    """Each trial brings the budget of `search.seeds` whole trainings. What one leaves unspent goes to the others."""

    def __init__(
        self,
        study: Study,
        candidates: Candidates,
        search: Search,
        listener: Listener | None = None,
        sources: Sequence[Source] = (),
    ) -> None:
        super().__init__(study, candidates, search, listener)
        for key in HALVING_KEYS:
            if getattr(search, key) != getattr(Search(), key):
                note(f"`search.{key}` does not steer `sampler: pooled`. Remove it, or choose `sampler: tpe`.")
        self.model = RunModel(candidates, study.metric, sources)
        self._in_order = candidates.in_order()
        self._failed_a_further_seed: set[int] = set()

    def pick(self, trials: Sequence[Trial]) -> Trial | None:
        return self.model.assess(trials).pick

    def plan(self) -> None:
        if owed := next(filter(self._is_owed, self._paused()), None):
            self._begin(owed)
        elif self._may_begin() and (baseline := self.next_baseline()):
            self._begin(self.add(baseline))
        elif not self._decide() and not self.open:
            for trial in self._paused():
                self.finish(trial, "PRUNED")

    def review(self, trial: Trial) -> None:
        self.pause(trial)

    def on_end(self, request: Request, failure: str | None) -> None:
        if failure and request.trial is not None and self.trials[request.trial].state == "COMPLETE":
            self._failed_a_further_seed.add(request.trial)
        super().on_end(request, failure)

    def _decide(self) -> bool:
        """Whether it has asked for a training."""
        trainings = self.model.trainings(self.trials.values(), {one.training: one.until for one in self.open})
        # A failure counts as a very poor score, so that the search avoids its like. The estimates leave it out.
        failures = [failed(self.model.describe(trial)) for trial in self.trials.values() if trial.state == "FAIL"]
        rivalry = self.model.rivalry(self.model.model.refit(trainings + failures), self.trials.values())
        by_key = {trial.proposal.identity: trial for trial in self.trials.values()}
        ranking = [by_key[str(candidate.key)] for candidate in rivalry.ranking]
        # A running training is taken to go on to its end, so that it can.
        spent = sum(1 if one.running_until else len(one.scores) / one.epochs for one in trainings)
        savings = min(len(self.trials), self.search.trials) * self.search.seeds - spent + 1e-9
        rivals = self._rivals(rivalry, ranking)
        paused = [trial for trial, _ in rivals if trial.state == "WAITING" and self._cost(trial) <= savings]
        if paused and next(chance for trial, chance in rivals if trial is paused[0]) > _GOES_ON:
            return self._go_on(paused[0])

        proposal, worth = None, 0.0
        if self._may_begin() and not self.awaits_leader():
            if baseline := self.retuned_baseline(next((one for one in ranking if one.state == "COMPLETE"), None)):
                return self._begin(self.add(baseline))
            found = self._best_untried(rivalry)
            proposal, worth = found[::2] if found else (next(filter(self.is_new, self._in_order), None), np.inf)
        options = [trial for trial, _ in rivals if self._may_go_on(trial) and self._cost(trial) <= savings]
        if len(rivals) > 1 and options:  # else the leader is beyond doubt
            points = self.model.model.encoding.points([self.model.describe(trial) for trial in options])
            worths = rivalry.worth(points) / [self._cost(trial) / self.search.seeds for trial in options]
            if not proposal or worths.max() > worth:
                return self._go_on(options[worths.argmax()])
        return proposal is not None and self._begin(self.add(proposal))

    def _best_untried(self, rivalry: Rivalry) -> tuple[Proposal, Points, float] | None:
        """Recipes promise more than wirings do, and would take every trial. So half are kept for distinct models.

        Those come last, since by then a new model gets the best recipe.
        """
        rng = np.random.default_rng([self.search.seed, len(self.trials)])
        untried = self.model.untried(rivalry, self.trials.values(), rng)
        best, models = next(untried, None), {trial.model for trial in self.trials.values()}
        left = self.search.trials - len(self.trials) - len(self.candidates.baselines)  # which are tuned at the end
        if not best or self.search.trials // 2 - len(models) < left:
            return best
        new = (found for found in chain([best], untried) if model_key(found[0].candidate.config) not in models)
        return next(new, best)

    def _rivals(self, rivalry: Rivalry, ranking: list[Trial]) -> list[tuple[Trial, float]]:
        """Those with a chance of beating the leader, the likeliest first. Paused trials without one are pruned."""
        trials = [trial for trial in ranking if trial.state == "COMPLETE"][:_CONTENDERS] + self._paused()
        chances = rivalry.chances([self.model.describe(trial) for trial in trials]) if trials else np.zeros(0)
        rivals = [(trials[place], chances[place]) for place in np.argsort(-chances) if chances[place] > _HOPELESS]
        kept = [trial.number for trial, _ in rivals if trial.state == "WAITING"][:_MOST_PAUSED]
        for trial in self._paused():
            if trial.number not in kept:
                self.finish(trial, "PRUNED")
        return [(trial, chance) for trial, chance in rivals if self.trials[trial.number].state != "PRUNED"]

    def _may_begin(self) -> bool:
        return len(self.trials) < self.search.trials

    def _may_go_on(self, trial: Trial) -> bool:
        is_idle = trial.number not in self._failed_a_further_seed | {request.trial for request in self.open}
        return is_idle and (trial.state == "WAITING" or trial.seeds < self.candidates.most_seeds)

    def _cost(self, trial: Trial) -> float:
        """Of going on, in whole trainings."""
        return self.search.seeds * (1 - len(trial.epochs) / trial.candidate.epochs) or 1

    def _go_on(self, trial: Trial) -> bool:
        seed, history = max(trial.histories.items())
        further = [seed + (len(history) >= trial.candidate.epochs)]
        self.train(trial, trial.candidate.epochs, further if trial.state == "COMPLETE" else None)
        return True

    def _paused(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.state == "WAITING"]

    def _is_owed(self, trial: Trial) -> bool:
        """Whether an interruption has left it short of what it was sure to get, or with nothing left to train."""
        return not self._least_epochs(trial) <= len(trial.epochs) < trial.candidate.epochs

    def _begin(self, trial: Trial) -> bool:
        self.train(trial, self._least_epochs(trial))
        return True

    def _least_epochs(self, trial: Trial) -> int:
        epochs = trial.candidate.epochs
        # Nothing foretells the end of a training that is longer than all before it.
        is_longest = all(
            other.candidate.epochs < epochs for other in self.trials.values() if other.number < trial.number
        )
        if trial.baseline or is_longest or self.search.pruner == "none":
            return epochs
        return min(max(early_epochs(epochs), self.search.prune_after), epochs)
