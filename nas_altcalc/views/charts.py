"""A chart as plain data, and its Plotly figure for a web page. `paper/drawing.py` draws the same data for print."""

import html
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from plotly.graph_objects import Figure

Span = tuple[float, float] | None  # a low and a high end

GREY, INK = "#8c959f", "#1f2328"
_SYMBOLS = {"dot": "circle", "ring": "circle-open", "cross": "x-thin-open", None: "circle"}


class Axis(NamedTuple):
    title: str = ""
    names: Sequence[str] = ()  # the labels of the positions 0, 1, ..., which run downwards
    log_ticks: Sequence[float] = ()  # with these, the axis is logarithmic
    limits: Span = None
    marks_zero: bool = False
    integer_ticks: bool = False


class Series(NamedTuple):
    """Points of one colour, whose name appears in the legend. A point whose y is None breaks the line."""

    name: str
    colour: str
    x: Sequence[float | None]
    y: Sequence[float | None]
    marker: Literal["dot", "ring", "cross", None] = "dot"
    line: Literal["straight", "steps", None] = None
    weight: float = 1  # a factor on the marker's size and the line's width
    # Each of these is either empty, or has an entry for every point.
    x_spans: Sequence[Span] = ()
    y_spans: Sequence[Span] = ()
    hovers: Sequence[str] = ()
    labels: Sequence[str] = ()


class Chart(NamedTuple):
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]  # the last is drawn on top
    height: int = 340  # pixels
    is_small: bool = False  # small charts stand side by side, and so show their titles


def tick_text(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,g}"


def plotly_figure(chart: Chart) -> Figure:
    figure, in_legend = Figure(), set()
    for series in chart.series:
        figure.add_scatter(**_trace(series), showlegend=series.name not in in_legend)
        in_legend.add(series.name)
    return figure.update_layout(
        template="none",
        height=chart.height,
        xaxis=_axis(chart.x) | {"showgrid": False},
        yaxis=_axis(chart.y),
        title={"text": _escaped(chart.title), "font": {"size": 13}, "y": 0.97} if chart.is_small else None,
        margin={"l": 105 if chart.is_small else 60, "r": 16, "t": 56 if chart.is_small else 12, "b": 44},
        font={"family": "system-ui, sans-serif", "size": 12, "color": INK},
        hovermode="closest",
        showlegend=True,
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "traceorder": "normal"},
    )


def _trace(series: Series) -> dict[str, Any]:
    modes = {"lines": series.line, "markers": series.marker, "text": series.labels}
    default_hover = "x" if series.x_spans else "all"
    line_shape = "hv" if series.line == "steps" else None
    return {
        "name": _escaped(series.name),
        "legendgroup": _escaped(series.name),
        "x": list(series.x),
        "y": list(series.y),
        "mode": "+".join(mode for mode, is_used in modes.items() if is_used),
        "marker": {"color": series.colour, "symbol": _SYMBOLS[series.marker], "size": 9 * series.weight},
        "line": {"color": series.colour, "width": 2.5 * series.weight, "shape": line_shape},
        "error_x": _error_bars(series.x, series.x_spans, series.colour),
        "error_y": _error_bars(series.y, series.y_spans, series.colour),
        "text": [_escaped(label) for label in series.labels],
        "textposition": "top center",
        "cliponaxis": False,
        "hovertext": [_escaped(hover) for hover in series.hovers],
        "hoverinfo": "text" if series.hovers else default_hover,
    }


def _error_bars(values: Sequence[Any], spans: Sequence[Span], colour: str) -> dict[str, Any] | None:
    if not any(spans):
        return None
    below = [value - span[0] if span else 0 for value, span in zip(values, spans, strict=True)]
    above = [span[1] - value if span else 0 for value, span in zip(values, spans, strict=True)]
    return {"arrayminus": below, "array": above, "color": colour, "thickness": 1.5}


def _axis(axis: Axis) -> dict[str, Any]:
    style: dict[str, Any] = {"automargin": True, "gridcolor": "#eaeef2", "linecolor": GREY, "ticks": "outside"}
    style.update(title={"text": _escaped(axis.title)}, range=axis.limits, zeroline=axis.marks_zero, zerolinecolor=INK)
    if axis.marks_zero:
        style.update(rangemode="tozero")
    if axis.integer_ticks:
        style.update(tickformatstops=[{"dtickrange": [None, 0.9], "value": ".1f"}], nticks=5)
    if axis.log_ticks:
        style.update(type="log", tickvals=axis.log_ticks, ticktext=[tick_text(tick) for tick in axis.log_ticks])
    if axis.names:
        names = [_escaped(name) for name in axis.names]
        style.update(tickvals=list(range(len(names))), ticktext=names, range=[len(names) - 0.5, -0.5])
    return style


def _escaped(text: str) -> str:
    """Plotly reads HTML tags in any text, so every name and label passes through here."""
    return html.escape(text, quote=False).replace("\n", "<br>")
