"""A table with its formats, which the terminal, a paper and a notebook each write out in their own way."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from nas_altcalc.display.numbers import decimals_for, number_text

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]

TEXT, COUNT = "{}", "{:,}"
# A column's format is a format string, or one of these four, whose decimals follow from the table's values.
SCORE, LEAD = "score", "lead"
SPAN, INTERVAL = "span", "interval"  # the low and the high end of a score, and of a lead
GAP = "{0[0]:+.4f} ({0[1]:+.4f} to {0[2]:+.4f})"  # of a difference and its two ends


@dataclass(frozen=True)
class PrintedTable:
    caption: str
    columns: dict[str, str]  # the format of each, by its heading
    rows: list[Row]  # a value may be missing or None
    remarks: tuple[str, ...] = ()  # columns of numbers that a narrow page may set below their row

    @classmethod
    def of(cls, columns: dict[str, str], rows: Iterable[Sequence[Any]], caption: str = "") -> Self:
        """From values in the columns' order."""
        return cls(caption, columns, [dict(zip(columns, row, strict=True)) for row in rows])

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(heading for heading, form in self.columns.items() if form == TEXT)

    def cells(self) -> list[list[str]]:
        decimals = {heading: self._decimals(heading) for heading in self.columns}
        return [
            [_cell(row.get(heading), form, decimals[heading]) for heading, form in self.columns.items()]
            for row in self.rows
        ]

    def _decimals(self, heading: str) -> int:
        """Beside their differences, scores get the decimals that tell them apart, and all else gets as many."""
        scores = [other for other, form in self.columns.items() if form == SCORE]
        if scores and LEAD in self.columns.values():
            return max(decimals_for(self._numbers(scores[0])), 3)
        return usual_decimals(self._numbers(heading))

    def _numbers(self, heading: str) -> list[float]:
        values = [row[heading] for row in self.rows if row.get(heading) is not None]
        if self.columns[heading] in (SPAN, INTERVAL):
            return [end for ends in values for end in ends]
        return values if self.columns[heading] in (SCORE, LEAD) else []

    def records(self) -> list[Row]:
        """Numbers are not rounded, and each end of an interval has a column."""
        return [
            dict(pair for column in self.columns for pair in self._split(column, row.get(column))) for row in self.rows
        ]

    def _split(self, heading: str, value: Any) -> Iterable[tuple[str, Any]]:
        ends = {INTERVAL: ("low", "high"), SPAN: ("low", "high"), GAP: (heading, f"{heading}, low", f"{heading}, high")}
        if names := ends.get(self.columns[heading]):
            return zip(names, value or [None] * len(names), strict=True)
        return [(heading, value)]


def _cell(value: Any, form: str, decimals: int) -> str:
    if value is None:
        return ""
    if form in (SCORE, LEAD):
        return number_text(value, decimals, signed=form == LEAD)
    if form in (SPAN, INTERVAL):
        return " to ".join(number_text(end, decimals, signed=form == INTERVAL) for end in value)
    return form.format(value)


def usual_decimals(values: Iterable[float]) -> int:
    """Three, or for small values as many as show two digits of the largest."""
    return max(decimals_for([max(map(abs, values), default=0)]) - 1, 3)


def flattened(rows: Iterable[Row]) -> list[Row]:
    """Each choice gets a column of its own."""
    return [{key: value for key, value in row.items() if key != "params"} | row.get("params", {}) for row in rows]


def dataframe(rows: list[Row]) -> "DataFrame":
    try:
        import pandas  # a machine that only trains may lack it
    except ImportError as error:
        raise ImportError("`to_dataframe` needs pandas. Install it with `pip install pandas`.") from error
    return pandas.DataFrame(rows)


def value_text(value: object) -> str:
    """A setting's value, much as a space file has it."""
    return f"{value:.3g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
