"""A verdict's tables, apart from how they are written out."""

from __future__ import annotations

from statistics import fmean, stdev
from typing import TYPE_CHECKING

from nas_altcalc.display import COUNT, INTERVAL, LEAD, SCORE, TEXT, PrintedTable, Row
from nas_altcalc.messages import in_series, with_noun
from nas_altcalc.verdict.words import scale_text, score_name

if TYPE_CHECKING:
    from nas_altcalc.verdict.result import Comparison, ModelResult, Verdict

_REMARKS = ("failed", "confidence")


def main_table(verdict: Verdict) -> PrintedTable:
    return (data_set_table if verdict.data_sets else ladder_table if verdict.ladder else verdict_table)(verdict)


def data_set_table(verdict: Verdict) -> PrintedTable:
    rows = []
    for index, own in enumerate(verdict.data_sets):
        chances = {improvement.name: improvement.by_data_set[index] for improvement in verdict.improvements}
        for row in _rows(own, own.winner, [control for control in own.comparisons if control.name in chances]):
            shared = {"data set": own.data, "metric": own.metric.title, "score": row[score_name(own.metric.title)]}
            rows.append(row | shared | {"P(improvement)": chances.get(row["model"]) if "difference" in row else None})
    columns = {"model": TEXT, "data set": TEXT, "metric": TEXT, "parameters": COUNT, "score": SCORE, "sd": SCORE}
    columns |= {"failed": COUNT} if any(row["failed"] for row in rows) else {}
    columns |= {"difference": LEAD, "interval": INTERVAL, "confidence": "{:.2%}", "P(improvement)": "{:.2f}"}
    return PrintedTable(on_test(verdict), columns | {"verdict": TEXT}, rows, (*_REMARKS, "P(improvement)"))


def verdict_table(verdict: Verdict) -> PrintedTable:
    rows = _rows(verdict, verdict.winner, verdict.controls)
    return PrintedTable(_caption(verdict), _columns(verdict, rows), rows, _REMARKS)


def ladder_table(verdict: Verdict) -> PrintedTable:
    rows = [
        {"rung": number} | row
        for number, rung in enumerate(verdict.ladder, start=1)
        for row in _rows(verdict, rung.winner, rung.comparisons)
    ]
    columns = {"rung": COUNT, "model": TEXT, "epochs": COUNT, "GFLOP": "{:,.4g}"} | _columns(verdict, rows)
    caption = f"{_caption(verdict)} GFLOP are the counted operations of one training."
    return PrintedTable(caption, columns, rows, ("rung", "epochs", "GFLOP", *_REMARKS))


def finalist_table(verdict: Verdict) -> PrintedTable:
    columns = {"finalist": TEXT, "in the search": SCORE, "on fresh seeds": SCORE, "failed": COUNT, "routing": TEXT}
    rows = [
        (
            one.title,
            one.search_score,
            fmean(one.scores) if one.scores else None,
            one.failed,
            one.routing,
        )
        for one in verdict.finalists
    ]
    return PrintedTable.of(columns, rows, f"Validation {verdict.metric.title}.")


def who_is_ahead(winner: ModelResult, control: Comparison) -> str:
    leader = {"better": winner.name, "worse": control.name}.get(control.verdict)
    return f"{leader} is ahead" if leader else "no clear difference"


def _columns(verdict: Verdict, rows: list[Row]) -> dict[str, str]:
    columns = {"model": TEXT, "parameters": COUNT, score_name(verdict.metric.title): SCORE, "sd": SCORE}
    columns |= {"failed": COUNT} if any(row["failed"] for row in rows) else {}
    if verdict.winner.parameters is None:  # its scores came from elsewhere
        del columns["parameters"]
    if all(row["sd"] is None for row in rows):
        del columns["sd"]
    return columns | {"difference": LEAD, "interval": INTERVAL, "confidence": "{:.2%}", "verdict": TEXT}


def _rows(verdict: Verdict, winner: ModelResult, controls: list[Comparison]) -> list[Row]:
    def measures(model: ModelResult) -> Row:
        row = {"model": model.name, score_name(verdict.metric.title): model.score, "sd": None}
        row |= {"sd": stdev(model.scores)} if len(model.scores) > 1 else {}
        row |= {"GFLOP": model.operations and model.operations / 1e9}
        return row | model.model_dump(include={"parameters", "epochs", "failed"})

    return [measures(winner)] + [
        measures(control)
        | control.model_dump(include={"difference", "interval", "confidence"})
        | {"verdict": who_is_ahead(winner, control)}
        for control in controls
    ]


def on_test(verdict: Verdict) -> str:
    """What every caption of a verdict says."""
    winner, metric, reference = verdict.winner, verdict.metric, verdict.comparisons[0]
    if verdict.data_sets:
        tests = (f"{own.data} ({own.test_images:,} {own.metric.examples})" for own in verdict.data_sets)
        return (
            f"Scores on the test splits of {in_series(tests)}, over {winner.trainings} seeds. A difference is "
            f"{winner.name}'s score minus the other model's. Its {reference.confidence_text} interval covers "
            "both the seeds and the examples, and is corrected for all data sets, comparisons and looks."
        )
    failed = [model for model in (winner, *verdict.controls) if model.failed]
    failures = "".join(f" {model.failed} failed for {model.name}." for model in failed)
    examples = f"{verdict.test_images:,} test {metric.examples}" if "examples" in verdict.covers else "test split"
    seeds = sorted({model.trainings for model in (winner, *verdict.comparisons)})
    runs = "in one run each" if seeds == [1] else f"over {' or '.join(map(str, seeds))} seeds"
    scale = ""
    if winner.parameters:
        size = f"{winner.parameters:,} parameters and trained for {with_noun(winner.epochs or 0, 'epoch')}"
        scale = f" At {scale_text(verdict)}, {winner.name} had {size}."
    covered = in_series(f"the {metric.examples if axis == 'examples' else axis}" for axis in verdict.covers)
    return (
        f"{metric.title} on the {examples} of {verdict.data or 'the data'}, {runs}.{failures}{scale} A difference is "
        f"{winner.name}'s score minus the other model's. Its confidence interval covers the luck of {covered}"
        f"{'' if len(verdict.covers) > 1 else ' alone'}, at a level that is corrected for the other comparisons and "
        f"looks ({reference.confidence_text} against {reference.name})."
    )


def _caption(verdict: Verdict) -> str:
    tuning = verdict.winner.tuning
    is_tuned = tuning and all(control.tuning == tuning for control in verdict.comparisons)
    tuned = f" Each model was tuned on validation in {with_noun(tuning, 'training')}." if is_tuned else ""
    has_spread = any(len(model.scores) > 1 for model in (verdict.winner, *verdict.comparisons))
    return on_test(verdict) + (" The standard deviation (sd) is over seeds." if has_spread else "") + tuned
