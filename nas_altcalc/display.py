"""How results are shown: numbers and tables as text, and results as HTML in a notebook.

A result describes itself as a list of blocks (paragraphs, headings, tables). A notebook, the terminal and a paper each
write those out in their own way.
"""

import json
import math
import re
from base64 import b64encode
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import yaml
from yaml.representer import Representer, SafeRepresenter

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]  # one row of a table, by the names of its columns

# A column's format is a format string, such as these,
TEXT, COUNT = "{}", "{:,}"
GAP = "{0[0]:+.4f} ({0[1]:+.4f} to {0[2]:+.4f})"  # a difference and the two ends of its interval
# or one of these four, whose decimals follow from the table's values. A lead is a difference, and shows its sign.
SCORE, LEAD = "score", "lead"
SPAN, INTERVAL = "span", "interval"  # the low and the high end of a score, and of a lead

_SIGNIFICANT_DIGITS = 3
_MAX_DECIMALS = 9  # a smaller number is written with an exponent
_MAX_NOTEBOOK_ROWS = 30


def decimals_for(values: Iterable[float]) -> int:
    """Return enough decimals to show three digits of the largest value, and to tell all the values apart."""
    ordered = sorted(value for value in values if math.isfinite(value))
    largest = max(map(abs, ordered), default=0) or 0.1
    decimals = max(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(largest)), 0)
    neighbours = [(low, high) for low, high in pairwise(ordered) if high - low > 1e-12 * largest]
    while any(round(low, decimals) == round(high, decimals) for low, high in neighbours):
        decimals += 1
    return decimals


def usual_decimals(values: Iterable[float]) -> int:
    """Return three decimals, or more if the largest value needs them to show two digits."""
    largest = max(map(abs, values), default=0)
    return max(decimals_for([largest]) - 1, 3)


def number_text(value: float, decimals: int, signed: bool = False) -> str:
    """Format a number. One that would round to 0 gets further decimals, up to its first digit."""
    if value == 0 or not math.isfinite(value):
        return f"{value:z.{min(decimals, _MAX_DECIMALS)}f}"
    sign = "+" if signed else ""
    exponent = math.floor(math.log10(abs(value)))
    decimals = max(decimals, -exponent)
    if decimals > _MAX_DECIMALS and exponent < -4:
        return f"{value:{sign}.{max(decimals + exponent, 0)}e}"
    return f"{value:{sign},.{decimals}f}"


def value_text(value: object) -> str:
    """Format a setting's value, much as a space file would spell it."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


@dataclass(frozen=True)
class PrintedTable:
    """A table's values, together with the format of each column."""

    caption: str
    columns: dict[str, str]  # the format of each column, by its heading
    rows: list[Row]  # a value may be missing or None
    remarks: tuple[str, ...] = ()  # columns of numbers that a narrow page may set below their row

    @classmethod
    def of(cls, columns: dict[str, str], rows: Iterable[Sequence[Any]], caption: str = "") -> Self:
        """Make a table from rows whose values are in the order of the columns."""
        return cls(caption, columns, [dict(zip(columns, row, strict=True)) for row in rows])

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(heading for heading, form in self.columns.items() if form == TEXT)

    def cells(self) -> list[list[str]]:
        """Return the rows as formatted text."""
        decimals = {heading: self._decimals(heading) for heading in self.columns}
        return [
            [_cell_text(row.get(heading), form, decimals[heading]) for heading, form in self.columns.items()]
            for row in self.rows
        ]

    def records(self) -> list[Row]:
        """Return the rows with unrounded numbers, and with a column for each end of an interval."""
        records: list[Row] = [{} for _ in self.rows]
        for heading, form in self.columns.items():
            for record, row in zip(records, self.rows, strict=True):
                value = row.get(heading)
                if form in (SPAN, INTERVAL):
                    record["low"], record["high"] = value or (None, None)
                elif form == GAP:
                    record[heading], record[f"{heading}, low"], record[f"{heading}, high"] = value or (None, None, None)
                else:
                    record[heading] = value
        return records

    def _decimals(self, heading: str) -> int:
        """In a table of scores and their differences, every column gets the decimals that tell the scores apart."""
        score_columns = [other for other, form in self.columns.items() if form == SCORE]
        if score_columns and LEAD in self.columns.values():
            return max(decimals_for(self._numbers(score_columns[0])), 3)
        return usual_decimals(self._numbers(heading))

    def _numbers(self, heading: str) -> list[float]:
        values = [row[heading] for row in self.rows if row.get(heading) is not None]
        if self.columns[heading] in (SPAN, INTERVAL):
            return [end for ends in values for end in ends]
        return values if self.columns[heading] in (SCORE, LEAD) else []


def _cell_text(value: Any, form: str, decimals: int) -> str:
    if value is None:
        return ""
    if form in (SCORE, LEAD):
        return number_text(value, decimals, signed=form == LEAD)
    if form in (SPAN, INTERVAL):
        return " to ".join(number_text(end, decimals, signed=form == INTERVAL) for end in value)
    return form.format(value)


def flattened(rows: Iterable[Row]) -> list[Row]:
    """Replace the `params` of each row by a column for each choice."""
    return [{key: value for key, value in row.items() if key != "params"} | row.get("params", {}) for row in rows]


def dataframe(rows: list[Row]) -> "DataFrame":
    import pandas  # slow to import, so only when asked for

    return pandas.DataFrame(rows)


class Heading(NamedTuple):
    text: str


class Verbatim(NamedTuple):
    text: str


class Drawing(NamedTuple):
    svg: str
    description: str


Block = str | Heading | Verbatim | Drawing | PrintedTable | Mapping[str, str]  # a plain string is a paragraph


class Displayed:
    """A result that a notebook can show. All text is escaped here, so no result writes HTML itself."""

    def blocks(self) -> Iterable[Block | None]:
        """Return what to show, from top to bottom. Empty blocks are left out."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        content = "".join(_block_html(block) for block in self.blocks() if block)
        # These classes stop Jupyter from reading text between dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _block_html(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<p><strong>{escape(text)}</strong></p>"
        case Verbatim(text):
            return f"<pre>{escape(text)}</pre>"
        case Drawing(svg, description):
            source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
            return f'<img src="{source}" alt="{escape(description)}" style="max-width: 100%">'
        case PrintedTable():
            return _table_html(block)
        case Mapping():
            rows = (f"<tr>{_cell_html('th', name)}{_cell_html('td', text)}</tr>" for name, text in block.items())
            return f"<table>{''.join(rows)}</table>"
        case _:
            return "<p>" + re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(block)) + "</p>"


def _table_html(table: PrintedTable) -> str:
    def row_html(tag: str, texts: Iterable[str]) -> str:
        cells = zip(table.columns, texts, strict=True)
        return f"<tr>{''.join(_cell_html(tag, text, heading in table.text_columns) for heading, text in cells)}</tr>"

    first_rows = replace(table, rows=table.rows[:_MAX_NOTEBOOK_ROWS])
    body = "".join(row_html("td", cells) for cells in first_rows.cells())
    caption = table.caption
    if len(table.rows) > _MAX_NOTEBOOK_ROWS:
        caption = f"These are the first {_MAX_NOTEBOOK_ROWS} of {len(table.rows):,} rows. {caption}"
    note = f"<p><small>{escape(caption)}</small></p>" if caption else ""
    return f"<table><thead>{row_html('th', table.columns)}</thead><tbody>{body}</tbody></table>{note}"


def _cell_html(tag: str, text: str, is_text: bool = True) -> str:
    style = "text-align: left" if is_text else "text-align: right"
    if tag == "td" and not is_text:
        style += "; white-space: nowrap"
    return f'<{tag} style="{style}">{escape(text)}</{tag}>'


def _plain_table(rows: list[Row]) -> list[Block]:
    return [PrintedTable("", {key: TEXT for row in rows for key in row}, rows)]


class RowList(list[Row], Displayed):
    """A list that a notebook shows as a table. JSON, YAML and pickle store it as an ordinary list."""

    def __init__(self, rows: Iterable[Row] = (), layout: Callable[[list[Row]], Iterable[Block]] = _plain_table) -> None:
        """`layout` is called only when the list is shown, since a user may have sorted or filtered it by then."""
        super().__init__(rows)
        self._layout = layout

    def to_dataframe(self) -> "DataFrame":
        """Return the rows, with a column for each choice under its dotted key."""
        return dataframe(flattened(self))

    def blocks(self) -> Iterable[Block | None]:
        return self._layout(self) if self else ["There are no rows."]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class ScoreSheet(dict[str, Any], Displayed):
    """A dictionary of scores that a notebook shows as a table. JSON, YAML and pickle store it as an ordinary one."""

    def to_dataframe(self) -> "DataFrame":
        """Return one row, so that several models' scores can be concatenated."""
        return dataframe([self])

    def blocks(self) -> Iterable[Block | None]:
        columns = {name: "{:.4f}" if isinstance(value, float) else TEXT for name, value in self.items()}
        return [PrintedTable("", columns, [self])]

    def __reduce__(self) -> tuple[Any, ...]:
        # Scores are often saved beside weights. `torch.load` rebuilds an OrderedDict, but refuses a call of `dict`.
        return OrderedDict, (), None, None, iter(self.items())


for _writer in (SafeRepresenter, Representer, yaml.SafeDumper, yaml.Dumper):
    _writer.add_representer(RowList, SafeRepresenter.represent_list)
    _writer.add_representer(ScoreSheet, SafeRepresenter.represent_dict)
