"""A search in which the pooled model chooses between a new candidate, the rest of a training and another seed."""

from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from nas_altcalc.routing import model_key
from nas_altcalc.runs import Candidates, Proposal, Request, Study, Trial
from nas_altcalc.runs.loop import Failure
from nas_altcalc.searching.policies.search import SearchPolicy
from nas_altcalc.searching.pooled.assessment import RunModel
from nas_altcalc.searching.pooled.decisions import JointWorths, Rivalry
from nas_altcalc.searching.pooled.encoding import Points
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.observations import early_epochs, failed
from nas_altcalc.space.recipes import shape_of
from nas_altcalc.space.settings import Search

HALVING_KEYS = ("prune_on", "prune_factor")  # of `search`; they steer the other samplers' pruner
_GOES_ON, _HOPELESS = 0.3, 0.01  # a paused trial's chances of being better than the leader
_MOST_PAUSED = 20  # since each keeps a checkpoint
_MOST_FROM_ONE_FIT = 128  # decisions
_COST_OF_A_STACK = 3.0  # in members. A GPU's time would say 20, which leaves too many shapes untried.
_CONTENDERS = 20  # complete trials that may get a further seed


class PooledPolicy(SearchPolicy):
    """Each trial brings the budget of `search.seeds` whole trainings. What one leaves unspent goes to the others."""

    def __init__(
        self,
        study: Study,
        candidates: Candidates,
        search: Search,
        sources: Sequence[Source] = (),
    ) -> None:
        super().__init__(study, candidates, search)
        self.model = RunModel(candidates, study.metric, sources)
        self._in_order = candidates.in_order()
        self._failed_a_further_seed: set[int] = set()

    def pick(self, trials: Sequence[Trial]) -> Trial | None:
        return self.model.assess(trials).pick

    def plan(self, wanted: int) -> None:
        if owed := next(filter(self._is_owed, self._paused()), None):
            self._begin(owed)
        elif self._may_begin() and (baseline := self.next_baseline()):
            self._begin(self.add(baseline))
        elif not self._decide(wanted) and not self.open:
            for trial in self._paused():
                self.finish(trial, "PRUNED")

    def review(self, trial: Trial) -> None:
        self.pause(trial)

    def on_end(self, request: Request, failure: Failure | None) -> None:
        if failure and request.trial is not None and self.trials[request.trial].state == "COMPLETE":
            self._failed_a_further_seed.add(request.trial)
        super().on_end(request, failure)

    def _decide(self, wanted: int) -> bool:
        """Whether it has asked for a training."""
        trainings = self.model.trainings(self.trials.values(), self.open)
        # A failure counts as a very poor score, so that the search avoids its like. The estimates leave it out.
        failures = [failed(self.model.describe(trial)) for trial in self.trials.values() if trial.state == "FAIL"]
        rivalry = self.model.rivalry(self.model.model.refit(trainings + failures), self.trials.values())
        by_key = {self.model.describe(trial).key: trial for trial in self.trials.values()}
        ranking = [by_key[candidate.key] for candidate in rivalry.ranking]
        # A running training is taken to go on to its end, so that it can.
        spent = sum(1 if one.running_until else len(one.scores) / one.epochs for one in trainings)
        savings = min(len(self.trials), self.search.trials) * self.search.seeds - spent + 1e-9
        rivals = self._rivals(rivalry, ranking, _MOST_PAUSED + wanted - 1)
        if wanted > 1 and self._fill_stacks(rivalry, rivals, savings, min(wanted, _MOST_FROM_ONE_FIT)):
            return True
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

    def _fill_stacks(self, rivalry: Rivalry, rivals: list[tuple[Trial, float]], savings: float, wanted: int) -> bool:
        """Many decisions from one fit. A shape that is not yet under way needs a stack, and costs more."""
        chances = {trial.number: chance for trial, chance in rivals}
        options = [trial for trial, _ in rivals if self._may_go_on(trial) and len(rivals) > 1]
        untried, points, weights = self.model.pool(rivalry, self._rng(), options)
        weights[: len(options)] = [
            np.inf if trial.state == "WAITING" and chances[trial.number] > _GOES_ON else 1 / self._cost(trial)
            for trial in options
        ]
        weights[: len(options)] *= self.search.seeds
        shapes = np.array([*map(shape_of, [*(trial.params for trial in options), *untried])])
        under_way = (self.trials[request.trial] for request in self.open if request.trial is not None)
        has_stack = np.isin(shapes, list({shape_of(trial.params) for trial in under_way}))
        models, batch, asked = {trial.model for trial in self.trials.values()}, JointWorths(rivalry, points), 0
        most_seeds = self.candidates.most_seeds
        while asked < wanted and weights.any():
            weights[len(options) :] *= not self.is_ending()  # the last trials wait for the leader
            best = int((batch.worths() * weights / np.where(has_stack, 1, _COST_OF_A_STACK)).argmax())
            is_open, weights[best] = weights[best] > 0, 0
            if best < len(options):
                if not is_open or self._cost(options[best]) > savings:
                    continue
                savings -= self._cost(options[best])
                self._go_on(trial := options[best])
                if trial.state == "COMPLETE" and self._further_seed(trial) - min(trial.histories) < most_seeds:
                    weights[best] = self.search.seeds  # yet another seed may join the batch
            else:
                proposal = self.model.proposal(untried[best - len(options)]) if is_open else None
                if not proposal or not self.is_new(proposal):
                    continue
                if self._owes_models(models) and model_key(proposal.candidate.config) in models:
                    continue
                self._begin(trial := self.add(proposal))
                models.add(trial.model)
            batch.expect(best)
            has_stack |= shapes == shapes[best]
            asked += 1
        return asked > 0

    def _owes_models(self, models: set[str]) -> bool:
        left = self.search.trials - len(self.trials) - len(self.candidates.baselines)  # which are tuned at the end
        return self.search.trials // 2 - len(models) >= left

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.search.seed, len(self.trials)])

    def _best_untried(self, rivalry: Rivalry) -> tuple[Proposal, Points, float] | None:
        """Recipes promise more than wirings do, and would take every trial. So half are kept for distinct models.

        Those come last, since by then a new model gets the best recipe.
        """
        untried = self.model.untried(rivalry, self.trials.values(), self._rng())
        best, models = next(untried, None), {trial.model for trial in self.trials.values()}
        if not best or not self._owes_models(models):
            return best
        new = (found for found in chain([best], untried) if model_key(found[0].candidate.config) not in models)
        return next(new, best)

    def _rivals(self, rivalry: Rivalry, ranking: list[Trial], most_paused: int) -> list[tuple[Trial, float]]:
        """Those with a chance of beating the leader, the likeliest first. Paused trials without one are pruned."""
        trials = [trial for trial in ranking if trial.state == "COMPLETE"][:_CONTENDERS] + self._paused()
        chances = rivalry.chances([self.model.describe(trial) for trial in trials]) if trials else np.zeros(0)
        rivals = [(trials[place], chances[place]) for place in np.argsort(-chances) if chances[place] > _HOPELESS]
        kept = [trial.number for trial, _ in rivals if trial.state == "WAITING"][:most_paused]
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
        self.train(trial, trial.candidate.epochs, [self._further_seed(trial)] if trial.state == "COMPLETE" else None)
        return True

    def _further_seed(self, trial: Trial) -> int:
        """The first that has not ended and is not under way."""
        taken = {seed for seed, history in trial.histories.items() if len(history) >= trial.candidate.epochs}
        taken |= {request.seed for request in self.open if request.trial == trial.number}
        return next(seed for seed in count(min(trial.histories)) if seed not in taken)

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
