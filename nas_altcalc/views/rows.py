"""A run's trials as rows."""

import csv
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nas_altcalc.display.containers import RowList
from nas_altcalc.display.notebook import Block
from nas_altcalc.display.tables import Row, flattened
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.notes import in_series, with_noun
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views.pareto import objective_names, pareto_front
from nas_altcalc.views.pick import advice
from nas_altcalc.views.tables import effect_table, epoch_table, front_table, trial_table

_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


def results(run: PathLike, *, epochs: bool = False, effects: bool = False) -> RowList:
    """The trials, complete ones first and best first. `best_recipe` marks the one that stands for its model.

    With `epochs`, a row for each trial, seed and epoch. With `effects`, a row for each value of each choice.
    """
    if epochs and effects:
        raise InputError("Give --epochs or --effects, not both.")
    opened = open_run(run)
    ranking = Ranking(opened)
    if effects:
        rows = [{"choice": key} | effect._asdict() for key, own in ranking.assessment.effects.items() for effect in own]
        return RowList(rows, lambda rows: [effect_table(opened.metric, rows)])
    if epochs:
        rows = [row for trial in ranking.trials for row in _epoch_rows(trial)]
        return RowList(rows, lambda rows: [epoch_table(opened.metric, rows)])
    return RowList(trial_rows(opened, ranking), partial(overview, opened, ranking))


def overview(run: Run, ranking: Ranking, rows: list[Row], every_trial: bool = False) -> Iterator[Block]:
    """Each model once, at its best recipe, then the front and the pick."""
    shown = rows if every_trial else [row for row in rows if row["best_recipe"]] or rows
    yield trial_table(run, shown)
    if hidden := len(rows) - len(shown):
        yield f"Each model stands once, at its best recipe. `results --all` adds {with_noun(hidden, 'other trial')}."
    if (front := front_table(run, rows)).rows:
        yield from (f"The Pareto front of {in_series(objective_names(run))}:", front)
    yield from advice(run, ranking, Looks.of(run.path))
    yield from (f"Trial {row['number']} failed: {row['failure']}" for row in rows if row["failure"])


class RunPath(type(Path())):  # type: ignore[misc]  # Path itself takes no subclass before Python 3.12
    """A run's folder, which a notebook shows as its trials."""

    def _repr_html_(self) -> str | None:
        """None for a path that was made from it, such as its parent."""
        return results(self)._repr_html_() if (self / RECORD).is_file() else None


def trial_rows(run: Run, ranking: Ranking) -> list[Row]:
    best = {trial.number for trial in ranking.models}
    rows = [trial_row(trial, ranking) | {"best_recipe": trial.number in best} for trial in ranking.trials]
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


def trial_row(trial: Trial, ranking: Ranking) -> Row:
    outcome = {
        trial.metric.key: trial.score,
        "seconds": trial.seconds,
        "decoding_ms": trial.decoding_ms,
        "epochs": len(trial.epochs),
        "failure": trial.failure,
        "seeds": trial.seeds,
    }
    ranked = ranking.estimate(trial)._asdict() | {"name": ranking.name(trial)}
    return _identity(trial) | outcome | trial.metric.columns | ranked


def _epoch_rows(trial: Trial) -> list[Row]:
    return [
        _identity(trial) | {"seed": seed} | epoch.row(trial.metric.key) | trial.metric.columns
        for seed, history in trial.histories.items()
        for epoch in history
    ]
