"""What the routing table says, as Markdown tables. All intervals are 95%.

    python experiments/routing_table/findings.py [FOLDER]

FOLDER holds flickr8k.csv, and perhaps sizes.csv, no_output_dropout.csv and shared_weights.csv. By default it is this
script's.
"""

import sys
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
CHOICES = r"^(?:architecture|routing)\."
TWINS_APART = "{channels: [per_channel, per_channel]}"
CHANGES = (  # a choice, from one value to another
    ("architecture.channels", "1", "2"),
    ("architecture.channels", "2", "3"),
    ("architecture.joint_lstm", "False", "True"),
    ("routing.attention", "per_channel", "merged"),
    ("routing.language", "per_channel", "merged"),
    ("routing.language", "per_channel", "circular"),
    ("routing.merge", "sum", "mean"),
    ("routing.gates", "none", "cascaded"),
)
PAPER_ORDER = (("nttud_v1", "up_down"), ("nttud_v2", "up_down"), ("nttud_v1", "nttud_v2"))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame  # of the complete trials

    @classmethod
    def read(cls, path: Path) -> Self:
        # Choices are read as text: one empty cell would turn a column's 1 into 1.0.
        choices = pd.read_csv(path, dtype=str).filter(regex=CHOICES).replace(TWINS_APART, "per_channel")
        return cls(pd.read_csv(path, dtype={"fingerprint": str}).assign(**choices).query("state == 'COMPLETE'"))

    def by_seed(self, measure: str = "cider", epoch: int | None = None) -> pd.DataFrame:
        """A row for each model and a column for each seed; by default the final CIDEr."""
        rows = self.rows[self.rows.epoch == (epoch or self.rows.epoch.max())]
        return rows.pivot(index="fingerprint", columns="seed", values=measure)

    @cached_property
    def models(self) -> pd.DataFrame:
        models = self.rows.groupby("fingerprint").first()
        return models.assign(cider=self.by_seed().mean(axis=1))

    def contrast(self, weights: pd.Series) -> Estimate:
        """A weighted sum of models' means. The grid is complete, so the seeds are the only thing drawn."""
        final = self.by_seed()
        freedom = final.size - len(final)
        error = np.sqrt(seed_variance(final.to_numpy()) * np.square(weights).sum() / final.shape[1])
        return around(float((weights * self.models.cider).sum()), error, freedom)


def around(value: float, error: float, freedom: int) -> Estimate:
    margin = stats.t.ppf(0.975, freedom) * error
    return Estimate(value, value - margin, value + margin)


def over_models(statistic: Callable[[np.ndarray], float], rows: np.ndarray) -> Estimate:
    """With a percentile bootstrap over the models, which are the rows."""
    draws = np.random.RandomState(0).randint(len(rows), size=(RESAMPLES, len(rows)))
    return Estimate(statistic(rows), *np.nanpercentile([statistic(rows[draw]) for draw in draws], [2.5, 97.5]))


def seed_variance(final: np.ndarray) -> float:
    return float(final.var(axis=1, ddof=1).mean())


def model_deviation(final: np.ndarray) -> float:
    """Of the models' true means: that of the measured ones, less the seeds' share in it."""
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


def every_spelling(choices: pd.DataFrame) -> pd.DataFrame:
    """With one channel, several choices give one model, and the table names only one of them."""
    lone = "`architecture.channels` == '1'"
    for key, values, where in (
        ("routing.attention", ("per_channel", "merged"), lone),
        ("routing.language", ("per_channel", "merged"), f"{lone} and `routing.language` != 'circular'"),
        ("routing.merge", ("sum", "mean"), lone),
        ("routing.gates", ("none", "cascaded"), f"{lone} and `architecture.joint_lstm` == 'False'"),
    ):
        if key in choices:
            spellings = (choices.query(where).assign(**{key: value}) for value in values)
            choices = pd.concat([choices, *spellings], ignore_index=True).drop_duplicates()
    return choices


def effects(table: Table) -> dict[str, Estimate]:
    """Each is the mean over the pairs of models that differ in one choice alone."""
    in_grid = table.models.filter(regex=CHOICES).dropna()  # a baseline outside it has no choices
    choices, found = every_spelling(in_grid.reset_index()), {}
    for key, before, after in CHANGES:
        if key not in choices:
            continue
        others = [column for column in choices if column not in (key, "fingerprint")]
        pairs = choices[choices[key] == before].merge(choices[choices[key] == after], on=others)
        pairs = pairs.query("fingerprint_x != fingerprint_y").drop_duplicates(["fingerprint_x", "fingerprint_y"])
        if len(pairs):
            weights = pairs.fingerprint_y.value_counts().sub(pairs.fingerprint_x.value_counts(), fill_value=0)
            found[f"`{key}`: {before} to {after} ({len(pairs)} pairs)"] = table.contrast(weights / len(pairs))
    return found


def paper_order(table: Table) -> dict[str, Estimate]:
    preset = {name: fingerprint for fingerprint, name in table.models.baseline.dropna().items()}
    return {f"{a} minus {b}": table.contrast(pd.Series({preset[a]: 1, preset[b]: -1})) for a, b in PAPER_ORDER}


def against_own_size(table: Table, sizes: Table) -> pd.DataFrame:
    """Each model's lead over a line through all Up-Downs, of final CIDEr on the logarithm of their size."""
    rows = pd.concat([table.rows.query("baseline == 'up_down'"), sizes.rows])
    rows = rows[rows.epoch == rows.epoch.max()]
    (slope, level), covariance = np.polyfit(np.log(rows.parameters), rows.cider, 1, cov=True)
    final, size = table.by_seed(), np.log(table.models.parameters)
    line_variance = covariance[0, 0] * size**2 + 2 * covariance[0, 1] * size + covariance[1, 1]
    error = np.sqrt(seed_variance(final.to_numpy()) / final.shape[1] + line_variance)
    lead, freedom = table.models.cider - level - slope * size, final.size - len(final)
    # Many models are compared, so a verdict allows 5% false discoveries among them all.
    clear = stats.false_discovery_control(2 * stats.t.sf(abs(lead / error), freedom)) < 0.05
    estimate = around(lead, error, freedom)
    columns = {"lead": lead, "low": estimate.low, "high": estimate.high, "clear": clear}
    return table.models[["routing", "parameters", "cider"]].assign(**columns).sort_values("lead", ascending=False)


def gains(before: Table, after: Table) -> dict[str, Estimate]:
    """Of the models that both tables hold, by architecture. Up-Down, which has no output dropout, is left out."""
    gained = (after.by_seed() - before.by_seed()).dropna().drop(before.models.query("baseline == 'up_down'").index)
    architecture = before.models.routing.str.split().str[0]
    variance, freedom = seed_variance(gained.to_numpy()), gained.size - len(gained)  # pooled over all architectures
    return {
        f"{name} ({len(own)} models)": around(float(own.mean(axis=None)), np.sqrt(variance / own.size), freedom)
        for name, own in gained.groupby(architecture)
    }


def signals(table: Table, shared: pd.DataFrame | None) -> dict[str, Estimate]:
    """Each signal of one seed, against the mean final CIDEr of the other seeds."""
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


def read_shared(folder: Path) -> pd.DataFrame | None:
    path = folder / "shared_weights.csv"
    return pd.read_csv(path, dtype={"fingerprint": str}).set_index("fingerprint") if path.exists() else None


def show(title: str, estimates: dict[str, Estimate], form: str = "+.3f") -> None:
    print(f"\n| {title} | Estimate | Interval |\n|---|---|---|")
    for name, (value, low, high) in estimates.items():
        print(f"| {name} | {value:{form}} | {low:{form}} to {high:{form}} |")


def describe(title: str, table: Table, sizes: Table | None, shared: pd.DataFrame | None = None) -> None:
    print(f"\n# {title}: {len(table.models)} models, {table.rows.cpu_seconds.sum() / 3600:.1f} CPU hours")
    show("Final CIDEr", spreads(table), ".3f")
    show("The paper's order", paper_order(table))
    show("Change", effects(table))
    show("Signal", signals(table, shared), ".2f")
    if sizes is not None:
        print(f"\n{against_own_size(table, sizes).round(3).to_string()}")


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE
    table = Table.read(folder / "flickr8k.csv")
    sizes = Table.read(path) if (path := folder / "sizes.csv").exists() else None
    describe("With the paper's output dropout", table, sizes, read_shared(folder))
    if (path := folder / "no_output_dropout.csv").exists():
        describe("Without it", without := Table.read(path), sizes)
        show("Gain from dropping it", gains(table, without))


if __name__ == "__main__":
    main()
