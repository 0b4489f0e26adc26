"""A list and a dictionary that a notebook shows as tables. JSON, YAML and pickle store them as ordinary ones."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import yaml
from yaml.representer import Representer, SafeRepresenter

from nas_altcalc.display.notebook import Block, Displayed
from nas_altcalc.display.tables import TEXT, PrintedTable, Row, dataframe, flattened

if TYPE_CHECKING:
    from pandas import DataFrame

Layout = Callable[[list[Row]], Iterable[Block | None]]


def _every_column(rows: list[Row]) -> list[Block]:
    return [PrintedTable("", {key: TEXT for row in rows for key in row}, rows)]


class RowList(list[Row], Displayed):
    def __init__(self, rows: Iterable[Row] = (), layout: Layout = _every_column) -> None:
        """`layout` is given the rows as they are when shown, since a user may have sorted or thinned them."""
        super().__init__(rows)
        self._layout = layout

    def to_dataframe(self) -> "DataFrame":
        """With a column for each choice, under its dotted key."""
        return dataframe(flattened(self))

    def blocks(self) -> Iterable[Block | None]:
        return self._layout(self) if self else ["There are no rows."]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class ScoreSheet(dict[str, Any], Displayed):
    def to_dataframe(self) -> "DataFrame":
        """One row, so that several models' scores can be concatenated."""
        return dataframe([self])

    def blocks(self) -> Iterable[Block | None]:
        columns = {name: "{:.4f}" if isinstance(value, float) else TEXT for name, value in self.items()}
        return [PrintedTable("", columns, [self])]

    def __reduce__(self) -> tuple[Any, ...]:
        """Scores are often saved beside weights, and `torch.load` rebuilds this class but refuses a call of `dict`."""
        return OrderedDict, (), None, None, iter(self.items())


for _writer in (SafeRepresenter, Representer, yaml.SafeDumper, yaml.Dumper):
    _writer.add_representer(RowList, SafeRepresenter.represent_list)
    _writer.add_representer(ScoreSheet, SafeRepresenter.represent_dict)
