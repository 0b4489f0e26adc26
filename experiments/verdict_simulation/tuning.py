"""How often equal models are called different when each was tuned on noisy scores, and how wide the interval is.

    python -m experiments.verdict_simulation.tuning TRAININGS.jsonl > experiments/verdict_simulation/tuning.csv

Each line of the file is a finished training, with its `part`, `label`, `config`, `val` by epoch, and its test score
`by_image` as float16 in base64. Both models of a pair come from one world, so any lead is luck.

In the world `measured`, a training is drawn from the measured ones of its recipe, whatever their routing. In the others
the true scores are a fit to one architecture's validation scores, times a factor, and a training's noise is that of a
measured one. No measured training varied the weight decay, so a step from its best value is assumed to cost 0.005.
"""

import argparse
import base64
import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from nas_altcalc import load_config
from nas_altcalc.routing import Config
from nas_altcalc.runs import Candidate, Request
from nas_altcalc.space.recipes import DECAY, DROPOUT, OPTIMIZER, RATE, SCALE, TUNABLE, BuiltInRanges
from nas_altcalc.verdict.models import Model, changed
from nas_altcalc.verdict.statistics import Difference, look_level
from nas_altcalc.verdict.tuning import tune

EFFORTS = ((5, 5), (3, 24), (5, 24), (8, 12), (24, 24), (96, 96))  # trainings of tuning, and seeds
FACTORS = {"flat": 0, "mild": 0.5, "as fitted": 1, "sharp": 3}
DECAYS, DECAY_COST = (0.0, 0.03, 0.1, 0.3, 1.0), 0.005

Recipe = tuple[float, float, float]  # the rate, the dropout and the output scale
World = Callable[[Config, int], np.ndarray]  # so many trainings, each its validation score and then its test scores


def recipe_of(config: Config) -> Recipe:
    return config.training.learning_rate, config.training.dropout, config.architecture.output_scale


def read(path: Path) -> dict[tuple[str, str], dict[Recipe, np.ndarray]]:
    """By part and label, then by recipe, [trainings, 1 + images]. The routings count as one model."""
    groups: dict[Any, Any] = defaultdict(lambda: defaultdict(list))
    for row in map(json.loads, path.read_text().splitlines()):
        training, scale = row["config"]["training"], row["config"]["architecture"]["output_scale"]
        by_image = np.frombuffer(base64.b64decode(row["by_image"]), np.float16)
        model = row["part"], "" if row["part"] == "routings" else row["label"]
        groups[model][training["learning_rate"], training["dropout"], scale].append(
            [row["val"][-1], *by_image.tolist()]
        )
    return {model: {recipe: np.array(rows) for recipe, rows in recipes.items()} for model, recipes in groups.items()}


def terms(recipe: Recipe) -> np.ndarray:
    """Two values of a key show no peak. So the scale stops helping at 4, and dropout is linear."""
    rate, scale = math.log2(recipe[0] / 0.008), min(math.log2(recipe[2]), 2)
    return np.array([1, rate, recipe[1], scale, rate * scale, rate**2])


def fitted_world(scores: dict[Recipe, np.ndarray], factor: float, noise: np.ndarray, rng: np.random.Generator) -> World:
    weights = np.linalg.lstsq([terms(recipe) for recipe in scores], [rows[0, 0] for rows in scores.values()])[0]

    def trainings(config: Config, count: int) -> np.ndarray:
        decay = DECAY_COST * (DECAYS.index(config.training.weight_decay) - 2.5) ** 2
        return factor * (terms(recipe_of(config)) @ weights - decay) + rng.choice(noise, count)

    return trainings


class DrawnTrainings:
    """What tuning asks of `Trainings`."""

    run = SimpleNamespace(metric=SimpleNamespace(sign=1))

    def __init__(self, world: World) -> None:
        self._world, self._scores = world, dict[Request, np.ndarray]()

    def fresh(self, config: Config, purpose: str, index: int) -> Request:
        request = Request(Candidate.of(config), index + 1000 * (purpose == "test"), 1)
        self._scores[request] = self._world(config, 1)[0]
        return request

    def failed(self, requests: Sequence[Request]) -> int:
        return 0

    def validation(self, requests: Sequence[Request]) -> list[float]:
        return [self._scores[request][0] for request in requests]

    def test(self, requests: Sequence[Request]) -> np.ndarray:
        return np.array([self._scores[request][1:] for request in requests])


def pairs(model: Model, world: World, budget: int, seeds: int, models: int) -> list[Difference]:
    """Return the difference between any two of so many models, each tuned and tested anew."""
    tested = []
    for _ in range(models):
        trainings: Any = DrawnTrainings(world)
        tuned = tune(model, budget, trainings)
        requests = [trainings.fresh(tuned.config, "test", index) for index in range(seeds)]
        tested.append((trainings.test(requests), tuned.luck(requests, trainings)))
    return [
        Difference.between(first, second, (first_luck, second_luck))
        for index, (first, first_luck) in enumerate(tested)
        for second, second_luck in tested[:index]
    ]


def summary(differences: Sequence[Difference], example_variance: float) -> str:
    """The width is that between two real architectures, whose scores also differ by image."""
    unlucky = [replace(pair, luck=(0, 0)) for pair in differences]
    alarms = [100 * np.mean([pair.p_value < look_level(1) for pair in kind]) for kind in (differences, unlucky)]
    margins = [replace(pair, example_variance=example_variance).margin(look_level(1)) for pair in differences]
    return f"{len(differences)},{alarms[0]:.1f},{alarms[1]:.1f},{np.median(margins):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trainings", type=Path)
    parser.add_argument("--models", type=int, default=16, help="for each architecture")
    arguments = parser.parse_args()
    measured, rng = read(arguments.trainings), np.random.default_rng(2)

    routings = measured["routings", ""]
    parts = [recipes for (part, _), recipes in measured.items() if part == "parts"]
    fresh = {label: list(recipes.values()) for (part, label), recipes in measured.items() if part == "fresh seeds"}
    repeats = [rows for tables in fresh.values() for rows in tables]
    noise = np.concatenate([(rows - rows.mean(0)) * math.sqrt(len(rows) / (len(rows) - 1)) for rows in repeats])
    tests = {label: np.concatenate(tables)[:, 1:] for label, tables in fresh.items()}
    reference = tests.pop("up_down")
    by_example = float(np.mean([Difference.between(test, reference).example_variance for test in tests.values()]))

    config = load_config({"architecture": {"hidden_size": 64}, "training": {"epochs": 8}})
    ranges = {key: BuiltInRanges().of(key, config).values for key in TUNABLE}
    config = changed(config, {OPTIMIZER: "adamw"} | {key: values[0] for key, values in ranges.items()})
    model = Model("model", "winner", config, ranges)
    start = changed(config, {RATE: 0.008, DROPOUT: 0.05, SCALE: 2, DECAY: 0})
    on_grid = Model("model", "winner", start, {DROPOUT: (0.05, 0.2), SCALE: (1, 2, 4)})

    def drawn(config: Config, count: int) -> np.ndarray:
        return rng.choice(routings[recipe_of(config)], count)

    print("world,tuning,seeds,pairs,% alarms,% alarms without the luck,median half width")
    for budget, seeds in EFFORTS:
        found = [pair for _ in parts for pair in pairs(on_grid, drawn, budget, seeds, arguments.models)]
        print(f"measured,{budget},{seeds},{summary(found, by_example)}", flush=True)
        for name, factor in FACTORS.items():
            worlds = [fitted_world(scores, factor, noise, rng) for scores in parts]
            found = [pair for world in worlds for pair in pairs(model, world, budget, seeds, arguments.models)]
            print(f"{name},{budget},{seeds},{summary(found, by_example)}", flush=True)


if __name__ == "__main__":
    main()
