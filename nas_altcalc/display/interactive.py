"""A chart in Plotly. That reads tags in any text, so every word goes through `_text`."""

import html
from collections.abc import Sequence
from typing import Any

from plotly.graph_objects import Figure

from nas_altcalc.display.charts import Axis, Chart, Series, Span, tick_text

_GREY, _INK = "#8c959f", "#1f2328"
_SYMBOLS = {"dot": "circle", "ring": "circle-open", "cross": "x-thin-open", None: "circle"}


def plotly_figure(chart: Chart) -> Figure:
    figure, in_key = Figure(), set()
    for series in chart.series:
        figure.add_scatter(**_trace(series), showlegend=series.name not in in_key)
        in_key.add(series.name)
    return figure.update_layout(
        template="none",
        height=chart.height,
        xaxis=_axis(chart.x) | {"showgrid": False},
        yaxis=_axis(chart.y),
        title={"text": _text(chart.title), "font": {"size": 13}, "y": 0.97} if chart.is_small else None,
        margin={"l": 105 if chart.is_small else 60, "r": 16, "t": 56 if chart.is_small else 12, "b": 44},
        font={"family": "system-ui, sans-serif", "size": 12, "color": _INK},
        hovermode="closest",
        showlegend=True,
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "traceorder": "normal"},
    )


def _trace(series: Series) -> dict[str, Any]:
    modes = {"lines": series.line, "markers": series.marker, "text": series.labels}
    return {
        "name": _text(series.name),
        "legendgroup": _text(series.name),
        "x": list(series.x),
        "y": list(series.y),
        "mode": "+".join(mode for mode, is_used in modes.items() if is_used),
        "marker": {"color": series.colour, "symbol": _SYMBOLS[series.marker], "size": 9 * series.weight},
        "line": {
            "color": series.colour,
            "width": 2.5 * series.weight,
            "shape": "hv" if series.line == "steps" else None,
        },
        "error_x": _bars(series.x, series.x_spans, series.colour),
        "error_y": _bars(series.y, series.y_spans, series.colour),
        "text": [*map(_text, series.labels)],
        "textposition": "top center",
        "cliponaxis": False,
        "hovertext": [*map(_text, series.hovers)],
        "hoverinfo": "text" if series.hovers else "x" if series.x_spans else "all",
    }


def _bars(values: Sequence[Any], spans: Sequence[Span], colour: str) -> dict[str, Any] | None:
    if not any(spans):
        return None
    reaches = [
        (value - span[0], span[1] - value) if span else (0, 0) for value, span in zip(values, spans, strict=True)
    ]
    below, above = zip(*reaches, strict=True)
    return {"arrayminus": below, "array": above, "color": colour, "thickness": 1.5}


def _axis(axis: Axis) -> dict[str, Any]:
    style: dict[str, Any] = {"automargin": True, "gridcolor": "#eaeef2", "linecolor": _GREY, "ticks": "outside"}
    style |= {
        "title": {"text": _text(axis.title)},
        "range": axis.limits,
        "zeroline": axis.marks_zero,
        "zerolinecolor": _INK,
    }
    if axis.marks_zero:
        style |= {"rangemode": "tozero"}
    if axis.counts:
        style |= {"tickformatstops": [{"dtickrange": [None, 0.9], "value": ".1f"}], "nticks": 5}
    if axis.log_ticks:
        style |= {"type": "log", "tickvals": axis.log_ticks, "ticktext": [*map(tick_text, axis.log_ticks)]}
    if axis.names:
        count = len(axis.names)
        style |= {"tickvals": list(range(count)), "ticktext": [*map(_text, axis.names)], "range": [count - 0.5, -0.5]}
    return style


def _text(words: str) -> str:
    return html.escape(words, quote=False).replace("\n", "<br>")
