"""Trains twelve wirings of one size with the same six recipes, for 600 steps each, and writes a row an epoch.

    python experiments/recipe_table/measure.py flickr8k.h5 develop

The parts `develop` and `report` hold six wirings each, so that a sampler is never reported on what it was made on.
`readout` tries the normalised readout at several output scales. The same command goes on from the rows that are there.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from nas_altcalc.routing import count_parameters
from nas_altcalc.space import load_space
from nas_altcalc.tasks import open_task
from nas_altcalc.training.trainer import Trainer

FIXED = {
    "architecture": {"hidden_size": 64, "embedding_size": 64, "attention_size": 32},
    "training": {"epochs": 3, "steps_per_epoch": 200, "output_dropout": "none"},
    "search": {"match_parameters": 510_000},
}
WIRING_KEYS = "architecture.channels", "architecture.joint_lstm", "routing.attention", "routing.language"
WIRING_KEYS += "routing.merge", "routing.gates"
WIRINGS = {
    "develop": [
        (1, False, "per_channel", "per_channel", "sum", "none"),  # Up-Down
        (1, True, "per_channel", "circular", "sum", "none"),
        (2, True, "merged", "circular", "sum", "cascaded"),  # NTTUD-v1
        (3, False, "merged", "merged", "sum", "cascaded"),  # NTTUD-v2
        (2, False, "per_channel", "per_channel", "mean", "none"),
        (1, False, "per_channel", "from_attention", "sum", "none"),
    ],
    "report": [
        (1, True, "per_channel", "per_channel", "sum", "cascaded"),
        (1, True, "per_channel", "from_attention", "sum", "none"),
        (2, False, "merged", "merged", "sum", "cascaded"),
        (2, False, "merged", "per_channel", "mean", "none"),
        (2, True, "per_channel", "circular", "mean", "none"),
        (2, True, "merged", "merged", "sum", "none"),
    ],
}
RECIPE_KEYS = "training.learning_rate", "training.dropout", "architecture.output_scale", "architecture.readout"
RECIPES = [
    (0.008, 0.1, 4),
    (0.008, 0.1, 1),
    (0.008, 0.1, 16),
    (0.008, 0.0, 2),
    (0.004, 0.3, 1),
    (0.016, 0.4, 4),
]


def points(part: str) -> Iterator[dict[str, Any]]:
    """Each has a seed of its own, so that no two share their luck."""
    wirings = WIRINGS["develop" if part == "readout" else part]
    recipes = [(*recipe, "sum") for recipe in RECIPES]
    if part == "readout":
        recipes = [(0.008, 0.1, scale, "normalised") for scale in (1, 4)]
    first_seed = 1000 * ["develop", "report", "readout"].index(part)
    cells = [(*wiring, *recipe) for recipe in recipes for wiring in wirings]
    for seed, cell in enumerate(cells, start=first_seed):
        yield dict(zip((*WIRING_KEYS, *RECIPE_KEYS), cell, strict=True)) | {"training.seed": seed}


def main(data: str, part: str) -> None:
    torch.set_num_threads(1)
    task, table = open_task(str(Path(data).resolve())), Path(__file__).with_name(f"{part}.csv")
    done = {int(row["seed"]) for row in csv.DictReader(table.read_text().splitlines())} if table.exists() else set()
    for point in points(part):
        if point["training.seed"] in done:
            continue
        config = load_space(FIXED | {"data": data}, point).on_data(task.dimensions).config({})
        trainer = Trainer(config, task, torch.device("cpu"))
        cell = {"seed": point.pop("training.seed"), **point, "parameters": count_parameters(config, task.dimensions)}
        rows = [
            cell
            | {"epoch": epoch.epoch, "cider": round(epoch.score, 5), "val_loss": round(epoch.val_loss, 4)}
            | {"cpu_seconds": round(epoch.cpu_seconds, 1)}
            for epoch in [trainer.run_epoch() for _ in range(config.training.epochs)]
        ]
        with table.open("a", newline="") as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
