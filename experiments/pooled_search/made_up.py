"""Made-up tables of trainings, whose true scores are known."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import norm


class Kind(NamedTuple):
    values: tuple[int, ...] = (2, 2, 3, 3, 2, 3)  # of each choice
    shares: tuple[float, float, float] = (0.6, 0.25, 0.15)  # of the true variance: choices alone, pairs, the rest
    noise: float = 0.7  # a seed's deviation, where that of the true scores is 1
    epochs: int = 3
    early: float = 0.8  # the correlation of the first epoch's true score with the last's
    loss: float = 0.8  # that of a low loss with a high score
    recipes: bool = False  # whether the last three choices are the built-in ranges of `RECIPE`
    odd: float = 0.0  # how far the first candidate, which is then a baseline, lies from where its choices put it
    examples: int = 0  # that are validated, each right or wrong; 0 for a smooth score


RECIPE = {
    "training.learning_rate": [0.008, 0.004, 0.016, 0.002, 0.032],
    "training.dropout": [0.1, 0.0, 0.2, 0.3, 0.4, 0.5],
    "architecture.output_scale": [4, 2, 8, 1, 16],
}


KINDS = {
    "typical": Kind(),
    "pairs only": Kind(shares=(0, 1, 0)),
    "misleading loss": Kind(loss=-0.6),
    "little noise": Kind(shares=(0.9, 0.08, 0.02), noise=0.15),
    "recipes": Kind(values=(2, 2, 3, 3, 5, 6, 5), recipes=True),
    "odd baseline": Kind(odd=4),
    "62 examples": Kind(examples=62),
    "late bloomers": Kind(epochs=9, early=0.1),
    "no choice matters": Kind(shares=(0, 0, 0)),
}


class MadeUp(NamedTuple):
    points: np.ndarray  # [candidates, choices]
    truth: np.ndarray  # [candidates]: the final score as expected over seeds
    score: np.ndarray  # [candidates, seeds, epochs]
    loss: np.ndarray


def made_up(kind: Kind, seed: int, seeds: int = 3) -> MadeUp:
    rng = np.random.default_rng(seed)
    points = np.array(list(product(*map(range, kind.values))))
    choices = range(len(kind.values) - 3 * kind.recipes)
    models = np.unique(points[:, choices], axis=0, return_inverse=True)[1]

    def term(*among: int) -> np.ndarray:
        """An effect of these choices together, with no part that fewer of them explain."""
        table = rng.normal(size=[kind.values[choice] for choice in among]) * rng.exponential()
        for axis in range(len(among)):
            table -= table.mean(axis, keepdims=True)
        return table[tuple(points[:, among].T)]

    def function() -> np.ndarray:
        parts = [sum(term(*among) for among in combinations(choices, order)) for order in (1, 2)]
        parts.append(rng.normal(size=models.max() + 1)[models])
        return np.sqrt(kind.shares) @ np.array([(part - part.mean()) / part.std() for part in parts])

    def of_recipes() -> np.ndarray:
        """The best value is about a step from the first, a little elsewhere for each model. Two steps cost 2."""
        steps = [np.argsort(np.argsort(values)) for values in RECIPE.values()]
        steps = np.column_stack(
            [(ranks - ranks[0])[column] for ranks, column in zip(steps, points.T[-3:], strict=True)]
        )
        best = rng.normal(size=3) + 0.3 * rng.normal(size=(models.max() + 1, 3))[models]
        return -np.square(steps - best) @ rng.uniform(0.2, 0.8, 3)

    def luck() -> np.ndarray:
        lasting, passing = rng.normal(size=(len(points), seeds, 1)), rng.normal(size=(len(points), seeds, kind.epochs))
        return np.sqrt(0.4) * lasting + np.sqrt(0.6) * passing

    truth, progress = function(), np.linspace(1, 0, kind.epochs)[::-1]
    recipes = of_recipes() if kind.recipes else np.zeros(len(points))
    truth[0] += kind.odd * (-1) ** seed
    correlation = kind.early + (1 - kind.early) * progress
    curves = np.outer(truth, correlation) + np.outer(function(), np.sqrt(1 - correlation**2)) + recipes[:, None]
    by_loss = kind.loss * curves + np.sqrt(1 - kind.loss**2) * function()[:, None]
    score = 30 + 10 * np.sqrt(progress) + curves[:, None] + kind.noise * luck()
    loss = 40 - 10 * np.sqrt(progress) - by_loss[:, None] + kind.noise / 4 * luck()
    if kind.examples:  # a model that has hardly begun to learn gets none, one or two of them right
        logits = (score - 40) / 2 - 4.5
        score = rng.binomial(kind.examples, expit(logits)) / kind.examples
        seeds_luck = kind.noise * norm.ppf(np.linspace(0.005, 0.995, 100))
        return MadeUp(points, expit((truth[:, None] + seeds_luck) / 2 - 4.5).mean(1), score, loss)
    return MadeUp(points, 40 + truth + recipes, score, loss)
