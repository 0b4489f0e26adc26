"""Many replayed searches, judged by the seeds that they did not see."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from joblib import Parallel, cpu_count, delayed

from nas_altcalc.commands.replay.searches import BASELINES, REFERENCE, Pick, Strategies, own_search, search_often
from nas_altcalc.commands.replay.table import Table, read_table
from nas_altcalc.display.interactive import plotly_figure
from nas_altcalc.display.notebook import Block, Displayed
from nas_altcalc.display.tables import GAP, TEXT, PrintedTable, dataframe, duration
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, Progress, no_progress
from nas_altcalc.searching.policies.pooled import HALVING_KEYS
from nas_altcalc.space import Overrides, SpaceSource
from nas_altcalc.space.settings import Search
from nas_altcalc.views.figures import regret_curves

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_TRAININGS = 1_000_000  # repeats times trials
_POINTS = 30  # of a curve; a multiple of 3, so that one lies at a third
_Z = 1.96
_WORTH_A_PROCESS = 30  # searches, which take longer than its start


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
        """A row for each strategy. With `curves`, a row for each strategy and amount of compute."""
        if not curves:
            return dataframe(self.table().records())
        points = (
            (outcome.name, *point)
            for outcome in self.outcomes
            for point in zip(self.compute, outcome.regret, strict=True)
        )
        return dataframe([{"strategy": name, "compute": compute, "regret": regret} for name, compute, regret in points])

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
    if others := [key for key in overrides or {} if not key.startswith("search.")]:
        raise InputError(
            f"`{others[0]}` cannot change in a replay, since the trainings are done. Set keys of `search`."
        )
    output = None if out is None else check_output(out, "replay", [Path(table)], inputs=[space], force=force)
    defaults = {f"search.{key}": getattr(Search(), key) for key in ("sampler", "pruner")}
    if {f"search.{key}" for key in HALVING_KEYS} & set(overrides or {}):
        defaults["search.sampler"] = "tpe"  # the default sampler would ignore what is being tried out
    measured = read_table(Path(table), space, defaults | dict(overrides or {}), encoding)
    if not measured.cpu_seconds.all():
        raise InputError(f"{table} has epochs of 0 `cpu_seconds`, so compute cannot be measured.")
    ours: Strategies = {"nas-altcalc": own_search, "nas-altcalc, no pruning": partial(own_search, pruner="none")}
    result = compare(measured, ours, trials, repeats, progress)
    if output:
        curves = {outcome.name: outcome.regret for outcome in result.outcomes}
        figure = plotly_figure(regret_curves(result.compute, curves, result.blind_regret))
        output.write(figure.to_html(include_plotlyjs=True, config={"displaylogo": False}))
    return result


def compare(
    table: Table,
    strategies: Strategies,
    trials: int,
    repeats: int,
    progress: Progress = no_progress,
    points: int = _POINTS,
) -> Replay:
    """The outcomes of `strategies`, and after them the baselines'."""
    candidates, seeds, _ = table.score.shape
    training_seconds = float(table.cpu_seconds.sum(2).mean())
    compute = np.linspace(0, trials, points + 1)[1:]
    repeats = -(-repeats // seeds) * seeds  # each seed is seen equally often

    picks, begun = _search_all(table, strategies | BASELINES, repeats, compute * training_seconds, progress)
    judge = _Judge(table, picks[REFERENCE][:, -1])
    outcomes = [
        Outcome(
            name,
            regret=[float(judge.regrets(own[:, point]).mean()) for point in range(points)],
            trials=float(begun[name].mean()),
            at_a_third=judge.gap(own[:, points // 3 - 1]),
            at_the_end=judge.gap(own[:, -1]),
            sampling_margin=judge.sampling_margin(own[:, -1]),
        )
        for name, own in picks.items()
    ]
    return Replay(candidates, seeds, repeats, compute.tolist(), training_seconds, judge.blind_regret, outcomes)


def _search_all(
    table: Table, strategies: Strategies, repeats: int, budgets: np.ndarray, progress: Progress
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """For each strategy, its picks [repeats, budgets, 2] and the trials that it began."""
    workers = max(min(cpu_count(), repeats * len(strategies) // _WORTH_A_PROCESS), 1)
    tasks = [(name, part.tolist()) for name in strategies for part in np.array_split(np.arange(repeats), workers)]
    calls = (delayed(search_often)(table, strategies[name], part, budgets) for name, part in tasks)
    results = Parallel(workers, return_as="generator")(calls)
    searches: dict[str, list[tuple[list[Pick], int]]] = {name: [] for name in strategies}
    for (name, _), part in zip(tasks, results, strict=True):
        searches[name] += part
        progress("Replaying", sum(map(len, searches.values())), len(strategies) * repeats)
    return (
        {name: np.array([picks for picks, _ in own]) for name, own in searches.items()},
        {name: np.array([trials for _, trials in own]) for name, own in searches.items()},
    )


class _Judge:
    """Repeat `r` began with seed `r % seeds`. A pick's worth is its mean final score on the seeds not seen of it.

    Picks are arrays [repeats, 2] of a `Pick`'s fields.
    """

    def __init__(self, table: Table, reference: np.ndarray) -> None:
        final = table.score[..., -1].T  # [seeds, candidates]
        self._seeds, self._reference = table.seeds, reference
        self._seed_variance = float(final.var(0, ddof=1).mean())
        # Picks are judged on differing seeds, so what a seed adds to all candidates is taken out.
        final = final - final.mean(1, keepdims=True)
        self._best = ((final.sum(0) - final) / (self._seeds - 1)).max(1)  # by the seed that a search began with
        self._final = np.hstack([final, np.zeros((self._seeds, 1))])  # so that -1 is a blind pick
        self.blind_regret = float(self._best.mean())

    def regrets(self, picks: np.ndarray) -> np.ndarray:
        worth = (self._unseen(picks) * self._final.T[picks[:, 0]]).sum(1)
        return self._best[np.arange(len(picks)) % self._seeds] - worth

    def gap(self, picks: np.ndarray) -> Gap:
        """The interval holds the luck of the samplers, and that of the table's trainings which judge the picks."""
        of_trainings = self._seed_variance * np.square(self._weights(picks) - self._weights(self._reference)).sum()
        margin = float(np.hypot(self.sampling_margin(picks), _Z * np.sqrt(of_trainings)))
        return Gap(mean := float(self._differences(picks).mean()), mean - margin, mean + margin)

    def sampling_margin(self, picks: np.ndarray) -> float:
        return _Z * float(np.sqrt(self._differences(picks).var(ddof=1) / len(picks)))

    def _differences(self, picks: np.ndarray) -> np.ndarray:
        return self.regrets(picks) - self.regrets(self._reference)

    def _unseen(self, picks: np.ndarray) -> np.ndarray:
        """[repeats, seeds]: each seed's weight in a pick's worth."""
        turn = (np.arange(self._seeds) - np.arange(len(picks))[:, None]) % self._seeds
        unseen = turn >= picks[:, 1:]
        return unseen / unseen.sum(1, keepdims=True)

    def _weights(self, picks: np.ndarray) -> np.ndarray:
        """[candidates, seeds]: each final score's weight in the picks' mean worth."""
        weights = np.zeros_like(self._final.T)
        np.add.at(weights, picks[:, 0], self._unseen(picks) / len(picks))
        return weights[:-1] + weights[-1] / (len(weights) - 1)
