"""Choices as feature vectors, whose inner products say how alike two candidates are."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nas_altcalc.space.recipes import is_recipe

_VALUES_OF_A_RANGE, _SHOWN_OF_A_RANGE = 1025, 5
_FREQUENCIES = np.arange(1, 9)


class Alike(tuple[Any, ...]):
    """In place of a parameter's value: several values that all give this candidate."""


class CandidateParams(NamedTuple):
    key: Hashable  # equal for all the spellings of one candidate
    params: Mapping[str, Any]  # without the choices that do not apply
    model: Hashable = None  # equal for all the recipes of one model
    apart: bool = False  # whether its model is judged by its own trainings alone


class Points(NamedTuple):
    features: np.ndarray  # [points, features]
    keys: np.ndarray  # a number for each candidate
    models: np.ndarray
    apart: np.ndarray

    def take(self, index: np.ndarray) -> "Points":
        return Points(*(field[index] for field in self))


class Choice:
    """A list of values, with features of mean 0 and variance 1 over them. A range is a fine grid."""

    def __init__(self, distribution: BaseDistribution) -> None:
        self.is_range = not isinstance(distribution, CategoricalDistribution)
        self.values = list(distribution.choices) if hasattr(distribution, "choices") else _grid(distribution)
        count = len(self.values)
        self.first = count // 2 if self.is_range else 0  # the best guess
        self.shown = np.unique(
            np.linspace(0, count - 1, _SHOWN_OF_A_RANGE if self.is_range else count).round().astype(int)
        )
        self.is_ordered = count > 2 and all(type(value) in (int, float) for value in self.values)
        if self.is_ordered:
            self.first = sorted(self.values).index(self.values[self.first])
            self.values.sort()
            # A Matérn 3/2 kernel's spectrum. The margins keep the cosines from being flat at the ends.
            table = np.cos(np.pi * np.outer(np.linspace(0.1, 0.9, count), _FREQUENCIES)) / (4 + _FREQUENCIES**2)
        else:
            table = np.eye(count)
        self.table = (table - table.mean(0)) / (np.sqrt(table.var(0).sum()) or 1)

    def places(self, value: Any) -> list[int]:
        if self.is_range and isinstance(value, int | float):
            return [int(np.abs(np.subtract(self.values, value)).argmin())]
        return [
            self.values.index(one) for one in (value if isinstance(value, Alike) else [value]) if one in self.values
        ]

    def moved(self, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        count = len(self.values)
        if not self.is_ordered:
            return rng.integers(count, size=len(places))
        steps = rng.normal(size=len(places)) * rng.choice([0.02, 0.1, 0.4], len(places)) * count
        return np.clip(places + np.sign(steps) * np.ceil(abs(steps)), 0, count - 1)


class Encoding:
    """A candidate's places are those of its values, one for each choice."""

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.choices = {name: Choice(distribution) for name, distribution in distributions.items()}
        self.is_recipe = np.array([is_recipe(name) for name in self.choices], bool)
        widths = [choice.table.shape[1] for choice in self.choices.values()]
        self.choice_of_feature = np.repeat(np.arange(len(widths)), widths)
        self._encoded: dict[Hashable, tuple[np.ndarray, list[int]]] = {}

    def points(self, candidates: Sequence[CandidateParams]) -> Points:
        features = np.array([self._encode(candidate)[0] for candidate in candidates])
        return Points(
            features.reshape(len(candidates), len(self.choice_of_feature)),
            np.array([_number(candidate.key) for candidate in candidates], int),
            np.array([_number(candidate.model or candidate.key) for candidate in candidates], int),
            np.array([candidate.apart for candidate in candidates], bool),
        )

    def places(self, candidates: Sequence[CandidateParams]) -> np.ndarray:
        """[candidates, choices]. A choice that is left out is at its best guess."""
        return np.array([self._encode(one)[1] for one in candidates], int).reshape(len(candidates), len(self.choices))

    def untried(self, places: np.ndarray) -> Points:
        """Each is a model of its own."""
        blocks = [choice.table[column] for choice, column in zip(self.choices.values(), places.T, strict=True)]
        numbers = np.arange(len(places))
        return Points(np.hstack([np.zeros((len(places), 0)), *blocks]), numbers, numbers.copy(), numbers < 0)

    def params(self, places: np.ndarray) -> dict[str, Any]:
        return {name: choice.values[place] for (name, choice), place in zip(self.choices.items(), places, strict=True)}

    def _encode(self, candidate: CandidateParams) -> tuple[np.ndarray, list[int]]:
        """Several spellings put a candidate at their mean, and a choice that is left out at 0."""
        if candidate.key not in self._encoded:
            features, places = [np.zeros(0)], []
            for name, choice in self.choices.items():
                spelt = choice.places(candidate.params.get(name, Alike()))
                features.append(choice.table[spelt].sum(0) / max(len(spelt), 1))
                places.append(spelt[0] if spelt else choice.first)
            self._encoded[candidate.key] = np.concatenate(features), places
        return self._encoded[candidate.key]


def _number(key: Hashable) -> int:
    """Small numbers are their own hashes, and would meet those that untried candidates get."""
    return hash(key if isinstance(key, str) else repr(key))


def _grid(distribution: BaseDistribution) -> list[Any]:
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    numbers = (np.geomspace if distribution.log else np.linspace)(low, high, _VALUES_OF_A_RANGE)
    numbers = np.unique(np.clip(low + np.round((numbers - low) / step) * step if step else numbers, low, high))
    return numbers.astype(int if isinstance(distribution, IntDistribution) else float).tolist()
