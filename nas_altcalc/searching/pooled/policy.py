"""A search in which the pooled model chooses between a new candidate, the rest of a training and another seed."""

from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from nas_altcalc.routing import model_key
from nas_altcalc.runs import Candidate, Candidates, Request, Trial, TrialLog
from nas_altcalc.runs.loop import Failure
from nas_altcalc.searching.policy import SearchPolicy
from nas_altcalc.searching.pooled.acquisition import Acquisition, BatchAcquisition
from nas_altcalc.searching.pooled.assessment import Assessment, RunModel
from nas_altcalc.searching.pooled.encoding import Points
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.observations import early_epochs, failed
from nas_altcalc.space.recipes import shape_of
from nas_altcalc.space.settings import Search

_RESUME_ABOVE, _PRUNE_BELOW = 0.3, 0.01  # a paused trial's probability of being better than the leader
_MAX_PAUSED = 20  # since each keeps a checkpoint
_MAX_COMPLETE_CONTENDERS = 20  # that may get a further seed
_MAX_BATCH = 128  # decisions from one fit
_NEW_STACK_COST = 3.0  # in members. A GPU's time would say 20, which leaves too many shapes untried.

Contenders = dict[int, float]  # by trial, the probability of being better than the leader; the highest comes first


class PooledPolicy(SearchPolicy):
    """Each trial brings the budget of `search.seeds` whole trainings. What one leaves unspent goes to the others."""

    def __init__(self, log: TrialLog, candidates: Candidates, search: Search, sources: Sequence[Source] = ()) -> None:
        super().__init__(log, candidates, search)
        self.model = RunModel(candidates, log.metric, sources)
        self._in_order = candidates.in_order()
        self._failed_a_further_seed: set[int] = set()

    def pick(self, trials: Sequence[Trial]) -> Trial | None:
        return Assessment(self.model, trials).pick

    def plan(self, wanted: int) -> None:
        interrupted = next(filter(self._was_interrupted, self.waiting_trials()), None)
        baseline = self.next_baseline() if self._has_budget() else None
        if interrupted:
            self.train(interrupted, self._min_epochs(interrupted))
        elif baseline:
            self._begin(baseline)
        else:
            self._acquire(wanted)
        if not self.pending:  # nothing is left that could make a paused trial worth resuming
            for trial in self.waiting_trials():
                self.finish(trial, "PRUNED")

    def review(self, trial: Trial) -> None:
        self.pause(trial)

    def on_end(self, request: Request, failure: Failure | None) -> None:
        if failure and request.trial is not None and self.trials[request.trial].state == "COMPLETE":
            self._failed_a_further_seed.add(request.trial)
        super().on_end(request, failure)

    def _acquire(self, wanted: int) -> None:
        """Fit the model, prune the hopeless trials, and ask for the best trainings."""
        model, trials = self.model, self.trials.values()
        trainings = model.trainings(trials, self.pending)
        # A failure counts as a very poor score, so that the search avoids its like. The estimates leave it out.
        failures = [failed(model.input_of(trial)) for trial in trials if trial.state == "FAIL"]
        acquisition = model.acquisition(model.refit(trainings + failures), trials)
        by_key: dict[object, Trial] = {model.input_of(trial).key: trial for trial in trials}
        complete = [by_key[item.key] for item in acquisition.ranking if by_key[item.key].state == "COMPLETE"]
        # In whole trainings. A pending training is counted to its end, so that it can always get there.
        spent = sum(1 if item.pending_until else len(item.scores) / item.epochs for item in trainings)
        savings = min(len(trials), self.search.trials) * self.search.seeds - spent + 1e-9

        contenders = self._contenders(acquisition, complete, max_paused=_MAX_PAUSED + wanted - 1)
        pending_before = len(self.pending)
        if wanted > 1:
            self._acquire_batch(acquisition, contenders, savings, min(wanted, _MAX_BATCH))
        if len(self.pending) == pending_before:
            self._acquire_one(acquisition, contenders, savings, leader=next(iter(complete), None))

    def _contenders(self, acquisition: Acquisition, complete: list[Trial], max_paused: int) -> Contenders:
        """Return the trials that may beat the leader, and prune the paused trials that are not among them."""
        trials = complete[:_MAX_COMPLETE_CONTENDERS] + self.waiting_trials()
        if not trials:
            return {}
        probabilities = acquisition.probability_better([self.model.input_of(trial) for trial in trials])
        likely = {
            trials[index].number: probabilities[index]
            for index in np.argsort(-probabilities)
            if probabilities[index] > _PRUNE_BELOW
        }
        kept = [number for number in likely if self.trials[number].state == "WAITING"][:max_paused]
        for trial in self.waiting_trials():
            if trial.number not in kept:
                self.finish(trial, "PRUNED")
        return {number: likely[number] for number in likely if self.trials[number].state != "PRUNED"}

    def _acquire_one(
        self, acquisition: Acquisition, contenders: Contenders, savings: float, leader: Trial | None
    ) -> None:
        affordable = [self.trials[number] for number in contenders if self._cost(self.trials[number]) <= savings]
        paused = next((trial for trial in affordable if trial.state == "WAITING"), None)
        if paused and contenders[paused.number] > _RESUME_ABOVE:
            self._extend(paused)
            return

        candidate, improvement = None, 0.0
        if self._has_budget() and not self.awaits_leader():
            baseline = self.retuned_baseline(leader)
            if baseline:
                self._begin(baseline)
                return
            candidate, improvement = self._best_untried(acquisition)
        extensible = [trial for trial in affordable if self._can_extend(trial)]
        if extensible and len(contenders) > 1:  # with one contender, the leader is beyond doubt
            costs = [self._cost(trial) / self.search.seeds for trial in extensible]
            per_cost = acquisition.expected_improvement(self.model.points_of(extensible)) / costs
            if candidate is None or per_cost.max() > improvement:
                self._extend(extensible[per_cost.argmax()])
                return
        if candidate:
            self._begin(candidate)

    def _best_untried(self, acquisition: Acquisition) -> tuple[Candidate | None, float]:
        """Return the best new candidate with its expected improvement, or the next in order if the pool has none."""
        suggestions = self.model.suggestions(acquisition, self.trials.values(), self._rng())
        best = next(suggestions, None)
        if best is None:
            return next(filter(self.is_new, self._in_order), None), np.inf
        models = {trial.model for trial in self.trials.values()}
        if self._needs_new_model(models):
            new = (item for item in chain([best], suggestions) if model_key(item.candidate.config) not in models)
            best = next(new, best)
        return best.candidate, best.expected_improvement

    def _acquire_batch(self, acquisition: Acquisition, contenders: Contenders, savings: float, wanted: int) -> None:
        """Make many decisions from one fit, to fill stacks. A shape that has no stack yet costs more."""
        tried = [self.trials[number] for number in contenders if len(contenders) > 1]
        tried = [trial for trial in tried if self._can_extend(trial)]
        pool = acquisition.pool(self.model.listed, self._rng())
        untried = [self.model.encoding.params_at(indices) for indices in pool.indices]

        # The options are `tried` and then `untried`. A weight is a factor on the expected improvement; 0 closes it.
        batch = BatchAcquisition(acquisition, Points.concatenate([self.model.points_of(tried), pool.points]))
        weights = np.concatenate([[self._weight(trial, contenders[trial.number]) for trial in tried], pool.weights])
        shapes = np.array([shape_of(params) for params in [*(trial.params for trial in tried), *untried]])
        has_stack = np.isin(shapes, list({shape_of(trial.params) for trial in self.pending_trials()}))
        models = {trial.model for trial in self.trials.values()}
        while wanted:
            if self.is_ending():  # the last trials wait for the leader
                weights[len(tried) :] = 0
            best = int((batch.expected_improvement() * weights / np.where(has_stack, 1, _NEW_STACK_COST)).argmax())
            if weights[best] == 0:
                return
            weights[best] = 0
            if best < len(tried):
                trial = tried[best]
                if self._cost(trial) > savings:
                    continue
                savings -= self._cost(trial)
                self._extend(trial)
                seeds = self._next_seed(trial) - min(trial.histories)
                if trial.state == "COMPLETE" and seeds < self.candidates.max_seeds:
                    weights[best] = self.search.seeds  # yet another seed may join the batch
            else:
                candidate = self.model.candidate_at(untried[best - len(tried)])
                if candidate is None or not self.is_new(candidate):
                    continue
                if self._needs_new_model(models) and model_key(candidate.config) in models:
                    continue
                models.add(self._begin(candidate).model)
            batch.add_pending(best)
            has_stack |= shapes == shapes[best]
            wanted -= 1

    def _weight(self, trial: Trial, probability_better: float) -> float:
        if trial.state == "WAITING" and probability_better > _RESUME_ABOVE:
            return np.inf
        return 1 / self._cost(trial) * self.search.seeds

    def _needs_new_model(self, models: set[str]) -> bool:
        """Return whether the remaining trials must all go to new models, for there to be half as many as trials.

        Recipes promise more than wirings do, and would take every trial. New models come last, and so get the best one.
        """
        remaining = self.search.trials - len(self.trials) - len(self.candidates.baselines)  # those are retuned last
        return self.search.trials // 2 - len(models) >= remaining

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.search.seed, len(self.trials)])

    def _has_budget(self) -> bool:
        return len(self.trials) < self.search.trials

    def _begin(self, candidate: Candidate) -> Trial:
        trial = self.add(candidate)
        self.train(trial, self._min_epochs(trial))
        return trial

    def _min_epochs(self, trial: Trial) -> int:
        """Return the number of epochs that a trial gets before it may be paused."""
        epochs = trial.candidate.epochs
        # Nothing foretells the end of a training that is longer than all before it.
        earlier = (other for other in self.trials.values() if other.number < trial.number)
        if trial.baseline or self.search.pruner == "none" or all(other.candidate.epochs < epochs for other in earlier):
            return epochs
        return min(max(early_epochs(epochs), self.search.prune_after), epochs)

    def _was_interrupted(self, trial: Trial) -> bool:
        """Return whether a waiting trial stopped before its minimum number of epochs, or just after its last one."""
        return not self._min_epochs(trial) <= len(trial.epochs) < trial.candidate.epochs

    def _can_extend(self, trial: Trial) -> bool:
        if trial.number in self._failed_a_further_seed or any(item.trial == trial.number for item in self.pending):
            return False
        return trial.state == "WAITING" or trial.seeds < self.candidates.max_seeds

    def _extend(self, trial: Trial) -> None:
        """Train a paused trial to its end, or a complete trial with one more seed."""
        seeds = [self._next_seed(trial)] if trial.state == "COMPLETE" else None
        self.train(trial, trial.candidate.epochs, seeds)

    def _cost(self, trial: Trial) -> float:
        """Return the cost of `_extend`, in whole trainings."""
        return self.search.seeds * (1 - len(trial.epochs) / trial.candidate.epochs) or 1

    def _next_seed(self, trial: Trial) -> int:
        """Return the trial's first seed that has not ended and is not pending."""
        taken = {seed for seed, history in trial.histories.items() if len(history) >= trial.candidate.epochs}
        taken |= {request.seed for request in self.pending if request.trial == trial.number}
        return next(seed for seed in count(min(trial.histories)) if seed not in taken)
