"""What the routing table says, as Markdown tables. All intervals are 95%.

python experiments/routing_table/findings.py
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

HERE = Path(__file__).parent
RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame  # of the complete trials

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(pd.read_csv(path, dtype={"fingerprint": str}).query("state == 'COMPLETE'"))

    def by_seed(self, measure: str = "cider", epoch: int | None = None) -> pd.DataFrame:
        """Return a row for each model and a column for each seed; by default the final CIDEr."""
        rows = self.rows[self.rows.epoch == (epoch or self.rows.epoch.max())]
        return rows.pivot(index="fingerprint", columns="seed", values=measure)

    @cached_property
    def models(self) -> pd.DataFrame:
        models = self.rows.groupby("fingerprint").first()
        return models.assign(cider=self.by_seed().mean(axis=1))


def around(value: float, error: float, freedom: int) -> Estimate:
    margin = stats.t.ppf(0.975, freedom) * error
    return Estimate(value, value - margin, value + margin)


def over_models(statistic: Callable[[np.ndarray], float], rows: np.ndarray) -> Estimate:
    """Return a statistic with a percentile bootstrap over the models, which are the rows."""
    draws = np.random.RandomState(0).randint(len(rows), size=(RESAMPLES, len(rows)))
    return Estimate(statistic(rows), *np.nanpercentile([statistic(rows[draw]) for draw in draws], [2.5, 97.5]))


def seed_variance(final: np.ndarray) -> float:
    return float(final.var(axis=1, ddof=1).mean())


def model_deviation(final: np.ndarray) -> float:
    """Return the deviation of the models' true means: that of the measured ones, less the seeds' share in it."""
    return float(np.sqrt(max(final.mean(axis=1).var(ddof=1) - seed_variance(final) / final.shape[1], 0)))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(stats.rankdata([first, second], axis=1))[0, 1])


def spreads(table: Table) -> dict[str, Estimate]:
    def agreement(final: np.ndarray) -> float:
        return float(np.mean([rank_correlation(*pair) for pair in combinations(final.T, 2)]))

    final = table.by_seed().to_numpy()
    return {
        "Deviation between models": over_models(model_deviation, final),
        "Deviation between seeds": over_models(lambda rows: np.sqrt(seed_variance(rows)), final),
        "Rank correlation of two seeds": over_models(agreement, final),
    }


def gains(before: Table, after: Table) -> dict[str, Estimate]:
    """Return the gains of the models in both tables, by architecture. Up-Down has no output dropout to lose."""
    gained = (after.by_seed() - before.by_seed()).dropna().drop(before.models.query("baseline == 'up_down'").index)
    architecture = before.models.routing.str.split().str[0]
    variance, freedom = seed_variance(gained.to_numpy()), gained.size - len(gained)  # pooled over all architectures
    return {
        f"{name} ({len(group)} models)": around(float(group.mean(axis=None)), np.sqrt(variance / group.size), freedom)
        for name, group in gained.groupby(architecture)
    }


def signals(table: Table, shared: pd.DataFrame | None) -> dict[str, Estimate]:
    """Return the rank correlation of each signal of one seed with the mean final CIDEr of the other seeds."""
    final = table.by_seed()
    seeds = final.shape[1]
    others = (final.to_numpy().sum(axis=1, keepdims=True) - final.to_numpy()) / (seeds - 1)
    candidates = {}
    for epoch in sorted(table.rows.epoch.unique()):
        candidates[f"CIDEr after epoch {epoch}"] = table.by_seed("cider", epoch).to_numpy()
        candidates[f"Validation loss after epoch {epoch}"] = -table.by_seed("val_loss", epoch).to_numpy()
    if shared is not None and set(final.index) <= set(shared.index):
        candidates["CIDEr with shared weights"] = np.tile(shared.loc[final.index, ["cider"]], seeds)
        candidates["Validation loss with shared weights"] = -np.tile(shared.loc[final.index, ["val_loss"]], seeds)

    def correlation(rows: np.ndarray) -> float:
        return float(np.mean([rank_correlation(rows[:, seed], rows[:, seeds + seed]) for seed in range(seeds)]))

    return {name: over_models(correlation, np.hstack([signal, others])) for name, signal in candidates.items()}


def show(title: str, estimates: dict[str, Estimate], form: str = "+.3f") -> None:
    print(f"\n| {title} | Estimate | Interval |\n|---|---|---|")
    for name, (value, low, high) in estimates.items():
        print(f"| {name} | {value:{form}} | {low:{form}} to {high:{form}} |")


def describe(title: str, table: Table, shared: pd.DataFrame | None = None) -> None:
    print(f"\n# {title}: {len(table.models)} models, {table.rows.cpu_seconds.sum() / 3600:.1f} CPU hours")
    show("Final CIDEr", spreads(table), ".3f")
    show("Signal", signals(table, shared), ".2f")


def main() -> None:
    table, without = Table.read(HERE / "flickr8k.csv"), Table.read(HERE / "no_output_dropout.csv")
    shared = pd.read_csv(HERE / "shared_weights.csv", dtype={"fingerprint": str}).set_index("fingerprint")
    describe("With the paper's output dropout", table, shared)
    describe("Without it", without)
    show("Gain from dropping it", gains(table, without))


if __name__ == "__main__":
    main()
