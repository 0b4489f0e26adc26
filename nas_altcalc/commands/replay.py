"""Replaying searches against a table of finished trainings, to compare samplers and pruners.

Each search begins with one of the table's seeds, and pays the CPU seconds of the epochs that it asks for. Its pick is
judged by the seeds that it did not see.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import optuna
from joblib import Parallel, cpu_count, delayed
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from nas_altcalc.display import GAP, TEXT, Block, Displayed, PrintedTable, dataframe, duration
from nas_altcalc.executors import TableExecutor
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, Progress, no_progress
from nas_altcalc.runs import Ledger, Loop, Request, Trial, TrialLog
from nas_altcalc.runs.study import quiet_optuna
from nas_altcalc.searching import search_policy
from nas_altcalc.searching.table import Table, read_table
from nas_altcalc.space import Overrides, SpaceSource
from nas_altcalc.space.settings import Search
from nas_altcalc.training.records import Epoch, Metric
from nas_altcalc.views.charts import plotly_figure
from nas_altcalc.views.figures import regret_curves

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_TRAININGS = 1_000_000  # repeats times trials
_POINTS = 30  # of a curve; a multiple of 3, so that one lies at a third
_Z = 1.96
_SEARCHES_PER_PROCESS = 30  # at least, so that they take longer than its start
_MAX_MISSES = 200  # draws in a row that the table lacks, after which a plain search gives up
_HALVING_KEYS = {"search.prune_on", "search.prune_factor"}  # which the pooled sampler ignores
METRIC = Metric("score", higher_is_better=True, examples="examples")  # as a table holds it
REFERENCE = "plain TPE"


class Gap(NamedTuple):
    """A regret minus plain TPE's final one, with its 95% interval. Below 0 is better."""

    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Outcome:
    name: str
    regret: list[float]  # the mean over repeats, at each of the replay's `compute`
    trials: float  # begun, on average
    at_a_third: Gap  # of the compute
    at_the_end: Gap
    sampling_margin: float = 0.0  # half the width that its interval would have if the table's scores were exact


@dataclass(frozen=True)
class Replay(Displayed):
    candidates: int
    seeds: int
    repeats: int
    compute: list[float]  # in trainings of average length
    training_seconds: float  # that length
    blind_regret: float  # of a candidate drawn at random, without any training
    outcomes: list[Outcome]

    @property
    def sentence(self) -> str:
        return (
            f"{self.candidates} candidates, {self.seeds} seeds; {self.repeats} searches with each strategy, "
            f"each with {duration(self.compute[-1] * self.training_seconds)} of CPU time."
        )

    def table(self) -> PrintedTable:
        columns = {"strategy": TEXT, "trials": "{:.1f}", "regret": "{:.4f}"}
        columns |= {"against plain TPE": GAP, "with a third of the compute": GAP}
        rows = [
            (
                outcome.name,
                outcome.trials,
                outcome.regret[-1],
                outcome.at_the_end if outcome.name != REFERENCE else None,
                outcome.at_a_third,
            )
            for outcome in self.outcomes
        ]
        caption = (
            "Regret is the best score less the pick's, both on seeds that the search did not see. A blind pick has "
            f"{self.blind_regret:.4f}.\nThe last two columns are differences from plain TPE's final regret, with 95% "
            "intervals; below 0 is better."
        )
        return PrintedTable.of(columns, rows, caption)

    def to_dataframe(self, curves: bool = False) -> "DataFrame":
        """Return a row for each strategy, or with `curves` a row for each strategy and amount of compute."""
        if not curves:
            return dataframe(self.table().records())
        rows = [
            {"strategy": outcome.name, "compute": compute, "regret": regret}
            for outcome in self.outcomes
            for compute, regret in zip(self.compute, outcome.regret, strict=True)
        ]
        return dataframe(rows)

    def blocks(self) -> Iterable[Block | None]:
        return [self.sentence, self.table()]


def replay(
    table: PathLike,
    out: PathLike | None = None,
    *,
    space: SpaceSource | None = None,
    trials: int = 20,
    repeats: int = 60,
    overrides: Overrides = None,
    encoding: str | None = None,
    progress: Progress = no_progress,
    force: bool = False,
) -> Replay:
    """Search `table` `repeats` times with each strategy, with the compute of `trials` whole trainings.

    `overrides` sets keys under `search`, which otherwise are the defaults. `out` takes the plot, as an HTML page.
    """
    if min(trials, repeats) < 1 or trials * repeats > MAX_TRAININGS:
        raise InputError(f"--trials and --repeats must be at least 1, and their product at most {MAX_TRAININGS:,}.")
    overrides = dict(overrides or {})
    for key in overrides:
        if not key.startswith("search."):
            raise InputError(f"`{key}` cannot change in a replay, since the trainings are done. Set keys of `search`.")
    output = None if out is None else check_output(out, "replay", [Path(table)], inputs=[space], force=force)
    sampler = "tpe" if _HALVING_KEYS & overrides.keys() else Search().sampler
    defaults = {"search.sampler": sampler, "search.pruner": Search().pruner}
    measured = read_table(Path(table), space, defaults | overrides, encoding)
    if not measured.cpu_seconds.all():
        raise InputError(f"{table} has epochs of 0 `cpu_seconds`, so compute cannot be measured.")
    strategies: Strategies = {
        "nas-altcalc": real_search,
        "nas-altcalc, no pruning": partial(real_search, pruner="none"),
    }
    result = compare(measured, strategies, trials, repeats, progress)
    if output:
        curves = {outcome.name: outcome.regret for outcome in result.outcomes}
        figure = plotly_figure(regret_curves(result.compute, curves, result.blind_regret))
        output.write(figure.to_html(include_plotlyjs=True, config={"displaylogo": False}))
    return result


class Pick(NamedTuple):
    row: int = -1  # in the table; -1 before the search has a pick
    seeds: int = 1  # of that candidate which the search has seen


class Trace:
    """What one search would have picked within each of `budgets`, which are CPU seconds in rising order."""

    def __init__(self, budgets: np.ndarray) -> None:
        self._budgets = budgets
        self._picks: list[Callable[[], Pick]] = [Pick] * len(budgets)
        self.trials = 0  # that it began

    def record(self, seconds: float, pick: Callable[[], Pick], trials: int) -> bool:
        """Return whether compute is left. `pick` is called later, and only if a budget ends before the next record."""
        passed = int(np.searchsorted(self._budgets, seconds * (1 - 1e-9)))
        self._picks[passed:] = [cache(pick)] * (len(self._budgets) - passed)
        self.trials = trials
        return bool(seconds < self._budgets[-1] * (1 - 1e-9))

    def picks(self) -> list[Pick]:
        return [pick() for pick in self._picks]


Strategy = Callable[[Table, int, int, Trace], None]  # given the index of its first seed, and the sampler's seed
Strategies = dict[str, Strategy]  # by name


def real_search(table: Table, first_seed: int, sampler_seed: int, trace: Trace, **changes: object) -> None:
    """Run this package's loop and policy, with the table as their executor. `changes` are keys of `search`."""
    search = table.search.model_copy(update={"seed": sampler_seed, "seeds": 1, "trials": len(table.rows)} | changes)
    ledger = Ledger()
    policy = search_policy(TrialLog(ledger, METRIC, search.seeds), table, search)

    def look_up(request: Request) -> list[Epoch]:
        further = request.seed - request.candidate.config.training.seed
        return table.epochs(request.candidate, (first_seed + further) % table.seeds)

    def pick(trials: list[Trial]) -> Pick:
        trial = policy.pick(trials)
        return Pick(table.rows[trial.candidate.identity], len(trial.histories)) if trial else Pick()

    def after_epoch() -> bool:
        trials = [trial for trial in policy.trials.values() if trial.epochs]
        return trace.record(executor.seconds, partial(pick, trials), len(trials))

    executor = TableExecutor(look_up, after_epoch)
    Loop(policy, ledger).run(executor)


def plain_search(
    table: Table, first_seed: int, sampler_seed: int, trace: Trace, sampler: Callable[..., BaseSampler]
) -> None:
    """Run Optuna as it comes: it may repeat a candidate, and prunes none. An impossible point costs it nothing."""
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=sampler_seed))
    scores = table.score[:, first_seed, -1]
    tried, seconds, misses = [], 0.0, 0
    while misses < _MAX_MISSES:
        trial = study.ask(table.distributions)
        candidate = table.at(trial.params)
        if candidate is None:
            study.tell(trial, state=TrialState.PRUNED)  # TPE learns to avoid these, and ignores failures
            misses += 1
            continue
        row = table.rows[candidate.identity]
        study.tell(trial, scores[row])
        tried.append(row)
        seconds, misses = seconds + table.cpu_seconds[row, first_seed].sum(), 0
        if not trace.record(seconds, partial(Pick, max(tried, key=lambda row: scores[row])), len(tried)):
            return


def compare(
    table: Table,
    strategies: Strategies,
    trials: int,
    repeats: int,
    progress: Progress = no_progress,
    points: int = _POINTS,
) -> Replay:
    """Return the outcomes of `strategies`, and after them those of plain TPE and of random search."""
    candidates, seeds, _ = table.score.shape
    training_seconds = float(table.cpu_seconds.sum(2).mean())
    compute = np.linspace(0, trials, points + 1)[1:]
    repeats = math.ceil(repeats / seeds) * seeds  # each seed comes first equally often
    strategies = strategies | {
        REFERENCE: partial(plain_search, sampler=TPESampler),
        "random search": partial(plain_search, sampler=RandomSampler),
    }

    workers = max(min(cpu_count(), repeats * len(strategies) // _SEARCHES_PER_PROCESS), 1)
    jobs = [(name, part.tolist()) for name in strategies for part in np.array_split(np.arange(repeats), workers)]
    calls = (delayed(_repeat)(table, strategies[name], part, compute * training_seconds) for name, part in jobs)
    searches: dict[str, list[tuple[list[Pick], int]]] = {name: [] for name in strategies}
    for (name, _), results in zip(jobs, Parallel(workers, return_as="generator")(calls), strict=True):
        searches[name] += results
        progress("Replaying", sum(map(len, searches.values())), len(strategies) * repeats)

    judge = _Judge(table, np.array([picks[-1] for picks, _ in searches[REFERENCE]]))
    outcomes = []
    for name, results in searches.items():
        picks = np.array([picks for picks, _ in results])  # [repeats, points, 2]
        outcome = Outcome(
            name,
            regret=[float(judge.regrets(picks[:, point]).mean()) for point in range(points)],
            trials=float(np.mean([begun for _, begun in results])),
            at_a_third=judge.gap(picks[:, points // 3 - 1]),
            at_the_end=judge.gap(picks[:, -1]),
            sampling_margin=judge.sampling_margin(picks[:, -1]),
        )
        outcomes.append(outcome)
    return Replay(candidates, seeds, repeats, compute.tolist(), training_seconds, judge.blind_regret, outcomes)


def _repeat(table: Table, strategy: Strategy, repeats: list[int], budgets: np.ndarray) -> list[tuple[list[Pick], int]]:
    """Return each search's picks, and the number of trials that it began."""
    results = []
    with quiet_optuna():
        for repeat in repeats:
            trace = Trace(budgets)
            strategy(table, repeat % table.seeds, table.search.seed + repeat, trace)
            results.append((trace.picks(), trace.trials))
    return results


class _Judge:
    """Gives a pick its held-out score: the mean final score on the seeds that its search did not see.

    Picks are arrays [repeats, 2] of a `Pick`'s fields. Repeat `r` began with seed `r % seeds`.
    """

    def __init__(self, table: Table, reference: np.ndarray) -> None:
        final = table.score[..., -1].T  # [seeds, candidates]
        self._seeds, self._reference = table.seeds, reference
        self._seed_variance = float(final.var(0, ddof=1).mean())
        # Picks are judged on differing seeds, so what a seed adds to all candidates is taken out.
        final = final - final.mean(1, keepdims=True)
        self._best = ((final.sum(0) - final) / (self._seeds - 1)).max(1)  # by the seed that a search began with
        self._final = np.hstack([final, np.zeros((self._seeds, 1))])  # so that row -1 is a blind pick
        self.blind_regret = float(self._best.mean())

    def regrets(self, picks: np.ndarray) -> np.ndarray:
        held_out = (self._seed_weights(picks) * self._final.T[picks[:, 0]]).sum(1)
        return self._best[np.arange(len(picks)) % self._seeds] - held_out

    def gap(self, picks: np.ndarray) -> Gap:
        """The interval covers the samplers' luck, and the noise of the trainings that judge the picks."""
        weights = self._score_weights(picks) - self._score_weights(self._reference)
        noise = _Z * np.sqrt(self._seed_variance * np.square(weights).sum())
        mean, margin = float(self._differences(picks).mean()), float(np.hypot(self.sampling_margin(picks), noise))
        return Gap(mean, mean - margin, mean + margin)

    def sampling_margin(self, picks: np.ndarray) -> float:
        return _Z * float(np.sqrt(self._differences(picks).var(ddof=1) / len(picks)))

    def _differences(self, picks: np.ndarray) -> np.ndarray:
        return self.regrets(picks) - self.regrets(self._reference)

    def _seed_weights(self, picks: np.ndarray) -> np.ndarray:
        """Return [repeats, seeds]: each seed's weight in a pick's held-out score."""
        order = (np.arange(self._seeds) - np.arange(len(picks))[:, None]) % self._seeds
        unseen = order >= picks[:, 1:]
        return unseen / unseen.sum(1, keepdims=True)

    def _score_weights(self, picks: np.ndarray) -> np.ndarray:
        """Return [candidates, seeds]: each final score's weight in the picks' mean held-out score."""
        weights = np.zeros_like(self._final.T)
        np.add.at(weights, picks[:, 0], self._seed_weights(picks) / len(picks))
        return weights[:-1] + weights[-1] / (len(weights) - 1)
