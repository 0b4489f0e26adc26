"""The tables of a search. The terminal, a notebook, the report and a paper all show these."""

from nas_altcalc.display.tables import COUNT, INTERVAL, LEAD, SCORE, TEXT, PrintedTable, Row, duration, value_text
from nas_altcalc.notes import with_noun
from nas_altcalc.runs import Run
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.training.task import Metric
from nas_altcalc.views.pareto import objective_names
from nas_altcalc.views.pick import chance_text, estimate_text, settings_text

_RIGHT = "{!s}"  # unlike TEXT, it stands right
ESTIMATE = (
    "An estimate is of a model's mean score over many seeds, pooled from all trainings, and has a 95% interval. "
    "`best?` is its chance of being the best of those tried."
)


def on_validation(run: Run) -> str:
    """How every caption of a search begins."""
    counts = [run.space.settings.training.validation_images, run.record["data"].get("examples", {}).get("val")]
    size = f"{min(filter(None, counts)):,} validation {run.metric.examples}" if any(counts) else "the validation split"
    seeds = with_noun(run.space.search.seeds, "seed")
    return f"{run.metric.title} on {size} of {run.data_name}. A trial's own score is the mean over {seeds}."


def trial_table(run: Run, rows: list[Row]) -> PrintedTable:
    """From the rows of `results`."""
    columns = {"model": TEXT, "state": TEXT, "estimate (95%)": _RIGHT, "best?": _RIGHT, run.metric.title: SCORE}
    columns |= {"seeds": COUNT, "epochs": COUNT, "parameters": COUNT, "time": _RIGHT, "routing": TEXT, "note": TEXT}
    return PrintedTable.of(columns, map(_trial, rows), f"{on_validation(run)} {ESTIMATE}")


def _trial(row: Row) -> tuple[object, ...]:
    estimate = Estimate(*(row[name] for name in Estimate._fields))
    told = (None, None) if estimate.estimate is None else (estimate_text(estimate), chance_text(estimate.chance_best))
    notes = [
        f"trial {row['number']}" * (not row["name"].startswith("trial ")),
        "outside the space" * (not row["in_space"]),
        "on the Pareto front" * row.get("pareto", False),
        settings_text(row["params"]),
    ]
    measures = row[row["metric"]], row["seeds"], row["epochs"], row["parameters"], duration(row["seconds"])
    return row["name"], row["state"], *told, *measures, row["routing"], "; ".join(filter(None, notes))


def front_table(run: Run, rows: list[Row]) -> PrintedTable:
    keys = {"parameters": "parameters", "decoding_time": "decoding_ms"}
    fields = [keys.get(objective, run.metric.key) for objective in run.space.search.objectives]
    forms = [COUNT if field == "parameters" else SCORE for field in fields]
    columns = {"model": TEXT} | dict(zip(objective_names(run), forms, strict=True)) | {"routing": TEXT}
    caption = f"The Pareto front: no other trial beats these on every objective. {on_validation(run)}"
    front = ([row[key] for key in ("name", *fields, "routing")] for row in rows if row.get("pareto"))
    return PrintedTable.of(columns, front, caption)


def epoch_table(metric: Metric, rows: list[Row]) -> PrintedTable:
    columns = {"trial": _RIGHT, "seed": _RIGHT, "epoch": COUNT, "training loss": SCORE, "validation loss": SCORE}
    columns |= {metric.title: SCORE, "learning rate": "{:.2g}", "clamped": "{:.1%}", "routing": TEXT}
    keys = "number", "seed", "epoch", "train_loss", "val_loss", metric.key, "learning_rate", "clamped", "routing"
    return PrintedTable.of(columns, ([row[key] for key in keys] for row in rows))


def effect_table(metric: Metric, rows: list[Row]) -> PrintedTable:
    columns = {"choice": TEXT, "value": TEXT, f"effect on {metric.title}": LEAD, "95% interval": INTERVAL, "note": TEXT}
    values = (
        (
            row["choice"],
            value_text(row["value"]),
            row["effect"],
            (row["low"], row["high"]) if row["tried"] else None,
            "untried" * (not row["tried"]),
        )
        for row in rows
    )
    caption = "A value's effect is how far it moves the final score from the mean over that choice's tried values."
    return PrintedTable.of(columns, values, caption)
