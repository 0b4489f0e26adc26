"""Searches against a table. Each begins with one of its seeds, and pays the CPU seconds of the epochs it asks for."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from nas_altcalc.commands.replay.table import Table
from nas_altcalc.executors.table import TableExecutor
from nas_altcalc.runs import Ledger, Loop, Request, Study, Trial
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.searching.policies import search_policy
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.task import Metric

METRIC = Metric("score", higher_is_better=True, examples="examples")  # as a table holds it
_MOST_MISSES = 200  # proposals in a row that the table lacks, after which a plain search gives up


class Pick(NamedTuple):
    place: int = -1  # in the table; -1 before the search has a pick
    seeds: int = 1  # of that candidate which the search has seen


class Searched:
    """What a search would have picked within each of `budgets`, which are CPU seconds in rising order."""

    def __init__(self, budgets: np.ndarray) -> None:
        self._budgets = budgets
        self._picks: list[Callable[[], Pick]] = [Pick] * len(budgets)
        self.trials = 0  # that it began

    def note(self, seconds: float, pick: Callable[[], Pick], trials: int) -> bool:
        """Gives whether any compute is left. `pick` is called later, and only if a budget ends before the next note."""
        passed = int(np.searchsorted(self._budgets, seconds * (1 - 1e-9)))
        self._picks[passed:] = [cache(pick)] * (len(self._budgets) - passed)
        self.trials = trials
        return bool(seconds < self._budgets[-1] * (1 - 1e-9))

    def picks(self) -> list[Pick]:
        return [pick() for pick in self._picks]


def own_search(table: Table, seen: int, sampler_seed: int, searched: Searched, **changes: object) -> None:
    """This package's search: the real loop and policy, with the table as their executor."""
    search = table.search.model_copy(update={"seed": sampler_seed, "seeds": 1, "trials": len(table.keys)} | changes)
    storage, ledger = InMemoryStorage(), Ledger()
    name = optuna.create_study(storage=storage, direction="maximize", sampler=RandomSampler()).study_name
    policy = search_policy(Study(storage, name, ledger, search.seeds, METRIC), table, search)

    def look_up(request: Request) -> list[Epoch]:
        further = request.seed - request.candidate.config.training.seed
        return table.epochs(request.candidate, (seen + further) % table.seeds)

    def pick(trials: list[Trial]) -> Pick:
        trial = policy.pick(trials)
        return Pick(table.place(trial.candidate), len(trial.histories)) if trial else Pick()

    def note() -> bool:
        trials = [trial for trial in policy.trials.values() if trial.epochs]
        return searched.note(executor.seconds, partial(pick, trials), len(trials))

    executor = TableExecutor(look_up, note)
    Loop(policy, ledger).run(executor)


def plain_search(
    table: Table, seen: int, sampler_seed: int, searched: Searched, sampler: Callable[..., BaseSampler]
) -> None:
    """Optuna as it comes: it may repeat a candidate, and prunes none. A point that cannot exist costs it nothing."""
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=sampler_seed))
    tried, seconds, misses = list[int](), 0.0, 0
    while misses < _MOST_MISSES:
        trial = study.ask(table.distributions)
        if (proposal := table.at(trial.params)) is None:
            study.tell(trial, state=TrialState.PRUNED)  # TPE learns to avoid these, and ignores failures
            misses += 1
            continue
        tried.append(place := table.place(proposal.candidate))
        study.tell(trial, table.score[place, seen, -1])
        seconds, misses = seconds + table.cpu_seconds[place, seen].sum(), 0
        best = max(tried, key=lambda row: table.score[row, seen, -1])
        if not searched.note(seconds, partial(Pick, best), len(tried)):
            return


Strategy = Callable[[Table, int, int, Searched], None]  # given the seed that it begins with, and the sampler's
Strategies = dict[str, Strategy]  # by name

REFERENCE = "plain TPE"
BASELINES: Strategies = {
    REFERENCE: partial(plain_search, sampler=TPESampler),
    "random search": partial(plain_search, sampler=RandomSampler),
}


def search_often(
    table: Table, strategy: Strategy, repeats: list[int], budgets: np.ndarray
) -> list[tuple[list[Pick], int]]:
    """Each search's picks, and the trials that it began. The repeats begin with the table's seeds in turn."""
    results = []
    with quiet_optuna():
        for repeat in repeats:
            strategy(table, repeat % table.seeds, table.search.seed + repeat, searched := Searched(budgets))
            results.append((searched.picks(), searched.trials))
    return results
