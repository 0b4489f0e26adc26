"""How a notebook shows the rows of `results`: the columns that a reader wants first, and the run's pick."""

from collections.abc import Iterator

from nas_altcalc.display.notebook import Block
from nas_altcalc.display.tables import COUNT, INTERVAL, LEAD, SCORE, TEXT, PrintedTable, Row, value_text
from nas_altcalc.runs import Run
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views.pick import Recommendation, chance_text, estimate_text, outlook, settings_text

_NUMBER = "{!s}"  # unlike TEXT, it stands right


def trials(run: Run, ranking: Ranking, rows: list[Row]) -> Iterator[Block | None]:
    if recommended := Recommendation.of(ranking, Looks.of(run.path)):
        yield from (recommended.reason, outlook(ranking))
    columns = {"trial": _NUMBER, "state": TEXT, "estimate (95%)": _NUMBER, "chance of being best": _NUMBER}
    columns |= {run.metric.name: SCORE, "epochs": COUNT, "parameters": COUNT, "routing": TEXT, "note": TEXT}
    yield PrintedTable.of(columns, map(_trial, rows))


def _trial(row: Row) -> tuple[object, ...]:
    estimate = Estimate(*(row[name] for name in Estimate._fields))
    told = (None, None) if estimate.estimate is None else (estimate_text(estimate), chance_text(estimate.chance_best))
    notes = row["baseline"], row.get("pareto") and "on the Pareto front", settings_text(row["params"]), row["failure"]
    measures = row[row["metric"]], row["epochs"], row["parameters"]
    return row["number"], row["state"], *told, *measures, row["routing"], "; ".join(filter(None, notes))


def epochs(metric: Metric, rows: list[Row]) -> list[Block]:
    columns = {"trial": _NUMBER, "seed": _NUMBER, "epoch": COUNT, "training loss": SCORE, "validation loss": SCORE}
    columns |= {metric.name: SCORE, "routing": TEXT}
    keys = "number", "seed", "epoch", "train_loss", "val_loss", metric.key, "routing"
    return [PrintedTable.of(columns, ([row[key] for key in keys] for row in rows))]


def effects(metric: Metric, rows: list[Row]) -> list[Block]:
    columns = {"choice": TEXT, "value": TEXT, f"effect on {metric.name}": LEAD, "95% interval": INTERVAL}
    values = ((row["choice"], value_text(row["value"]), row["effect"], (row["low"], row["high"])) for row in rows)
    caption = "A value's effect is how far it moves the final score from the mean over that choice's values."
    return [PrintedTable.of(columns, values, caption)]
