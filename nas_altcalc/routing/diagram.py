"""A wiring as a drawing, with hidden and cell states apart."""

from html import escape
from typing import NamedTuple

from nas_altcalc.routing.config import Config
from nas_altcalc.routing.equations import lstm_name, routing_summary
from nas_altcalc.routing.rules import MERGED, Layer, State, reads_merge
from nas_altcalc.routing.wiring import StateKind, Wiring, wiring_of

_COLOURS: dict[StateKind, str] = {"hidden": "#1f6feb", "cell": "#c4500a"}
_FAINT = "#59636e"
_BOX_WIDTH, _BOX_HEIGHT, _PITCH, _LAYER_GAP = 54, 26, 36, 14
_PANEL_WIDTH, _TOP = 380, 78
_COLUMNS = {False: 24, True: 218}  # the left edge of the previous step's boxes, and of this step's
_HEAD, _LETTER_WIDTH, _LETTER_HEIGHT = 7, 6, 10
# Where a label may go, in percent of its arrow and best first. Most arrows cross in the middle.
_LABEL_POSITIONS = sorted(range(8, 90, 2), key=lambda percent: abs(percent - 30))

_Curve = tuple[tuple[float, ...], tuple[float, ...]]  # a cubic Bézier's four x and four y


class _Label(NamedTuple):
    text: str
    x: float
    y: float


class Text(NamedTuple):
    text: str
    x: float
    y: float
    size: int = 13
    colour: str = "#1f2328"
    centred: bool = False
    bold: bool = False
    halo: bool = False

    def svg(self) -> str:
        style = ' text-anchor="middle"' if self.centred else ""
        if self.bold:
            style += ' font-weight="bold"'
        if self.halo:
            style += ' stroke="white" stroke-width="3" paint-order="stroke"'
        position = f'x="{self.x:.1f}" y="{self.y:.1f}"'
        return f'<text {position} font-size="{self.size}" fill="{self.colour}"{style}>{escape(self.text)}</text>'


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str
    opacity: float

    def svg(self) -> str:
        position = f'x="{self.x:g}" y="{self.y:g}" width="{self.width}" height="{self.height}" rx="5"'
        return f'<rect {position} fill="{self.colour}" fill-opacity="{self.opacity}" stroke="{self.colour}"/>'


class Arrow(NamedTuple):
    curve: list[tuple[float, float]]  # the four points of a cubic Bézier
    head: list[tuple[float, float]]
    colour: str
    dashed: bool

    def svg(self) -> str:
        start, *bends = (f"{x:g} {y:g}" for x, y in self.curve)
        head = [f"{x:g} {y:g}" for x, y in self.head]
        stroke = 'stroke-width="0.8" stroke-dasharray="3 3"' if self.dashed else 'stroke-width="1.4"'
        return (
            f'<path class="edge" d="M{start}C{" ".join(bends)}" fill="none" stroke="{self.colour}" {stroke}/>'
            f'<path d="M{" ".join(head)}z" fill="{self.colour}"/>'
        )


Shape = Text | Rectangle | Arrow


class Diagram(NamedTuple):
    title: str
    width: int
    height: int
    groups: dict[str, list[Shape]]  # by the kind of state, and under "" what belongs to neither

    def svg(self) -> str:
        drawn = {name: "".join(shape.svg() for shape in shapes) for name, shapes in self.groups.items()}
        groups = "".join(f'<g class="{name}">{shapes}</g>' if name else shapes for name, shapes in drawn.items())
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {self.height}" width="{self.width}" '
            f'role="img" font-family="sans-serif"><title>{escape(self.title)}</title>'
            f'<rect width="{self.width}" height="{self.height}" fill="white"/>{groups}</svg>\n'
        )


def wiring_diagram(config: Config) -> Diagram:
    wiring, title = wiring_of(config), routing_summary(config)
    structure = wiring.structure
    if not structure.parts.routed:
        return Diagram(title, 2 * _PANEL_WIDTH, 40, {"": [Text(f"{title}: this decoder routes no states.", 24, 24)]})
    height = _TOP + _PITCH * len(structure.lstms) + _LAYER_GAP * len(structure.layers) + 20
    legend = (
        "An arrow gives an LSTM its start state, at weight 1 unless marked; dashed ones are learned. G marks a gate."
    )
    if reads_merge(wiring.hidden + wiring.cell):
        legend += " M marks a merge."
    groups: dict[str, list[Shape]] = {"": [Text(title, 24, 20), Text(legend, 24, height - 10, 11, _FAINT)]}
    groups |= {kind: _panel(wiring, kind, index * _PANEL_WIDTH) for index, kind in enumerate(structure.kinds)}
    return Diagram(title, 2 * _PANEL_WIDTH, height, groups)


def _panel(wiring: Wiring, kind: StateKind, offset: int) -> list[Shape]:
    structure, colour = wiring.structure, _COLOURS[kind]

    def middle(layer: Layer, channel: int) -> float:
        """Return the y of an LSTM's box. Attention is at the bottom and the joint LSTM on top."""
        above = [lstm for lstm in structure.lstms if structure.layers.index(lstm[0]) > structure.layers.index(layer)]
        return _TOP + _PITCH * (len(above) + channel) + _LAYER_GAP * len({name for name, _ in above}) + _BOX_HEIGHT / 2

    shapes: list[Shape] = [Text(f"{kind.capitalize()} states", offset + 24, 46, colour=colour, bold=True)]
    for current, left in _COLUMNS.items():
        x = offset + left
        shapes.append(Text("this step" if current else "previous step", x, 68, 11, _FAINT))
        for lstm in structure.lstms:
            name, y = kind[0] + lstm_name(*lstm) + ("" if current else "′"), middle(*lstm)
            if current and kind == structure.kinds[-1] and structure.gate_terms(*lstm):
                name += " G"
            shapes.append(Rectangle(x, y - _BOX_HEIGHT / 2, _BOX_WIDTH, _BOX_HEIGHT, colour, 0.16 if current else 0.04))
            shapes.append(Text(name, x + _BOX_WIDTH / 2, y + 4.5, centred=True))
    labels: list[_Label] = []
    for lstm, row in zip(structure.lstms, getattr(wiring, kind), strict=True):
        for state, weight in row:
            text = "" if weight is None or weight == 1 else f"{float(weight):.2g}"
            channels = [state.channel]
            if state.channel == MERGED:
                text, channels = text + "M", list(range(structure.channels))
            for channel in channels:
                curve = _curve(state, middle(state.layer, channel), middle(*lstm))
                shapes.append(_arrow(curve, offset, colour, dashed=weight is None))
                if text:
                    labels.append(_label_on(curve, text, labels))
    return shapes + [Text(text, offset + x, y + 3.5, 10, centred=True, halo=True) for text, x, y in labels]


def _curve(source: State, start: float, end: float) -> _Curve:
    """Go across from the previous step, or round the right-hand side within this one, and leave room for a head."""
    tail = _COLUMNS[source.current] + _BOX_WIDTH
    if source.current:
        reach = min(24 + abs(end - start) / 3, 110)
        return (tail, tail + reach, tail + reach, tail + _HEAD), (start, start, end, end)
    return (tail, tail + 70, _COLUMNS[True] - 70, _COLUMNS[True] - _HEAD), (start, start, end, end)


def _arrow(curve: _Curve, offset: int, colour: str, dashed: bool) -> Arrow:
    points = [(offset + x, y) for x, y in zip(*curve, strict=True)]
    (bend, _), (neck, end) = points[2:]
    tip = neck - _HEAD if neck < bend else neck + _HEAD
    return Arrow(points, [(tip, end), (neck, end - 4), (neck, end + 4)], colour, dashed)


def _label_on(curve: _Curve, text: str, others: list[_Label]) -> _Label:
    """Put a label at the first position that is clear of the other labels and of the boxes, or else the clearest."""

    def at(t: float) -> _Label:
        shares = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3
        x, y = (sum(share * point for share, point in zip(shares, points, strict=True)) for points in curve)
        return _Label(text, max(x, curve[0][0] + 2 + _LETTER_WIDTH * len(text) / 2), y)

    def clearance(label: _Label) -> float:
        gaps = (
            max(abs(label.x - x) - _LETTER_WIDTH * (len(text) + len(other)) / 2, abs(label.y - y) - _LETTER_HEIGHT)
            for other, x, y in others
        )
        return min([0, *gaps])

    return max((at(percent / 100) for percent in _LABEL_POSITIONS), key=clearance)
