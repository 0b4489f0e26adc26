"""The report's charts as SVG and PDF. Plotly needs a browser for those, so Matplotlib draws its figures again.

This knows what `report.figures` uses and no more: scatter traces, error bars, lines across, and panels side by side.
"""

import html
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from reportlab.graphics import renderPDF
from svglib.svglib import svg2rlg

from nas_altcalc.views.report.figures import KEY

_PIXELS_AN_INCH = 115
_WIDTH = 6.5  # inches: a page's text
_STYLE: Any = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "nas-altcalc",  # the same run gives the same file
}


def chart_bytes(chart: Any, suffix: str) -> bytes:
    """`chart` is a Plotly figure, and `suffix` is `svg` or `pdf`."""
    with matplotlib.rc_context(_STYLE):
        undated = {"Date" if suffix == "svg" else "CreationDate": None}
        redrawn(chart).savefig(content := io.BytesIO(), format=suffix, metadata=undated)
    return content.getvalue()


def svg_as_pdf(svg: str) -> bytes:
    # The PDF's standard fonts have no prime, and svglib would draw a label's white halo over the label.
    plain = svg.replace("′", "'").replace(' stroke="white" stroke-width="3" paint-order="stroke"', "")
    drawing = svg2rlg(io.BytesIO(plain.encode()))
    assert drawing
    return renderPDF.drawToString(drawing)


def redrawn(chart: Any) -> Figure:
    layout = chart.layout
    panels = sorted({trace.xaxis or "x" for trace in chart.data})
    figure = Figure((_WIDTH / (2 if layout.title.text else 1), layout.height / _PIXELS_AN_INCH), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for trace in chart.data:
            if (trace.xaxis or "x") == panel and trace.meta != KEY:
                _draw(axes, trace)
        for line in layout.shapes:
            draw, place = (axes.axvline, line.x0) if line.x0 == line.x1 else (axes.axhline, line.y0)
            draw(place, color=line.line.color, linewidth=0.8, zorder=1)
        _set_axis(axes, "x", layout[f"xaxis{panel[1:]}"])
        _set_axis(axes, "y", layout[f"yaxis{panel[1:]}"])
        axes.set_title(_plain(layout.title.text))
    labelled = [(line, line.get_gid()) for line in figure.axes[0].lines if line.get_gid()]
    for line, _ in labelled:
        line.set_gid(None)
    labelled += [(_key_marker(trace.marker), _plain(trace.name)) for trace in chart.data if trace.meta == KEY]
    if labelled:
        figure.legend(*zip(*labelled, strict=True), loc="outside upper center", ncols=3)
    return figure


def _key_marker(marker: Any) -> Line2D:
    shape, fill = "x" if marker.symbol[0] == "x" else "o", "none" if marker.symbol == "circle-open" else marker.color
    return Line2D([], [], linestyle="", marker=shape, markersize=5, color=marker.color, markerfacecolor=fill)


def _draw(axes: Axes, trace: Any) -> None:
    x, y = _values(trace.x), _values(trace.y)
    mode, colour = trace.mode or "markers", trace.line.color or trace.marker.color
    if "lines" in mode:
        axes.plot(
            x,
            y,
            color=colour,
            linewidth=0.7 * (trace.line.width or 2),
            drawstyle="steps-post" if trace.line.shape == "hv" else "default",
            gid=_plain(trace.name) if trace.showlegend is not False else None,
        )
    for direction in "xy":
        if (bars := trace[f"error_{direction}"]).array is not None:
            reach = [_values(bars.array if bars.arrayminus is None else bars.arrayminus), _values(bars.array)]
            errors: Any = {f"{direction}err": reach}
            axes.errorbar(x, y, fmt="none", ecolor=bars.color or colour, elinewidth=1, capsize=2, **errors)
    if "markers" in mode:
        symbols, colours = (np.broadcast_to(each, len(x)) for each in (trace.marker.symbol or "circle", colour))
        for symbol in dict.fromkeys(symbols):
            own, size = symbols == symbol, (0.55 * (trace.marker.size or 6)) ** 2
            hollow: Any = {"facecolors": "none", "edgecolors": colours[own]}
            paint = hollow if symbol == "circle-open" else {"c": colours[own]}
            axes.scatter(
                x[own], y[own], size, marker="x" if symbol[0] == "x" else "o", linewidths=0.8, zorder=3, **paint
            )


def _set_axis(axes: Axes, direction: str, style: Any) -> None:
    axis = axes.xaxis if direction == "x" else axes.yaxis
    axis.set_label_text(_plain(style.title.text))
    if style.type == "log":
        axes.set(**{f"{direction}scale": "log"})
        axes.minorticks_off()
    if style.tickformat == "~s":
        axis.set_major_formatter(EngFormatter(sep=""))
    if style.type == "category":
        axes.set(**{f"{direction}lim": (-0.6, len(axis.get_majorticklocs()) - 0.4)})
    elif style.tickvals is not None:
        axis.set_ticks(style.tickvals, [*map(_plain, style.ticktext)])
    elif style.dtick or style.nticks:
        axis.set_major_locator(MaxNLocator(style.nticks or "auto", integer=bool(style.dtick)))
    if style.range:
        axes.set(**{f"{direction}lim": style.range})
    if style.autorange == "reversed":
        axis.set_inverted(True)
    if style.zeroline:
        (axes.axvline if direction == "x" else axes.axhline)(0, color=style.zerolinecolor, linewidth=0.8, zorder=1)


def _values(values: Sequence[Any]) -> np.ndarray:
    """None becomes NaN, which breaks a line."""
    is_text = any(isinstance(value, str) for value in values)
    return np.array([*map(_plain, values)]) if is_text else np.array(values, float)


def _plain(text: str | None) -> str:
    return html.unescape((text or "").replace("<br>", "\n"))
