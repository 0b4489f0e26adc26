"""A verdict's tables, apart from how they are written out."""

from __future__ import annotations

from statistics import fmean, stdev
from typing import TYPE_CHECKING

from nas_altcalc.display.tables import COUNT, INTERVAL, LEAD, SCORE, TEXT, PrintedTable, Row

if TYPE_CHECKING:
    from nas_altcalc.verdict.result import Comparison, ModelResult, Verdict


def main_table(verdict: Verdict) -> PrintedTable:
    return (ladder_table if verdict.ladder else verdict_table)(verdict)


def verdict_table(verdict: Verdict) -> PrintedTable:
    rows = _rows(verdict, verdict.winner, verdict.comparisons)
    return PrintedTable(_caption(verdict, rows), _columns(verdict, rows), rows)


def ladder_table(verdict: Verdict) -> PrintedTable:
    rows = [
        {"rung": number} | row
        for number, rung in enumerate(verdict.ladder, start=1)
        for row in _rows(verdict, rung.winner, rung.comparisons)
    ]
    columns = {"rung": COUNT, "model": TEXT, "epochs": COUNT, "GFLOP": "{:,.4g}"} | _columns(verdict, rows)
    return PrintedTable(f"{_caption(verdict, rows)} GFLOP are the counted operations of one training.", columns, rows)


def finalist_table(verdict: Verdict) -> PrintedTable:
    columns = {"finalist": TEXT, "in the search": SCORE, "on fresh seeds": SCORE, "failed": COUNT, "routing": TEXT}
    rows = [
        (f"trial {one.number}", one.search_score, fmean(one.scores) if one.scores else None, one.failed, one.routing)
        for one in verdict.finalists
    ]
    return PrintedTable.of(columns, rows, f"Validation {verdict.metric.name}.")


def who_is_ahead(winner: ModelResult, control: Comparison) -> str:
    leader = {"better": winner.name, "worse": control.name}.get(control.verdict)
    return f"{leader} is ahead" if leader else "no clear difference"


def _columns(verdict: Verdict, rows: list[Row]) -> dict[str, str]:
    columns = {"model": TEXT, "parameters": COUNT, f"test {verdict.metric.name}": SCORE, "sd": SCORE}
    columns |= {"failed": COUNT} if any(row["failed"] for row in rows) else {}
    return columns | {"difference": LEAD, "interval": INTERVAL, "confidence": "{:.2%}", "verdict": TEXT}


def _rows(verdict: Verdict, winner: ModelResult, controls: list[Comparison]) -> list[Row]:
    def measures(model: ModelResult) -> Row:
        row = {"model": model.name, f"test {verdict.metric.name}": model.score, "sd": stdev(model.scores)}
        row |= {"GFLOP": model.operations and model.operations / 1e9}
        return row | model.model_dump(include={"parameters", "epochs", "failed"})

    return [measures(winner)] + [
        measures(control)
        | control.model_dump(include={"difference", "interval", "confidence"})
        | {"verdict": who_is_ahead(winner, control)}
        for control in controls
    ]


def _caption(verdict: Verdict, rows: list[Row]) -> str:
    winner, metric = verdict.winner, verdict.metric
    failed = [model for model in (winner, *verdict.comparisons) if model.failed] or [winner]
    failures = f" A training that failed {failed[0].fate_of_a_failure}."
    tuned = all(control.tuning == winner.tuning for control in verdict.comparisons) and winner.tuning
    return (
        f"Test {metric.name} ({'higher' if metric.higher_is_better else 'lower'} is better) of {winner.name} "
        f"({winner.routing}) and of the models that it is compared with: the mean and the standard deviation (sd) over "
        f"{winner.trainings} seeds.{f' Each was tuned on validation in {tuned} trainings.' if tuned else ''}"
        f"{failures * any(row['failed'] for row in rows)} A difference is {winner.name}'s score minus the row's. "
        f"Intervals cover both the seeds and the {verdict.test_images:,} test {metric.examples}."
    )
