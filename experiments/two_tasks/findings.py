"""Do captioning and pronunciation agree on what helps? Prints Markdown tables, whose intervals are all 95%.

    python -m experiments.two_tasks.findings [TABLES]

TABLES holds the captioning.csv and pronunciation.csv that `run.py` wrote. By default it is this script's folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from experiments.routing_table.findings import RESAMPLES, Estimate, around, over_models, rank_correlation

GAIN = {"captioning": 100, "pronunciation": -100}  # to points of CIDEr or of word accuracy, so that more is better
TWO = "`architecture.channels` == 2"
# Each is set against one channel of LSTMs, under `per_channel` rules and the mean. With one channel, the merge and
# `merged` change nothing, whatever a trial's row says.
CHOICES = {
    **{
        f"`cell: {cell}`": f"`architecture.cell` == '{cell}'"
        for cell in ("gru", "layer_norm_lstm", "mogrifier", "slstm")
    },
    "`residual: true`": "`architecture.residual`",
    "`joint_lstm: true`": "`architecture.joint_lstm`",
    "`channels: 2`": TWO,
    "`attention: merged`": f"{TWO} and `routing.attention` == 'merged'",
    "`language: merged`": f"{TWO} and `routing.language` == 'merged'",
    "`language: circular`": "`routing.language` == 'circular'",
    **{f"`merge: {merge}`": f"{TWO} and `routing.merge` == '{merge}'" for merge in ("max", "learned", "concat")},
}


def read(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For each model that both tasks have trained: which of `CHOICES` it makes, and its two last scores."""
    ends = {}
    for task in GAIN:
        rows = pd.read_csv(folder / f"{task}.csv").query("state == 'COMPLETE' and epoch == epoch.max()")
        ends[task] = rows.set_index("number").sort_index()
    scores = pd.DataFrame({task: GAIN[task] * rows.cider for task, rows in ends.items()}).dropna()
    first, second = (rows.loc[scores.index].filter(regex=r"^(architecture|routing)\.") for rows in ends.values())
    if not first.equals(second):
        sys.exit(f"The tables in {folder} are of different models. Both searches need the same space and seed.")
    return pd.DataFrame({name: first.eval(test) for name, test in CHOICES.items()}), scores


def fit(made: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each choice's effect with the others held fixed, by least squares: [choices, tasks]."""
    return np.linalg.lstsq(made - made.mean(0), scores - scores.mean(0), rcond=None)[0]


def effects(made: pd.DataFrame, scores: pd.DataFrame) -> dict[str, list[tuple[Estimate, bool]]]:
    """For each task, and for their difference in units of each one's spread: every effect, and whether it is clear.

    Errors come from resampling the models. Clear allows 5% false discoveries among the choices.
    """

    def measure(rows: np.ndarray) -> np.ndarray:
        own = scores.to_numpy()[rows]
        found = fit(made.to_numpy(float)[rows], own)
        return np.column_stack([found, (found / own.std(0, ddof=1)) @ [1, -1]])

    draws = np.random.RandomState(0).randint(len(made), size=(RESAMPLES, len(made)))
    values, errors = measure(np.arange(len(made))), np.std([measure(draw) for draw in draws], axis=0, ddof=1)
    freedom = len(made) - made.shape[1] - 1
    clear = stats.false_discovery_control(2 * stats.t.sf(np.abs(values) / errors, freedom), axis=0) < 0.05
    return {
        name: [(around(value, error, freedom), bool(is_clear)) for value, error, is_clear in zip(*row, strict=True)]
        for name, *row in zip(made, values, errors, clear, strict=True)
    }


def agreement(made: pd.DataFrame, scores: pd.DataFrame) -> dict[str, Estimate]:
    """Rank correlations of the two tasks' scores over the models."""
    cells = made.filter(like="cell").to_numpy(float)

    def within_cells(rows: np.ndarray) -> float:
        own, kinds = rows[:, :2], rows[:, 2:]
        return rank_correlation(*(own - kinds @ fit(kinds, own)).T)

    return {
        "As they are": over_models(lambda rows: rank_correlation(*rows.T), scores.to_numpy()),
        "With each cell's mean taken out": over_models(within_cells, np.column_stack([scores, cells])),
    }


def shown(estimate: Estimate, digits: int, bold: bool = False) -> str:
    value, low, high = (f"{figure:+.{digits}f}" for figure in estimate)
    return f"{f'**{value}**' if bold else value} ({low} to {high})"


def main(folder: Path) -> None:
    made, scores = read(folder)
    print(scores.describe().round(1).to_string(), end="\n\n")
    print("| Choice | Models | Captioning | Pronunciation | Difference |\n|---|---|---|---|---|")
    for name, row in effects(made, scores).items():
        cells = (shown(estimate, digits, clear) for (estimate, clear), digits in zip(row, (1, 1, 2), strict=True))
        print("", name, made[name].sum(), *cells, "", sep=" | ")
    print("\n| The models' scores | Rank correlation of the tasks |\n|---|---|")
    for name, estimate in agreement(made, scores).items():
        print(f"| {name} | {shown(estimate, 2)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
