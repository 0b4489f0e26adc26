"""A table with its formats, which the terminal, a paper and a notebook each write out in their own way."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]

TEXT, COUNT, SCORE, LEAD = "{}", "{:,}", "{:.3f}", "{:+z.3f}"
INTERVAL, SPAN = "{0[0]:+z.3f} to {0[1]:+z.3f}", "{0[0]:.3f} to {0[1]:.3f}"  # of a low and a high end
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
        return [
            ["" if row.get(heading) is None else form.format(row[heading]) for heading, form in self.columns.items()]
            for row in self.rows
        ]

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
