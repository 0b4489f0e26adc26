"""What every view shows of a run: the answer that it opens with, and the trials as rows and as tables."""

import csv
import io
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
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
from nas_altcalc.messages import InputError, join_with_and, pluralise
from nas_altcalc.routing import Config
from nas_altcalc.routing.diagram import Diagram, wiring_diagram
from nas_altcalc.runs import Run, Trial, open_run, own_classes
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.ranking import (
    Ranking,
    chance_text,
    estimate_text,
    objective_names,
    outlook,
    pareto_front,
    pick_lines,
    settings_text,
)
from nas_altcalc.training.records import Epoch, Metric
from nas_altcalc.verdict.looks import Looks, confirmed_winner, next_command, settled_config, stale_notes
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
_RIGHT = "{!s}"  # a column of text that is aligned to the right
_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Answer:
    """The model that the verdict recommends, or without a verdict the search's pick."""

    findings: list[str]  # the first names the model
    command: str | None = None  # to suggest as the next one
    name: str | None = None
    config: dict[str, Any] | None = None
    trial: Trial | None = None  # of that model; a control may have none
    verdict: Verdict | None = None

    @classmethod
    def of(cls, ranking: Ranking, looks: Looks) -> Self:
        run, verdict, pick = ranking.run, looks.verdict, ranking.pick
        winner, stale = confirmed_winner(ranking, looks), stale_notes(ranking, looks)

        def command_after(verdict: Verdict | None) -> str:
            program = shlex.join(["nas-altcalc", *own_classes.import_options(run.record)])
            return next_command(run, looks, verdict).replace("nas-altcalc", program, 1)

        if winner and verdict:
            model = verdict.favoured
            namesakes = (trial for trial in ranking.complete if ranking.name(trial) == model.name)
            trial = winner if model.is_same_as(verdict.winner) else next(namesakes, None)
            command = None if stale else command_after(verdict)
            return cls(verdict.lines + stale, command, model.name, model.config or _config(trial), trial, verdict)
        if pick:
            findings = list(pick_lines(ranking, pick))
            if verdict:
                findings += [f"The verdict on {verdict.winner.name} no longer stands.", *stale]
            return cls(findings, command_after(None), ranking.name(pick), _config(pick), pick)
        verdicts = [look.verdict for look in looks.looks if look.verdict]
        if verdicts and not ranking.trials:  # the folder holds only comparisons
            return cls.of_verdict(verdicts[-1], command_after(verdicts[-1]))
        return cls(["No trial in the space is complete yet."])

    @classmethod
    def of_verdict(cls, verdict: Verdict, command: str | None = None) -> Self:
        """Return the answer of a verdict that followed no search."""
        return cls(verdict.lines, command, verdict.favoured.name, verdict.favoured.config, None, verdict)

    @property
    def lines(self) -> list[str]:
        """The findings, followed by the next command."""
        return [*self.findings, f"Next: `{self.command}`"] if self.command else self.findings

    def diagram(self) -> Diagram | None:
        """Return the model's wiring, or None if it needs a class of the user's that this process does not know."""
        try:
            return wiring_diagram(Config.model_validate(self.config)) if self.config else None
        except (InputError, ValidationError):
            return None


def _config(trial: Trial | None) -> dict[str, Any] | None:
    return settled_config(trial).model_dump(mode="json") if trial else None


def results(run: PathLike, *, epochs: bool = False, effects: bool = False) -> RowList:
    """Return a row for each trial, complete ones first and best first. `best_recipe` marks each model's best trial.

    With `epochs`, there is a row for each trial, seed and epoch, and with `effects` for each value of each choice.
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
    """Yield the answer, each model at its best recipe, and any Pareto front. `advise` adds the next command."""
    answer = Answer.of(ranking, Looks.of(run.path))
    yield from answer.lines if advise else answer.findings
    if not ranking.trials:
        return
    if answer.verdict:
        yield "The table has the search's own recipes and validation scores."
    best_recipes = [row for row in rows if row["best_recipe"]]
    shown = rows if every_trial or not best_recipes else best_recipes
    yield trial_table(run, shown)
    hidden = len(rows) - len(shown)
    if hidden:
        yield f"Each model stands once, at its best recipe. `results --all` adds {pluralise(hidden, 'other trial')}."
    if any(row.get("pareto") for row in rows):
        yield f"The Pareto front of {join_with_and(objective_names(run))}, among the trials in the space:"
        yield front_table(run, rows)
    yield from outlook(ranking)
    yield from (f"Trial {row['number']} failed: {row['failure']}" for row in rows if row["failure"])


class RunPath(type(Path())):  # type: ignore[misc]  # Path itself takes no subclass before Python 3.12
    """A run's folder, which a notebook shows as its trials."""

    def _repr_html_(self) -> str | None:
        """Return None for a path that was derived from the folder, such as its parent."""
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
    """Return every training's epochs, by a name such as `trial-3/seed-0`, or else `candidate-KEY/seed-0`."""
    with run.reading():
        trials = run.trials()
    folders = {trial.candidate.key: f"trial-{trial.number}" for trial in trials}
    # Trials that differ only in their seeds share a candidate, so their own trainings go first.
    for trial in trials:
        folders |= {trial.candidate.training(seed): f"trial-{trial.number}" for seed in trial.histories}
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
    writer.writerows({key: _without_formula(value) for key, value in row.items()} for row in flat)
    return text.getvalue()


def _without_formula(value: Any) -> Any:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_SIGNS) else value


def search_caption(run: Run) -> str:
    """Return what every caption of a search begins with: what was scored, and after how much training."""
    training, epochs = run.space.settings.training, "the epochs that were searched"
    if "training.epochs" not in run.space.choices:
        epochs = f"the search's {pluralise(training.all_epochs, 'epoch')}"
    counts = [training.validation_images, run.record["data"].get("examples", {}).get("val")]
    size = f"{min(filter(None, counts)):,} validation {run.metric.examples}" if any(counts) else "the validation split"
    seeds = pluralise(run.space.search.seeds, "seed")
    return f"{run.metric.title} on {size} of {run.data_name}, after {epochs}. A trial's score is the mean over {seeds}."


def trial_table(run: Run, rows: list[Row]) -> PrintedTable:
    """Lay out the rows of `results`."""
    columns = {"model": TEXT, "state": TEXT, "estimate (95%)": _RIGHT, "best?": _RIGHT, run.metric.title: SCORE}
    columns |= {"seeds": COUNT, "epochs": COUNT, "parameters": COUNT, "time": _RIGHT, "routing": TEXT, "note": TEXT}
    return PrintedTable.of(columns, map(_trial_cells, rows), f"{search_caption(run)} {ESTIMATE}")


def _trial_cells(row: Row) -> tuple[object, ...]:
    estimate = Estimate(*(row[name] for name in Estimate._fields))
    estimated = (
        (None, None) if estimate.estimate is None else (estimate_text(estimate), chance_text(estimate.chance_best))
    )
    notes = [
        f"trial {row['number']}" if row["name"] != f"trial {row['number']}" else "",
        "" if row["in_space"] else "outside the space",
        "on the Pareto front" if row.get("pareto") else "",
        settings_text(row["params"]),
    ]
    note = "; ".join(filter(None, notes))
    measures = row[row["metric"]], row["seeds"], row["epochs"], row["parameters"], duration(row["seconds"])
    return row["name"], row["state"], *estimated, *measures, row["routing"], note


def front_table(run: Run, rows: list[Row]) -> PrintedTable:
    keys = {"parameters": "parameters", "decoding_time": "decoding_ms"}
    fields = [keys.get(objective, run.metric.key) for objective in run.space.search.objectives]
    forms = [COUNT if field == "parameters" else SCORE for field in fields]
    columns = {"model": TEXT} | dict(zip(objective_names(run), forms, strict=True)) | {"routing": TEXT}
    front = ([row[key] for key in ("name", *fields, "routing")] for row in rows if row.get("pareto"))
    caption = f"The Pareto front. {FRONT}"
    outside = {row["name"]: None for row in rows if row["state"] == "COMPLETE" and not row["in_space"]}
    if outside:
        caption += f" Baselines from outside the space may, and are left out: {join_with_and(outside)}."
    return PrintedTable.of(columns, front, f"{caption} {search_caption(run)}")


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
