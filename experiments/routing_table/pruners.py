"""Which pruner settings make the search cheapest? Replays each against the table, and writes pruners.csv.

    python experiments/routing_table/pruners.py

Up-Down is near the table's top and has many spellings, so that any sampler soon hits it, and the table's CPU seconds
come from two machines. Each setting is therefore replayed again without either: on the models with several channels,
where every epoch costs the same.
"""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import pandas as pd

from nas_altcalc.commands.replay import Strategies, compare, real_search
from nas_altcalc.searching.table import Table, read_table

HERE = Path(__file__).parent
TRIALS, REPEATS = 20, 300
SETTINGS: Strategies = {"no pruning": partial(real_search, sampler="tpe", pruner="none")} | {
    f"{signal} after {after} by {factor}": partial(
        real_search, sampler="tpe", prune_on=signal, prune_after=after, prune_factor=factor
    )
    for signal, (after, factor) in product(("cider", "val_loss"), ((1, 2), (1, 3), (1, 4), (2, 2)))
}


def tables() -> Iterator[tuple[str, Table]]:
    yield "all", read_table(HERE / "flickr8k.csv", None, None)
    with TemporaryDirectory() as folder:
        rows = pd.read_csv(HERE / "flickr8k.csv", dtype=str).query("`architecture.channels` != '1'")
        rows.assign(cpu_seconds=1).to_csv(Path(folder, "several.csv"), index=False)
        yield "several channels", read_table(Path(folder, "several.csv"), None, None)


def main() -> None:
    gaps = [f"{when}_{part}" for when in ("third", "end") for part in ("gap", "low", "high")]
    rows: list[list[object]] = [["models", "strategy", "trials", "mean_regret", "final_regret", *gaps]]
    for name, table in tables():
        for outcome in compare(table, SETTINGS, TRIALS, REPEATS).outcomes:
            figures = (
                outcome.trials,
                fmean(outcome.regret),
                outcome.regret[-1],
                *outcome.at_a_third,
                *outcome.at_the_end,
            )
            rows.append([name, outcome.name, *(round(figure, 4) for figure in figures)])
    with (HERE / "pruners.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
