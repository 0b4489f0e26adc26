"""A chart as data. A page draws it with Plotly, and a paper with Matplotlib."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Span = tuple[float, float] | None


class Axis(NamedTuple):
    title: str = ""
    names: Sequence[str] = ()  # of the positions 0, 1, ..., which run downwards
    log_ticks: Sequence[float] = ()  # with these, the axis is logarithmic
    limits: Span = None
    marks_zero: bool = False
    counts: bool = False  # whether its ticks are whole numbers


class Series(NamedTuple):
    """Its name stands in the key, so no colour goes without one. A point whose y is None breaks a line."""

    name: str
    colour: str
    x: Sequence[float | None]
    y: Sequence[float | None]
    marker: Literal["dot", "ring", "cross", None] = "dot"
    line: Literal["straight", "steps", None] = None
    weight: float = 1  # a factor on the marker's size and the line's width
    x_spans: Sequence[Span] = ()  # these four have an entry for each point, or none
    y_spans: Sequence[Span] = ()
    hovers: Sequence[str] = ()
    labels: Sequence[str] = ()


class Chart(NamedTuple):
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]  # the last is on top
    height: int = 340  # pixels
    is_small: bool = False  # such charts stand in rows, and so show their titles


def tick_text(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
