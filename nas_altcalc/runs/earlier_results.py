"""Results from another run, or from a table such as `results --csv` writes, for `search.start_from` and `replay`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nas_altcalc.files.reading import load, records_in
from nas_altcalc.files.records import text_of
from nas_altcalc.files.text import UTF8_ONLY
from nas_altcalc.messages import InputError
from nas_altcalc.routing.config import plain_word
from nas_altcalc.runs.trials import STATES, Trial
from nas_altcalc.space import Options, Point, Space
from nas_altcalc.space.document import parse_assignment
from nas_altcalc.space.overlay import with_value
from nas_altcalc.space.validation import SEARCHED_SECTIONS

ChoiceCells = tuple[tuple[str, str], ...]  # a candidate's choices as a table writes them, each after its dotted key

_CHOICE_COLUMNS = tuple(f"{section}." for section in SEARCHED_SECTIONS)  # a bare `routing` is the description
_SCORE_COLUMN = re.compile(r"score|cider|\w*error_rate")  # in a table that has no column `metric`
_SIGNS = {"higher": 1, "lower": -1}
_MIN_CURVES, _MIN_AGREEMENT = 4, 0.9  # for a table's curves to tell which way its score is better
_ADVICE = "`search.start_from` takes a run folder, or what `results --csv` prints, best with --epochs."


class Curve(BaseModel):
    scores: list[float]  # by epoch
    losses: list[float] = []


class CandidateResult(BaseModel):
    settings: dict[str, Any]  # a tree of those that are known
    epochs: int  # of a whole training
    curves: list[Curve]  # by seed


class EarlierResults(BaseModel):
    """The copy that a run keeps of a source, so that it reads the same wherever it is moved."""

    sign: int  # -1 where a lower score is better
    candidates: list[CandidateResult]

    def compares_a_choice_of(self, space: Space) -> bool:
        points = [space.values_in(result.settings) for result in self.candidates]
        for key, choice in space.choices.items():
            values = [point[key] for point in points if key in point]
            if isinstance(choice, Options):
                known = {repr(value) for value in values if value in choice}
            else:  # a number beyond a range counts as that end of it
                known = {repr(value) for value in values if type(value) in (int, float)}
            if len(known) > 1:
                return True
        return False


def results_of_trials(trials: Iterable[Trial], sign: int) -> EarlierResults:
    candidates = []
    for trial in trials:
        if trial.in_space and trial.score is not None:
            settings = trial.candidate.config.model_dump(mode="json", include=set(SEARCHED_SECTIONS))
            curves = [
                Curve(scores=[epoch.score for epoch in history], losses=[epoch.val_loss for epoch in history])
                for history in trial.histories.values()
                if history
            ]
            candidates.append(CandidateResult(settings=settings, epochs=trial.candidate.epochs, curves=curves))
    return EarlierResults(sign=sign, candidates=candidates)


@dataclass(frozen=True)
class ResultRow:
    """A row of a table of results."""

    cells: dict[str, str]  # by column
    location: str  # in the file, for messages

    @property
    def state(self) -> str:
        return self.cells.get("state", "COMPLETE").upper()

    @property
    def choices(self) -> ChoiceCells:
        """The cells of its choices. It has none if it is a baseline outside the space."""
        choices = tuple((key, cell) for key, cell in self.cells.items() if key.startswith(_CHOICE_COLUMNS))
        is_outside = self.cells.get("in_space", "").lower() == "false" or not any(cell for _, cell in choices)
        return () if is_outside else choices

    def number(self, column: str) -> float:
        cell = self.cells[column]
        try:
            number = float(cell)
        except ValueError:
            number = math.nan
        if column == "score" and not math.isfinite(number):
            raise InputError(f"{self.location}: the score is `{cell[:40]}`, where a number belongs.")
        if column != "score" and not 0 <= number < math.inf:
            raise InputError(f"{self.location}: `{column}` is `{cell[:40]}`, where a number of at least 0 belongs.")
        return number


def results_in_table(path: Path, space: Space) -> EarlierResults:
    rows, sign = read_result_rows(path, UTF8_ONLY, [], _ADVICE)
    # By candidate, training and epoch: the score, and the validation loss if there is one.
    measures: dict[ChoiceCells, dict[str, dict[float, list[float]]]] = defaultdict(lambda: defaultdict(dict))
    complete = set()
    for row in rows:
        if row.state not in STATES:
            raise InputError(f"{row.location}: `state` is `{row.state[:40]}`, which is none of {', '.join(STATES)}.")
        has_epoch = "epoch" in row.cells  # without it, a stopped trial's score cannot be told from a poor one
        is_usable = row.state == "COMPLETE" or (has_epoch and row.state != "FAIL")
        if not (is_usable and row.choices and row.cells["score"]):
            continue
        training = f"{row.cells.get('number')} {row.cells.get('seed')}" if has_epoch else row.location
        epoch = row.number("epoch") if has_epoch else 1
        columns = ["score", "val_loss"] if row.cells.get("val_loss") else ["score"]
        measures[row.choices][training][epoch] = [row.number(column) for column in columns]
        if row.state == "COMPLETE":
            complete.add(row.choices)

    lengths = {choices: max(map(len, trainings.values())) for choices, trainings in measures.items()}
    candidates = []
    for choices, trainings in measures.items():
        settings: dict[str, Any] = {}
        for key, value in point_in(choices, space).items():
            settings = with_value(settings, key, value)
        epochs = lengths[choices] if choices in complete else max(lengths.values())
        curves = [_curve(by_epoch) for by_epoch in trainings.values()]
        candidates.append(CandidateResult(settings=settings, epochs=epochs, curves=curves))
    return EarlierResults(sign=sign, candidates=candidates)


def _curve(by_epoch: dict[float, list[float]]) -> Curve:
    epochs = [by_epoch[epoch] for epoch in sorted(by_epoch)]
    has_losses = all(len(measures) == 2 for measures in epochs)
    return Curve(scores=[measures[0] for measures in epochs], losses=[measures[1] for measures in epochs if has_losses])


def point_in(choices: ChoiceCells, space: Space | None) -> Point:
    """Return the values that a row's cells stand for."""
    point = {}
    for key, cell in choices:
        choice = space.choices.get(key) if space else None
        is_listed = isinstance(choice, Options) and cell in choice  # as YAML, a rule named `007` would be a number
        point[key] = cell if is_listed else parse_assignment(f"{key}={cell or 'null'}")[1]
    return point


def read_result_rows(
    path: Path, encoding: str | None, columns: Sequence[str], advice: str
) -> tuple[list[ResultRow], int]:
    """Return a table's rows, with their scores under `score`, and the sign that makes a higher score better.

    The table must have `columns` and a score. It may be in any container, as after a spreadsheet has saved it.
    """
    rows = list(_read_rows(path, encoding, columns, advice))
    if not rows:
        return [], 1
    metrics = {plain_word(row.cells.get("metric", "")) for row in rows} - {""}
    directions = {plain_word(row.cells.get("better", "")) for row in rows} - {""}
    if len(metrics) > 1 or len(directions) > 1 or directions - _SIGNS.keys():
        raise InputError(f"{path}: all rows need the same `metric`, and `better` must be `higher` or `lower` in all.")
    column = metrics.pop() if metrics else next(filter(_SCORE_COLUMN.fullmatch, rows[0].cells), "score")
    if column not in rows[0].cells:
        raise InputError(f"{path} has no column `{column}`. {advice}")
    rows = [replace(row, cells=row.cells | {"score": row.cells[column]}) for row in rows]
    if directions:
        return rows, _SIGNS[directions.pop()]
    sign = -1 if column.endswith("error_rate") else _sign_from_curves(rows)
    if sign is None:
        raise InputError(
            f"{path} does not say which way `{column}` is better, and its learning curves do not show it. Write it "
            "again with `results --csv`, or add a column `better` that holds `higher` or `lower`."
        )
    return rows, sign


def _sign_from_curves(rows: list[ResultRow]) -> int | None:
    """Return the way in which nearly every training's score moves as its validation loss falls, if there is one.

    The column's name cannot tell: early releases wrote no `better`, and called an error rate `cider` too.
    """
    curves = defaultdict(list)
    for row in rows:
        if row.state != "FAIL" and all(row.cells.get(column) for column in ("epoch", "val_loss", "score")):
            training = row.cells.get("number"), row.cells.get("seed"), row.choices
            curves[training].append((row.number("val_loss"), row.number("score")))
    gains = [min(curve)[1] - max(curve)[1] for curve in curves.values() if min(curve)[0] < max(curve)[0]]
    up, down = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    if max(up, down) < max(_MIN_CURVES, _MIN_AGREEMENT * (up + down)):
        return None
    return 1 if up > down else -1


def _read_rows(path: Path, encoding: str | None, columns: Sequence[str], advice: str) -> Iterator[ResultRow]:
    def is_header(cells: Sequence[str]) -> bool:
        names = set(map(plain_word, cells))
        return names >= set(columns) and ("metric" in names or any(map(_SCORE_COLUMN.fullmatch, names)))

    records = records_in(load(path, encoding), str(path), is_header)
    if not (records.has_names and is_header(list(records.fields))):
        raise records.question(f"{path} is not a table with the columns {', '.join([*columns, 'score'])}. {advice}")
    header = list(map(plain_word, records.fields))
    numeric = {*columns, "val_loss"}
    if "metric" in header:
        numeric |= {plain_word(text_of(cell)) for cell in records["metric"]}
    fields = []
    for name, word in zip(records.fields, header, strict=True):
        may_hold_numbers = word in numeric or word.startswith(_CHOICE_COLUMNS) or _SCORE_COLUMN.fullmatch(word)
        fields.append(map(text_of, records.with_decimal_points(name) if may_hold_numbers else records.fields[name]))
    for index, cells in enumerate(zip(*fields, strict=True)):
        yield ResultRow(dict(zip(header, cells, strict=True)), records.where(index))
