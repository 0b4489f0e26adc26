"""What every view shows of a run: the answer that it opens with, and the trials as records and as tables."""

import csv
import io
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from nas_altcalc.display import (
    COUNT,
    INTERVAL,
    LEAD,
    SCORE,
    TEXT,
    Block,
    PrintedTable,
    Row,
    RowList,
    duration,
    flattened,
    value_text,
)
from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError, in_series, with_noun
from nas_altcalc.routing import Config
from nas_altcalc.routing.diagram import Diagram, wiring_diagram
from nas_altcalc.runs import Run, Trial, open_run, own_classes
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.searching.pick import (
    chance_text,
    estimate_text,
    objective_names,
    outlook,
    pareto_front,
    pick_lines,
    settings_text,
)
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.finalists import confirmed_winner, next_command, opening, settled_config, stale_note
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import Verdict

ESTIMATE = (
    "An estimate is of a model's mean score over many seeds, pooled from all trainings, and has a 95% interval. "
    "Under “best?” stands its chance of being the best of those tried."
)
NOTATION = (
    "A routing such as `2ch+joint A:merged L:circular J:from_language sum cascaded` names the channels and whether "
    "there is a joint LSTM, the rules that give the attention (A), language (L) and joint (J) LSTMs their start "
    "states, the merge and the gates."
)
FRONT = "No other trial in the space beats those on the front in every objective."
_NEXT = "Next: `"
_RIGHT = "{!s}"  # unlike TEXT, it stands right
_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Answer:
    """The model that the verdict recommends, or without a verdict the search's pick."""

    lines: list[str]  # the first names the model
    name: str | None = None
    config: dict[str, Any] | None = None
    trial: Trial | None = None  # of that model; a control may have none
    verdict: Verdict | None = None

    @classmethod
    def of(cls, ranking: Ranking, looks: Looks) -> Self:
        answer = cls._of_run(ranking, looks)
        program = shlex.join(["nas-altcalc", *own_classes.import_options(ranking.run.record)])
        return replace(answer, lines=[line.replace(f"{_NEXT}nas-altcalc", _NEXT + program) for line in answer.lines])

    @classmethod
    def _of_run(cls, ranking: Ranking, looks: Looks) -> Self:
        run, winner, verdict = ranking.run, confirmed_winner(ranking, looks), looks.verdict
        if winner and verdict:
            model = verdict.favoured
            namesakes = (trial for trial in ranking.complete if ranking.name(trial) == model.name)
            trial = winner if model.is_same_as(verdict.winner) else next(namesakes, None)
            config = model.config or _config(trial)  # a verdict of format 1 holds none
            return cls(opening(run, ranking, looks), model.name, config, trial, verdict)
        if pick := ranking.pick:
            lines = list(pick_lines(ranking, pick))
            if verdict:
                lines += [f"The verdict on {verdict.winner.name} no longer stands.", stale_note(run, ranking, looks)]
            folder = min(os.path.relpath(run.path), str(run.path), key=len)
            lines.append(f"Next: `nas-altcalc confirm {shlex.quote(folder)}`")
            return cls(lines, ranking.name(pick), _config(pick), pick)
        verdicts = [look.verdict for look in looks.looks if look.verdict]
        if verdicts and not ranking.trials:  # the folder holds comparisons alone
            return cls.of_verdict(verdicts[-1], f"Next: `{next_command(run, looks, verdicts[-1])}`")
        return cls(["No trial in the space is complete yet."])

    @classmethod
    def of_verdict(cls, verdict: Verdict, *more_lines: str) -> Self:
        """For one that followed no search."""
        return cls([*verdict.lines, *more_lines], verdict.favoured.name, verdict.favoured.config, None, verdict)

    @property
    def findings(self) -> list[str]:
        """The lines without the next command."""
        return [line for line in self.lines if not line.startswith(_NEXT)]

    def diagram(self) -> Diagram | None:
        """None for a control whose class is not known here, and was never part of the search."""
        try:
            return wiring_diagram(Config.model_validate(self.config)) if self.config else None
        except (InputError, ValidationError):
            return None


def _config(trial: Trial | None) -> dict[str, Any] | None:
    return settled_config(trial).model_dump(mode="json") if trial else None


def results(run: PathLike, *, epochs: bool = False, effects: bool = False) -> RowList:
    """The trials, complete ones first and best first. `best_recipe` marks the one that stands for its model.

    With `epochs`, a row for each trial, seed and epoch. With `effects`, a row for each value of each choice.
    """
    if epochs and effects:
        raise InputError("Give --epochs or --effects, not both.")
    opened = open_run(run)

    def layout(rows: list[Row]) -> list[Block]:
        with opened.reading():
            return list(overview(opened, ranking, rows, advise=True))

    with opened.reading():
        ranking = Ranking(opened)
        if effects:
            by_choice = ranking.assessment.effects.items()
            rows = [{"choice": key} | effect._asdict() for key, values in by_choice for effect in values]
            return RowList(rows, lambda rows: [_effect_table(opened.metric, rows)])
        if epochs:
            rows = [row for trial in ranking.trials for row in _epoch_rows(trial)]
            return RowList(rows, lambda rows: [_epoch_table(opened.metric, rows)])
        return RowList(trial_rows(opened, ranking), layout)


def overview(
    run: Run, ranking: Ranking, rows: list[Row], every_trial: bool = False, advise: bool = False
) -> Iterator[Block]:
    """The answer, then each model once at its best recipe, then the front. `advise` adds the next command."""
    answer = Answer.of(ranking, Looks.of(run.path))
    yield from answer.lines if advise else answer.findings
    if not ranking.trials:
        return
    if answer.verdict:
        yield "The table has the search's own recipes and validation scores."
    shown = rows if every_trial else [row for row in rows if row["best_recipe"]] or rows
    yield trial_table(run, shown)
    hidden = len(rows) - len(shown)
    if hidden:
        yield f"Each model stands once, at its best recipe. `results --all` adds {with_noun(hidden, 'other trial')}."
    if any(row.get("pareto") for row in rows):
        yield f"The Pareto front of {in_series(objective_names(run))}, among the trials in the space:"
        yield front_table(run, rows)
    yield from outlook(ranking)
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


def _identity(trial: Trial) -> Row:
    names = ("number", "state", "fingerprint", "params", "parameters", "baseline", "in_space", "routing")
    return {name: getattr(trial, name) for name in names}


def named_trainings(run: Run) -> dict[str, tuple[Epoch, ...]]:
    """Every training in the ledger, as `trial-3/seed-0`, or by its candidate's key if that was no trial's."""
    with run.reading():
        trials = run.trials()
    folders = {trial.candidate.key: f"trial-{trial.number}" for trial in trials}
    # Trials that differ only in their seeds share a candidate, so their own trainings go first.
    folders |= {one.candidate.training(seed): f"trial-{one.number}" for one in trials for seed in one.histories}
    named = {}
    for training, epochs in run.ledger.histories().items():
        candidate, _, seed = training.rpartition("-")
        folder = folders.get(training) or folders.get(candidate) or f"candidate-{candidate}"
        if epochs:
            named[f"{folder}/seed-{seed}"] = epochs
    return named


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


def on_validation(run: Run) -> str:
    """How every caption of a search begins."""
    training, epochs = run.space.settings.training, "the epochs that were searched"
    if "training.epochs" not in run.space.choices:
        epochs = f"the search's {with_noun(training.all_epochs, 'epoch')}"
    counts = [training.validation_images, run.record["data"].get("examples", {}).get("val")]
    size = f"{min(filter(None, counts)):,} validation {run.metric.examples}" if any(counts) else "the validation split"
    seeds = with_noun(run.space.search.seeds, "seed")
    return f"{run.metric.title} on {size} of {run.data_name}, after {epochs}. A trial's score is the mean over {seeds}."


def trial_table(run: Run, rows: list[Row]) -> PrintedTable:
    """From the rows of `results`."""
    columns = {"model": TEXT, "state": TEXT, "estimate (95%)": _RIGHT, "best?": _RIGHT, run.metric.title: SCORE}
    columns |= {"seeds": COUNT, "epochs": COUNT, "parameters": COUNT, "time": _RIGHT, "routing": TEXT, "note": TEXT}
    return PrintedTable.of(columns, map(_trial_cells, rows), f"{on_validation(run)} {ESTIMATE}")


def _trial_cells(row: Row) -> tuple[object, ...]:
    estimate = Estimate(*(row[name] for name in Estimate._fields))
    told = (None, None) if estimate.estimate is None else (estimate_text(estimate), chance_text(estimate.chance_best))
    notes = {
        f"trial {row['number']}": row["name"] != f"trial {row['number']}",
        "outside the space": not row["in_space"],
        "on the Pareto front": row.get("pareto"),
        settings_text(row["params"]): True,
    }
    note = "; ".join(text for text, applies in notes.items() if text and applies)
    measures = row[row["metric"]], row["seeds"], row["epochs"], row["parameters"], duration(row["seconds"])
    return row["name"], row["state"], *told, *measures, row["routing"], note


def front_table(run: Run, rows: list[Row]) -> PrintedTable:
    keys = {"parameters": "parameters", "decoding_time": "decoding_ms"}
    fields = [keys.get(objective, run.metric.key) for objective in run.space.search.objectives]
    forms = [COUNT if field == "parameters" else SCORE for field in fields]
    columns = {"model": TEXT} | dict(zip(objective_names(run), forms, strict=True)) | {"routing": TEXT}
    front = ([row[key] for key in ("name", *fields, "routing")] for row in rows if row.get("pareto"))
    caption = f"The Pareto front. {FRONT}"
    outside = {row["name"]: None for row in rows if row["state"] == "COMPLETE" and not row["in_space"]}
    if outside:
        caption += f" Baselines from outside the space may, and are left out: {in_series(outside)}."
    return PrintedTable.of(columns, front, f"{caption} {on_validation(run)}")


def _epoch_table(metric: Metric, rows: list[Row]) -> PrintedTable:
    columns = {"trial": _RIGHT, "seed": _RIGHT, "epoch": COUNT, "training loss": SCORE, "validation loss": SCORE}
    columns |= {metric.title: SCORE, "learning rate": "{:.2g}", "clamped": "{:.1%}", "routing": TEXT}
    keys = "number", "seed", "epoch", "train_loss", "val_loss", metric.key, "learning_rate", "clamped", "routing"
    return PrintedTable.of(columns, ([row[key] for key in keys] for row in rows))


def _effect_table(metric: Metric, rows: list[Row]) -> PrintedTable:
    columns = {"choice": TEXT, "value": TEXT, f"effect on {metric.title}": LEAD, "95% interval": INTERVAL, "note": TEXT}
    values = []
    for row in rows:
        interval, note = ((row["low"], row["high"]), "") if row["tried"] else (None, "untried")
        values.append((row["choice"], value_text(row["value"]), row["effect"], interval, note))
    caption = "A value's effect is how far it moves the final score from the mean over that choice's tried values."
    return PrintedTable.of(columns, values, caption)
