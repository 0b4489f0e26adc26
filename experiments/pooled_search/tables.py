"""Tables that are not of this project's models, in the form that `replay` searches."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution

from experiments.pooled_search.made_up import RECIPE, Kind, MadeUp, made_up
from nas_altcalc import load_config
from nas_altcalc.runs import Candidate
from nas_altcalc.searching.table import Table
from nas_altcalc.space.settings import Search


class Grid:
    """Candidates that are mere combinations of values. Their configs serve only to tell epochs and models."""

    def __init__(self, choices: Mapping[str, list[Any]], points: np.ndarray, epochs: int) -> None:
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in choices.items()
        }
        wiring = [column for column, name in enumerate(choices) if name not in RECIPE]
        models = np.unique(points[:, wiring], axis=0, return_inverse=True)[1].tolist()
        config = load_config({"data": "demo", "training": {"epochs": epochs}})
        sized = {model: config.architecture.model_copy(update={"hidden_size": model + 1}) for model in set(models)}
        configs = {model: config.model_copy(update={"architecture": size}) for model, size in sized.items()}
        self._candidates = {}
        for row, (point, model) in enumerate(zip(points.tolist(), models, strict=True)):
            params = {name: values[value] for (name, values), value in zip(choices.items(), point, strict=True)}
            self._candidates[frozenset(params.items())] = Candidate(str(row), configs[model], params)

    def at(self, params: Mapping[str, Any]) -> Candidate | None:
        return self._candidates.get(frozenset(params.items()))

    def in_order(self) -> Iterator[Candidate]:
        return iter(self._candidates.values())


def table_of(
    points: np.ndarray, score: np.ndarray, loss: np.ndarray, seed: int = 0, recipe: Mapping[str, list[Any]] = {}
) -> Table:
    """Every epoch costs the same. `seed` is that of the first repeat's sampler, and `recipe` names the last choices."""
    counts = points.max(0)[: points.shape[1] - len(recipe)] + 1
    choices = {f"choice {choice}": [f"value {n}" for n in range(count)] for choice, count in enumerate(counts)}
    grid = Grid(choices | dict(recipe), points, epochs=score.shape[2])
    identities = [candidate.identity for candidate in grid.in_order()]
    return Table(Search(seed=seed), grid, identities, score, loss, np.ones_like(score))


def made_up_table(kind: Kind, seed: int, seeds: int = 3) -> tuple[Table, MadeUp]:
    drawn = made_up(kind, seed, seeds)
    table = table_of(drawn.points, drawn.score, drawn.loss, seed, RECIPE if kind.recipes else {})
    if kind.odd or kind.recipes:
        table.baselines = [replace(next(table.in_order()), baseline="first")]
    return table, drawn


def nas_bench_macro(path: Path, identities: bool) -> Table:
    """Eight layers of three blocks, of which 0 is the identity. It has final accuracies of three seeds, and no loss."""
    models = {key: entry["test_acc"] for key, entry in sorted(json.loads(path.read_text()).items())}
    models = {key: accuracies for key, accuracies in models.items() if identities or "0" not in key}
    score = np.array(list(models.values()))[..., None]
    return table_of(np.array([list(map(int, key)) for key in models]) - (not identities), score, np.zeros_like(score))
