"""Charts and the wiring diagram as SVG and PDF. Plotly would need a browser for those, so Matplotlib draws them."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from nas_altcalc.routing.diagram import Arrow, Diagram, Rectangle, Text
from nas_altcalc.views.charts import Axis, Chart, Series, tick_text

_PIXELS_PER_INCH = 115
_WIDTH = 6.5  # inches, as wide as a page's text
_MARKERS = {"dot": "o", "ring": "o", "cross": "x", None: ""}
_STYLE: Any = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "nas-altcalc",  # the same run gives the same file
}


def as_bytes(drawing: Chart | Diagram, suffix: str) -> bytes:
    """Return the content of a file, whose `suffix` is `svg` or `pdf`."""
    with matplotlib.rc_context(_STYLE):
        figure = chart_figure(drawing) if isinstance(drawing, Chart) else _diagram_figure(drawing)
        undated = {"Date" if suffix == "svg" else "CreationDate": None}
        content = io.BytesIO()
        figure.savefig(content, format=suffix, metadata=undated)
    return content.getvalue()


def chart_figure(chart: Chart) -> Figure:
    figure = Figure((_WIDTH / (2 if chart.is_small else 1), chart.height / _PIXELS_PER_INCH), layout="constrained")
    axes = figure.subplots()
    legend = {series.name: _draw(axes, series) for series in chart.series}
    _set_axis(axes, "x", chart.x)
    _set_axis(axes, "y", chart.y)
    axes.set_title(chart.title if chart.is_small else "")
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3 if chart.is_small else 4)
    return figure


def _draw(axes: Axes, series: Series) -> Any:
    x, y = np.array(series.x, float), np.array(series.y, float)  # None becomes NaN, which breaks a line
    for spans, values, draw in ((series.x_spans, y, axes.hlines), (series.y_spans, x, axes.vlines)):
        for value, span in zip(values, spans, strict=False):
            if span:
                draw(value, *span, color=series.colour, linewidth=1)
    for label, point in zip(series.labels, zip(x, y, strict=True), strict=False):
        axes.annotate(label, point, (0, 5), textcoords="offset points", ha="center", fontsize=7)
    (line,) = axes.plot(
        x,
        y,
        color=series.colour,
        marker=_MARKERS[series.marker],
        markersize=5 * series.weight,
        markerfacecolor="none" if series.marker == "ring" else series.colour,
        linestyle="-" if series.line else "",
        linewidth=1.6 * series.weight,
        drawstyle="steps-post" if series.line == "steps" else "default",
    )
    return line


def _set_axis(axes: Axes, direction: str, style: Axis) -> None:
    axis = axes.xaxis if direction == "x" else axes.yaxis
    axis.set_label_text(style.title)
    axis.set_major_locator(MaxNLocator(6, integer=style.integer_ticks))
    if style.marks_zero:
        (axes.axvline if direction == "x" else axes.axhline)(0, color="black", linewidth=0.8, zorder=1)
    if style.log_ticks:
        axes.set(**{f"{direction}scale": "log"})
        axes.minorticks_off()
        axis.set_ticks(style.log_ticks, [tick_text(tick) for tick in style.log_ticks])
    if style.names:
        axis.set_ticks(range(len(style.names)), style.names)
        axes.set(**{f"{direction}lim": (len(style.names) - 0.5, -0.5)})
    if style.limits:
        axes.set(**{f"{direction}lim": style.limits})


def _diagram_figure(diagram: Diagram) -> Figure:
    """One unit of the diagram is one point."""
    figure = Figure((diagram.width / 72, diagram.height / 72))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, diagram.width), ylim=(diagram.height, 0))
    axes.set_axis_off()
    for shape in (shape for shapes in diagram.groups.values() for shape in shapes):
        match shape:
            case Text(text, x, y, size, colour, centred, bold, halo):
                font = {"size": 0.88 * size, "weight": "bold" if bold else "normal"}  # its letters are wide
                effects = [withStroke(linewidth=3, foreground="white")] if halo else []
                axes.text(x, y, text, font, color=colour, ha="center" if centred else "left", path_effects=effects)
            case Rectangle(x, y, width, height, colour, opacity):
                style = "round,pad=0,rounding_size=5"
                axes.add_patch(FancyBboxPatch((x, y), width, height, style, fc=(colour, opacity), ec=colour))
            case Arrow(curve, head, colour, dashed):
                line = {"linewidth": 0.8, "linestyle": "--"} if dashed else {"linewidth": 1.4}
                axes.add_patch(PathPatch(Path(curve, [Path.MOVETO] + [Path.CURVE4] * 3), fc="none", ec=colour, **line))
                axes.add_patch(Polygon(head, color=colour, linewidth=0))
    return figure
