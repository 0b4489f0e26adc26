"""Choices as feature vectors, whose inner products say how alike two candidates are."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nas_altcalc.space.recipes import is_recipe

_GRID_SIZE = 1025  # values that stand for a range
_SHOWN_OF_A_RANGE = 5
_FREQUENCIES = np.arange(1, 9)


class EquivalentValues(tuple[Any, ...]):
    """Several values of a parameter that all give the same candidate."""


class ModelInput(NamedTuple):
    """All that the Gaussian process knows of a candidate, which may be a run's or any Optuna study's."""

    key: Hashable  # equal for all params that give this candidate
    params: Mapping[str, Any]  # without the choices that do not apply
    model: Hashable = None  # equal for all the recipes of one model
    independent: bool = False  # whether its model is judged by its trainings alone, as a baseline is


class Points(NamedTuple):
    """Encoded inputs, one in each row."""

    features: np.ndarray  # [points, features]
    keys: np.ndarray  # [points], a number for each candidate
    models: np.ndarray  # [points], a number for each model
    independent: np.ndarray  # [points]

    @classmethod
    def distinct(cls, features: np.ndarray) -> Self:
        """Return points that are each a separate model."""
        count = len(features)
        return cls(features, np.arange(count), np.arange(count), np.zeros(count, bool))

    @classmethod
    def concatenate(cls, parts: Sequence["Points"]) -> Self:
        return cls(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))

    def take(self, indices: np.ndarray) -> "Points":
        return Points(*(field[indices] for field in self))


class Dimension:
    """A choice's values, with features of mean 0 and total variance 1 over them. A range becomes a fine grid."""

    def __init__(self, distribution: BaseDistribution) -> None:
        self.is_range = not isinstance(distribution, CategoricalDistribution)
        self.values = list(distribution.choices) if hasattr(distribution, "choices") else _grid(distribution)
        count = len(self.values)
        self.default = count // 2 if self.is_range else 0  # the index of the best guess
        shown = np.linspace(0, count - 1, _SHOWN_OF_A_RANGE if self.is_range else count)
        self.shown = np.unique(shown.round().astype(int))  # the indices of the values whose effects are shown
        self.is_ordered = count > 2 and all(type(value) in (int, float) for value in self.values)
        if self.is_ordered:
            self.default = sorted(self.values).index(self.values[self.default])
            self.values.sort()
            # A Matérn 3/2 kernel's spectrum. The margins keep the cosines from being flat at the ends.
            features = np.cos(np.pi * np.outer(np.linspace(0.1, 0.9, count), _FREQUENCIES)) / (4 + _FREQUENCIES**2)
        else:
            features = np.eye(count)
        self.features = (features - features.mean(0)) / (np.sqrt(features.var(0).sum()) or 1)  # [values, features]

    def indices(self, params: Mapping[str, Any], name: str) -> list[int]:
        """Return the indices of the values that `params` has under `name`: one, several equivalent ones, or none."""
        value = params.get(name, EquivalentValues())
        if self.is_range and isinstance(value, int | float):
            return [int(np.abs(np.subtract(self.values, value)).argmin())]
        values = value if isinstance(value, EquivalentValues) else [value]
        return [self.values.index(value) for value in values if value in self.values]

    def mutate(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return random indices, near these if the values have an order."""
        count = len(self.values)
        if not self.is_ordered:
            return rng.integers(count, size=len(indices))
        steps = rng.normal(size=len(indices)) * rng.choice([0.02, 0.1, 0.4], len(indices)) * count
        return np.clip(indices + np.sign(steps) * np.ceil(abs(steps)), 0, count - 1)


class Encoding:
    """Converts between params, the indices of their values, and points."""

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.dimensions = {name: Dimension(distribution) for name, distribution in distributions.items()}
        self.is_recipe = np.array([is_recipe(name) for name in self.dimensions], bool)
        widths = [dimension.features.shape[1] for dimension in self.dimensions.values()]
        self.dimension_of_feature = np.repeat(np.arange(len(widths)), widths)
        self._encoded: dict[Hashable, tuple[np.ndarray, list[int]]] = {}  # features and indices, by key

    def points(self, inputs: Sequence[ModelInput]) -> Points:
        features = np.array([self._encode(item)[0] for item in inputs])
        return Points(
            features.reshape(len(inputs), len(self.dimension_of_feature)),
            np.array([_hash(item.key) for item in inputs], int),
            np.array([_hash(item.model or item.key) for item in inputs], int),
            np.array([item.independent for item in inputs], bool),
        )

    def indices(self, inputs: Sequence[ModelInput]) -> np.ndarray:
        """Return [inputs, dimensions]. A choice that is left out is at its default."""
        return np.array([self._encode(item)[1] for item in inputs], int).reshape(len(inputs), len(self.dimensions))

    def points_at(self, indices: np.ndarray) -> Points:
        """Return untried points for [points, dimensions]."""
        columns = zip(self.dimensions.values(), indices.T, strict=True)
        blocks = [dimension.features[column] for dimension, column in columns]
        return Points.distinct(np.hstack([np.zeros((len(indices), 0)), *blocks]))

    def params_at(self, indices: np.ndarray) -> dict[str, Any]:
        pairs = zip(self.dimensions.items(), indices, strict=True)
        return {name: dimension.values[index] for (name, dimension), index in pairs}

    def _encode(self, item: ModelInput) -> tuple[np.ndarray, list[int]]:
        """Equivalent values get the mean of their features, and a choice that is left out gets zeros."""
        if item.key not in self._encoded:
            features, indices = [np.zeros(0)], []
            for name, dimension in self.dimensions.items():
                found = dimension.indices(item.params, name)
                features.append(dimension.features[found].sum(0) / max(len(found), 1))
                indices.append(found[0] if found else dimension.default)
            self._encoded[item.key] = np.concatenate(features), indices
        return self._encoded[item.key]


def _hash(key: Hashable) -> int:
    """Hash a key as text. A small number is its own hash, and would collide with those of `Points.distinct`."""
    return hash(key if isinstance(key, str) else repr(key))


def _grid(distribution: BaseDistribution) -> list[Any]:
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    numbers = (np.geomspace if distribution.log else np.linspace)(low, high, _GRID_SIZE)
    if step:
        numbers = low + np.round((numbers - low) / step) * step
    numbers = np.unique(np.clip(numbers, low, high))
    return numbers.astype(int if isinstance(distribution, IntDistribution) else float).tolist()
