"""Replays searches on the table of wirings by recipes, and writes replays.csv.

    python -m experiments.recipe_table.replay

The table has one seed for each cell. So a pick is judged by what the other cells of its wiring and of its recipe
predict for it, which shares none of its own luck.
"""

import csv
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import parallel_config

from experiments.pooled_search.tables import table_of
from experiments.recipe_table.measure import RECIPE_KEYS, WIRING_KEYS
from nas_altcalc.commands.replay import compare, real_search
from nas_altcalc.searching.table import Table

HERE, TRAININGS, REPEATS = Path(__file__).parent, 9, 60


def read(part: str) -> Table:
    rows = pd.read_csv(HERE / f"{part}.csv")
    final, keys = rows[rows.epoch == 3], [*WIRING_KEYS, *RECIPE_KEYS[:3]]
    codes, values = zip(*(pd.factorize(final[key]) for key in keys), strict=True)
    seen = [rows[measure].to_numpy().reshape(-1, 1, 3) for measure in ("cider", "val_loss")]
    scores = final.cider.to_numpy().reshape(6, 6)  # [recipes, wirings]
    by_recipe, by_wiring = ((scores.sum(axis, keepdims=True) - scores) / 5 for axis in (1, 0))
    rest = (scores.sum() - 5 * by_recipe - 5 * by_wiring - scores) / 25
    predicted = np.broadcast_to((by_recipe + by_wiring - rest).reshape(-1, 1, 1), seen[0].shape)
    recipe = {key: column.tolist() for key, column in zip(keys[-3:], values[-3:], strict=True)}
    return table_of(np.array(codes).T, np.hstack([seen[0], predicted]), np.hstack([seen[1]] * 2), recipe=recipe)


def main() -> None:
    strategies = {
        "pooled": partial(real_search, trials=TRAININGS),
        "TPE with halving": partial(real_search, sampler="tpe"),
    }
    with (HERE / "replays.csv").open("w", newline="") as file, parallel_config("sequential"):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["part", "strategy", "gain", "lead", "sampling_margin"])
        for part in ("develop", "report"):
            replayed = compare(read(part), strategies, TRAININGS, REPEATS, points=3)
            for outcome in replayed.outcomes:
                figures = (
                    replayed.blind_regret - outcome.regret[-1],
                    -outcome.at_the_end.difference,
                    outcome.sampling_margin,
                )
                writer.writerow([part, outcome.name, *(f"{figure:z.4f}" for figure in figures)])


if __name__ == "__main__":
    main()
