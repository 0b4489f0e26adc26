"""How fast a wiring's cells can grow, with every forget gate at 1 and every gate at its largest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_altcalc.routing.rules import Layer, Row, is_learned

MAX_STEPS = 1002  # more than the longest caption has
_POWER_STEPS = 300


class Node(NamedTuple):
    """An LSTM or a merge, whose result is at most `gain` times what `row` reads. A learned row reads the largest."""

    layer: Layer
    channel: int
    row: Row
    gain: float | None  # None where nothing is known


class CellBound:
    """A bound on the cells of `nodes`, which stand in the order in which a step runs them."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._count, positions = len(nodes), [node[:2] for node in nodes]
        self._learned = [is_learned(node.row) for node in nodes]
        self._unknown = [node.gain is None for node in nodes]
        # Columns: the previous step's cells, then this step's.
        self._weights = np.zeros((self._count, 2 * self._count))
        for index, (_, _, row, gain) in enumerate(nodes):
            for state, weight in row:
                column = positions.index((state.layer, state.channel)) + state.current * self._count
                self._weights[index, column] = (1 if gain is None else gain) * (1 if weight is None else abs(weight))

    def factor(self) -> float:
        """Return the spectral radius of the one-step map, or infinity if a node of unknown gain feeds into itself."""
        if any(self._unknown):
            reads = np.logical_or(*np.hsplit(self._weights, 2))
            reaches = np.linalg.matrix_power(reads | np.eye(self._count, dtype=bool), self._count) @ reads
            if reaches.diagonal()[self._unknown].any():
                return math.inf
        weights = self._worst_weights() if any(self._learned) else self._weights
        previous, current = np.hsplit(weights, 2)
        one_step = previous
        for _ in range(4):  # a row reads this step's cells through at most two layers below it and their merges
            one_step = previous + current @ one_step
        return round(float(np.abs(np.linalg.eigvals(one_step)).max(initial=0)), 6)

    def steps_within(self, limit: float) -> int:
        """Return for how many steps from zero no entering cell can pass `limit`."""
        cells = np.zeros(self._count)
        for step in range(MAX_STEPS):
            cells = self._step(cells, added=1)[self._count :]
            if cells.max() - 1 > limit:
                return step
        return MAX_STEPS

    def _step(self, previous: np.ndarray, added: float) -> np.ndarray:
        cells = np.concatenate([previous, np.zeros_like(previous)])
        for index, (row, learned) in enumerate(zip(self._weights, self._learned, strict=True)):
            cells[self._count + index] = added + ((row * cells).max() if learned else row @ cells)
        return cells

    def _worst_weights(self) -> np.ndarray:
        """Find the fastest-growing direction by power iteration, and in it each learned row's worst source."""
        direction = np.ones(self._count)
        for _ in range(_POWER_STEPS):
            direction += self._step(direction, added=0)[self._count :]
            direction /= direction.max()
        worst = np.eye(2 * self._count)[(self._weights * self._step(direction, added=0)).argmax(1)]
        return np.where(np.array(self._learned)[:, None], worst * self._weights, self._weights)
