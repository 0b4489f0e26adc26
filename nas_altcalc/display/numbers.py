"""Scores and differences as text, with enough digits to tell each from its neighbours and from 0."""

import math
from collections.abc import Iterable
from itertools import pairwise

_SIGNIFICANT = 3
_MOST_DECIMALS = 9  # beyond which a number gets an exponent


def decimals_for(values: Iterable[float]) -> int:
    """For numbers that stand side by side: three digits of the largest, and more until different ones look so."""
    ordered = sorted(value for value in values if math.isfinite(value))
    largest = max(map(abs, ordered), default=0) or 0.1
    decimals = max(_SIGNIFICANT - 1 - math.floor(math.log10(largest)), 0)
    neighbours = [(low, high) for low, high in pairwise(ordered) if high - low > 1e-12 * largest]
    while any(round(low, decimals) == round(high, decimals) for low, high in neighbours):
        decimals += 1
    return decimals


def number_text(value: float, decimals: int, signed: bool = False) -> str:
    """A small number gets further decimals, up to its first digit. Only 0 itself has no sign."""
    if value == 0 or not math.isfinite(value):
        return f"{value:z.{min(decimals, _MOST_DECIMALS)}f}"
    sign, exponent = "+" if signed else "", math.floor(math.log10(abs(value)))
    decimals = max(decimals, -exponent)
    if decimals > _MOST_DECIMALS and exponent < -4:
        return f"{value:{sign}.{max(decimals + exponent, 0)}e}"
    return f"{value:{sign},.{decimals}f}"
