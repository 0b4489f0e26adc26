"""What a search may choose for one key: from a list, or from a range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

MAX_OPTIONS = 256
MAX_STEPS = 100_000


@dataclass(frozen=True)
class Options:
    values: tuple[Any, ...]

    @property
    def typical(self) -> Any:
        """The value that a baseline takes."""
        return self.values[0]

    def written(self) -> Any:
        return list(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in self.values


@dataclass(frozen=True)
class Range:
    """A range of whole numbers if its bounds are `int`. A continuous range has no `step`."""

    low: float
    high: float
    log: bool
    step: float | None

    @property
    def steps(self) -> int:
        return int((_exact(self.high) - _exact(self.low)) / _exact(self.step))

    @cached_property
    def values(self) -> Sequence[Any] | None:
        return None if self.step is None else [self._value_after(steps) for steps in range(self.steps + 1)]

    @property
    def typical(self) -> Any:
        return self.nearest(math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2)

    def nearest(self, value: float) -> Any:
        """Round a sampled value to one of the range's, free of rounding noise such as 0.30000000000000004."""
        if self.step is None:
            return min(max(float(f"{value:.12g}"), self.low), self.high)
        return self._value_after(min(round((value - self.low) / self.step), self.steps))

    def written(self) -> Any:
        step = {} if self.step is None or self.log else {"step": self.step}
        return {"low": self.low, "high": self.high, "log": self.log} | step

    def __contains__(self, value: Any) -> bool:
        return type(value) in (int, float) and self.low <= value <= self.high and self.nearest(value) == value

    def _value_after(self, steps: int) -> Any:
        return type(self.low)(_exact(self.low) + steps * _exact(self.step))


def _exact(number: float | None) -> Decimal:
    return Decimal(repr(number))


Choice = Options | Range
Point = dict[str, Any]  # a value for each choice, by dotted key
