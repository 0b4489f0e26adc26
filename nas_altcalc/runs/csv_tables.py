"""Reading the table that `results` writes, in any container, also after a spreadsheet has saved it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nas_altcalc.files.reading import load, records_in
from nas_altcalc.files.records import text_of
from nas_altcalc.messages import InputError
from nas_altcalc.routing.fields import plain_word
from nas_altcalc.space import Options, Point, Space
from nas_altcalc.space.document import parse_assignment
from nas_altcalc.space.validation import SEARCHED_SECTIONS

Row = dict[str, str]
Cells = tuple[tuple[str, str], ...]  # a candidate's choices, by dotted key

_CHOICE_COLUMNS = tuple(f"{section}." for section in SEARCHED_SECTIONS)  # a bare `routing` is the description
_SCORE = re.compile(r"score|cider|\w*error_rate")  # the column's name in a table that has no `metric`
_SIGNS = {"higher": 1, "lower": -1}
_FEWEST_CURVES, _AGREEMENT = 4, 0.9


def scored_rows(
    path: Path, encoding: str | None, columns: Sequence[str], advice: str
) -> tuple[list[tuple[str, Row]], int]:
    """The rows, each with its place and with its score under `score`, and the sign that makes more of that better."""
    rows = list(_rows(path, encoding, columns, advice))
    metrics, directions = ({plain_word(row.get(name, "")) for _, row in rows} - {""} for name in ("metric", "better"))
    if len(metrics) > 1 or len(directions) > 1 or directions - _SIGNS.keys():
        raise InputError(f"{path}: all rows need the same `metric`, and `better` must be `higher` or `lower` in all.")
    if not rows:
        return [], 1
    key = metrics.pop() if metrics else next(filter(_SCORE.fullmatch, rows[0][1]), "score")
    if key not in rows[0][1]:
        raise InputError(f"{path} has no column `{key}`. {advice}")
    rows = [(place, row | {"score": row[key]}) for place, row in rows]
    if directions:
        return rows, _SIGNS[directions.pop()]
    if sign := -1 if key.endswith("error_rate") else _trained_towards(rows):
        return rows, sign
    raise InputError(
        f"{path} does not say which way `{key}` is better, and its learning curves do not show it. Write it again with "
        "`results --csv`, or add a column `better` that holds `higher` or `lower`."
    )


def _trained_towards(rows: list[tuple[str, Row]]) -> int:
    """Earlier releases called every score `cider`, an error rate too, and their tables are read by their curves.

    Nearly every training must score better at its lowest validation loss than at its highest. Otherwise this is 0.
    """
    curves = defaultdict(list)
    for place, row in rows:
        if all(row.get(name) for name in ("epoch", "val_loss", "score")) and row.get("state", "").upper() != "FAIL":
            point = number_in(row, "val_loss", place), number_in(row, "score", place)
            curves[row.get("number"), row.get("seed"), choices_in(row)].append(point)
    gains = [min(curve)[1] - max(curve)[1] for curve in curves.values() if min(curve)[0] < max(curve)[0]]
    up, down = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    if max(up, down) < max(_FEWEST_CURVES, _AGREEMENT * (up + down)):
        return 0
    return 1 if up > down else -1


def _rows(path: Path, encoding: str | None, columns: Sequence[str], advice: str) -> Iterator[tuple[str, Row]]:
    """Each with its place in the file, and with its cells as text."""

    def is_header(cells: Sequence[str]) -> bool:
        names = set(map(plain_word, cells))
        return names >= set(columns) and ("metric" in names or any(map(_SCORE.fullmatch, names)))

    records = records_in(load(path, encoding), str(path), is_header)
    if not (records.has_names and is_header(list(records.fields))):
        raise records.question(f"{path} is not a table with the columns {', '.join([*columns, 'score'])}. {advice}")
    header = list(map(plain_word, records.fields))
    metrics = {plain_word(text_of(cell)) for cell in records["metric"]} if "metric" in header else set()
    fields = []
    for name, word in zip(records.fields, header, strict=True):
        is_read = word in {*columns, *metrics, "val_loss"} or word.startswith(_CHOICE_COLUMNS) or _SCORE.fullmatch(word)
        fields.append(map(text_of, records.with_decimal_points(name) if is_read else records.fields[name]))
    for index, cells in enumerate(zip(*fields, strict=True)):
        yield records.where(index), dict(zip(header, cells, strict=True))


def number_in(row: Row, name: str, place: str) -> float:
    try:
        number = float(row[name])
    except ValueError:
        number = math.nan
    if name == "score" and not math.isfinite(number):
        raise InputError(f"{place}: the score is `{row[name][:40]}`, where a number belongs.")
    if name != "score" and not 0 <= number < math.inf:
        raise InputError(f"{place}: `{name}` is `{row[name][:40]}`, where a number of at least 0 belongs.")
    return number


def choices_in(row: Row) -> Cells:
    """Empty for a baseline outside the space, which no sampler could propose."""
    cells = tuple((key, cell) for key, cell in row.items() if key.startswith(_CHOICE_COLUMNS))
    return cells if any(cell for _, cell in cells) and row.get("in_space", "").lower() != "false" else ()


def point_in(cells: Cells, space: Space | None) -> Point:
    return {key: _setting(key, cell, space) for key, cell in cells}


def _setting(key: str, cell: str, space: Space | None) -> Any:
    choice = space and space.choices.get(key)
    if isinstance(choice, Options) and cell in choice:  # as YAML, a rule named `007` or `null` would be no text
        return cell
    return parse_assignment(f"{key}={cell or 'null'}")[1]
