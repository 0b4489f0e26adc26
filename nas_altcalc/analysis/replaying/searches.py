"""Searches against a table. Each sees one seed, and pays the CPU seconds of each epoch that it asks for."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from nas_altcalc.analysis.replaying.table import Table
from nas_altcalc.tuning.distributions import distributions, params_of, point_of
from nas_altcalc.tuning.proposals import Proposer
from nas_altcalc.tuning.pruning import pruner_of, standing_after
from nas_altcalc.tuning.run_folder import quiet_optuna

_MOST_MISSES = 200  # proposals in a row that the table lacks, after which a plain search gives up


class Tried(NamedTuple):
    candidate: int
    epochs: int


class Product:
    """This package's search, with `StudyDriver`'s calls to the proposer and the pruner."""

    def __init__(self, table: Table, **changes: object) -> None:
        self._table, self._search = table, table.space.search.model_copy(update=changes)
        self._proposer = Proposer(table.space)

    def __call__(self, seen: int, sampler_seed: int) -> Iterator[Tried]:
        table, search = self._table, self._search.model_copy(update={"seed": sampler_seed})
        proposer = self._proposer.anew(search)
        study = optuna.create_study(direction="maximize", pruner=pruner_of(search), sampler=RandomSampler())  # unasked
        choices, tried = distributions(table.space), set[int | None]([None])
        for draw in count():
            if (point := proposer.propose(study, lambda point: table.find(point) not in tried, draw)) is None:
                return
            tried.add(candidate := table.find(point))
            assert candidate is not None
            study.enqueue_trial(params_of(point))
            trial = study.ask(choices)
            ciders, losses = table.cider[candidate, seen].tolist(), table.val_loss[candidate, seen].tolist()
            for epoch, (cider, loss) in enumerate(zip(ciders, losses, strict=True), start=1):
                trial.report(standing_after(search, [cider], [loss]), epoch)
                if trial.should_prune() and epoch < len(ciders):
                    study.tell(trial, state=TrialState.PRUNED)
                    break
            else:
                study.tell(trial, ciders[-1])
            yield Tried(candidate, epoch)


class Plain:
    """Optuna as it comes: it may repeat a candidate, and prunes none. A point that cannot exist costs it nothing."""

    def __init__(self, table: Table, sampler: type[TPESampler] | type[RandomSampler]) -> None:
        self._table, self._sampler = table, sampler

    def __call__(self, seen: int, sampler_seed: int) -> Iterator[Tried]:
        table, misses = self._table, 0
        study = optuna.create_study(direction="maximize", sampler=self._sampler(seed=sampler_seed))
        choices = distributions(table.space)
        while misses < _MOST_MISSES:
            trial = study.ask(choices)
            if (candidate := table.find(point_of(table.space, trial.params))) is None:
                study.tell(trial, state=TrialState.PRUNED)  # TPE learns to avoid these, and ignores failures
                misses += 1
            else:
                study.tell(trial, table.cider[candidate, seen, -1])
                misses = 0
                yield Tried(candidate, table.cider.shape[2])


Strategy = Callable[[int, int], Iterator[Tried]]  # from the seed that it sees, and the sampler's
Strategies = dict[str, Callable[[Table], Strategy]]  # by name; each is built in the process that runs it

REFERENCE = "plain TPE"
BASELINES: Strategies = {
    REFERENCE: partial(Plain, sampler=TPESampler),
    "random search": partial(Plain, sampler=RandomSampler),
}


class Searched(NamedTuple):
    picks: np.ndarray  # the best complete trial within each budget, or -1 before there is one
    trials: int  # that it began


def search_often(
    table: Table, build: Callable[[Table], Strategy], repeats: list[int], budgets: np.ndarray
) -> list[Searched]:
    """`budgets` are CPU seconds, in rising order. The repeats see the table's seeds in turn."""
    strategy, seeds, first = build(table), table.cider.shape[1], table.space.search.seed
    with quiet_optuna():
        return [_within(table, strategy(n % seeds, first + n), n % seeds, budgets) for n in repeats]


def _within(table: Table, search: Iterator[Tried], seen: int, budgets: np.ndarray) -> Searched:
    picks, spent, best, begun = np.full(len(budgets), -1), 0.0, -np.inf, 0
    for candidate, epochs in search:
        spent, begun = spent + table.cpu_seconds[candidate, seen, :epochs].sum(), begun + 1
        if epochs == table.cider.shape[2] and table.cider[candidate, seen, -1] > best:
            best = table.cider[candidate, seen, -1]
            picks[budgets >= spent * (1 - 1e-9)] = candidate
        if spent >= budgets[-1] * (1 - 1e-9):
            break
    return Searched(picks, begun)
