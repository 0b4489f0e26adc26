"""A run's trials as rows."""

import csv
import io
from functools import partial
from pathlib import Path
from typing import Any

from nas_altcalc.display.containers import RowList
from nas_altcalc.display.tables import Row, flattened
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.views import layouts
from nas_altcalc.views.pareto import pareto_front

_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


def results(run: PathLike, *, epochs: bool = False, effects: bool = False) -> RowList:
    """The trials, complete ones first and best first.

    With `epochs`, a row for each trial, seed and epoch. With `effects`, a row for each value of each choice.
    """
    if epochs and effects:
        raise InputError("Give --epochs or --effects, not both.")
    opened = open_run(run)
    ranking = Ranking.of(opened)
    if effects:
        rows = [{"choice": key} | each._asdict() for key, own in ranking.assessment.effects.items() for each in own]
        return RowList(rows, partial(layouts.effects, opened.metric))
    if epochs:
        rows = [row for trial in ranking.trials for row in _epoch_rows(trial)]
        return RowList(rows, partial(layouts.epochs, opened.metric))
    return RowList(trial_rows(opened, ranking), partial(layouts.trials, opened, ranking))


class RunPath(type(Path())):  # type: ignore[misc]  # Path itself takes no subclass before Python 3.12
    """A run's folder, which a notebook shows as its trials."""

    def _repr_html_(self) -> str | None:
        """None for a path that was made from it, such as its parent."""
        return results(self)._repr_html_() if (self / RECORD).is_file() else None


def trial_rows(run: Run, ranking: Ranking) -> list[Row]:
    rows = [_trial_row(trial) | ranking.estimate(trial)._asdict() for trial in ranking.trials]
    if len(run.space.search.objectives) == 1:
        return rows
    front = {trial.number for trial in pareto_front(run, ranking.trials)}
    return [row | {"pareto": row["number"] in front} for row in rows]


def to_csv(rows: list[Row]) -> str:
    flat = flattened(rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in flat for key in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in flat)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_SIGNS) else value


def _identity(trial: Trial) -> Row:
    names = ("number", "state", "fingerprint", "params", "parameters", "baseline", "in_space", "routing")
    return {name: getattr(trial, name) for name in names}


def _trial_row(trial: Trial) -> Row:
    outcome = {
        trial.metric.key: trial.score,
        "seconds": trial.seconds,
        "decoding_ms": trial.decoding_ms,
        "epochs": len(trial.epochs),
        "failure": trial.failure,
        "seeds": trial.seeds,
    }
    return _identity(trial) | outcome | trial.metric.columns


def _epoch_rows(trial: Trial) -> list[Row]:
    return [
        _identity(trial) | {"seed": seed} | epoch.row(trial.metric.key) | trial.metric.columns
        for seed, history in trial.histories.items()
        for epoch in history
    ]
