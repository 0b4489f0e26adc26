"""A verdict's tables and their captions, for every view to write out in its own way."""

from __future__ import annotations

from statistics import fmean, stdev
from typing import TYPE_CHECKING

from nas_altcalc.display import COUNT, INTERVAL, LEAD, SCORE, TEXT, PrintedTable, Row
from nas_altcalc.messages import join_with_and, pluralise
from nas_altcalc.verdict.words import scale_text, score_name

if TYPE_CHECKING:
    from nas_altcalc.verdict.result import Comparison, ModelResult, Verdict

_DIFFERENCE_COLUMNS = {"difference": LEAD, "interval": INTERVAL, "confidence": "{:.2%}"}
_REMARKS = ("failed", "confidence")


def main_table(verdict: Verdict) -> PrintedTable:
    """Return a row for the winner and for each control, on every data set or rung if there are several."""
    if verdict.data_sets:
        return _data_set_table(verdict)
    if verdict.ladder:
        return _ladder_table(verdict)
    rows = _rows(verdict, verdict.winner, verdict.controls)
    return PrintedTable(_table_caption(verdict), _columns(verdict, rows), rows, _REMARKS)


def finalist_table(verdict: Verdict) -> PrintedTable | None:
    """Return the finalists' validation scores, or None if there was no choice to make."""
    if len(verdict.finalists) < 2:
        return None
    columns = {"finalist": TEXT, "in the search": SCORE, "on fresh seeds": SCORE, "failed": COUNT, "routing": TEXT}
    rows = []
    for finalist in verdict.finalists:
        retrained = fmean(finalist.scores) if finalist.scores else None
        rows.append((finalist.title, finalist.search_score, retrained, finalist.failed, finalist.routing))
    return PrintedTable.of(columns, rows, f"Validation {verdict.metric.title}.")


def _data_set_table(verdict: Verdict) -> PrintedTable:
    rows = []
    for index, part in enumerate(verdict.data_sets):
        chances = {improvement.name: improvement.by_data_set[index] for improvement in verdict.improvements}
        rivals = [control for control in part.comparisons if control.name in chances]
        for row in _rows(part, part.winner, rivals):
            row |= {"data set": part.data, "metric": part.metric.title, "score": row[score_name(part.metric.title)]}
            row["P(improvement)"] = chances[row["model"]] if "difference" in row else None
            rows.append(row)
    columns = {"model": TEXT, "data set": TEXT, "metric": TEXT, "parameters": COUNT, "score": SCORE, "sd": SCORE}
    if any(row["failed"] for row in rows):
        columns["failed"] = COUNT
    columns |= _DIFFERENCE_COLUMNS | {"P(improvement)": "{:.2f}", "verdict": TEXT}
    return PrintedTable(verdict_caption(verdict), columns, rows, (*_REMARKS, "P(improvement)"))


def _ladder_table(verdict: Verdict) -> PrintedTable:
    rows = []
    for number, rung in enumerate(verdict.ladder, start=1):
        rows += [{"rung": number} | row for row in _rows(verdict, rung.winner, rung.comparisons)]
    columns = {"rung": COUNT, "model": TEXT, "epochs": COUNT, "GFLOP": "{:,.4g}"} | _columns(verdict, rows)
    caption = f"{_table_caption(verdict)} GFLOP are the counted operations of one training."
    return PrintedTable(caption, columns, rows, ("rung", "epochs", "GFLOP", *_REMARKS))


def _columns(verdict: Verdict, rows: list[Row]) -> dict[str, str]:
    columns = {"model": TEXT}
    if verdict.winner.parameters is not None:  # scores from elsewhere have none
        columns["parameters"] = COUNT
    columns[score_name(verdict.metric.title)] = SCORE
    if any(row["sd"] is not None for row in rows):
        columns["sd"] = SCORE
    if any(row["failed"] for row in rows):
        columns["failed"] = COUNT
    return columns | _DIFFERENCE_COLUMNS | {"verdict": TEXT}


def _rows(verdict: Verdict, winner: ModelResult, controls: list[Comparison]) -> list[Row]:
    def measures(model: ModelResult) -> Row:
        return model.model_dump(include={"parameters", "epochs", "failed"}) | {
            "model": model.name,
            score_name(verdict.metric.title): model.score,
            "sd": stdev(model.scores) if len(model.scores) > 1 else None,
            "GFLOP": model.operations and model.operations / 1e9,
        }

    rows = [measures(winner)]
    for control in controls:
        leader = {"better": winner.name, "worse": control.name}.get(control.verdict)
        outcome = {"verdict": f"{leader} is ahead" if leader else "no clear difference"}
        rows.append(measures(control) | control.model_dump(include=set(_DIFFERENCE_COLUMNS)) | outcome)
    return rows


def verdict_caption(verdict: Verdict) -> str:
    """Return what every caption of a verdict says: what was scored, and what the intervals cover."""
    winner, metric, reference = verdict.winner, verdict.metric, verdict.comparisons[0]
    if verdict.data_sets:
        tests = (f"{part.data} ({part.test_images:,} {part.metric.examples})" for part in verdict.data_sets)
        return (
            f"Scores on the test splits of {join_with_and(tests)}, over {winner.trainings} seeds. A difference is "
            f"{winner.name}'s score minus the other model's. Its {reference.confidence_text} interval covers "
            "both the seeds and the examples, and is corrected for all data sets, comparisons and looks."
        )
    examples = f"{verdict.test_images:,} test {metric.examples}" if "examples" in verdict.covers else "test split"
    seeds = sorted({model.trainings for model in (winner, *verdict.comparisons)})
    runs = "in one run each" if seeds == [1] else f"over {' or '.join(map(str, seeds))} seeds"
    sentences = [f"{metric.title} on the {examples} of {verdict.data or 'the data'}, {runs}."]
    sentences += [f"{model.failed} failed for {model.name}." for model in verdict.models if model.failed]
    if winner.parameters:
        size = f"{winner.parameters:,} parameters and trained for {pluralise(winner.epochs or 0, 'epoch')}"
        sentences.append(f"At {scale_text(verdict)}, {winner.name} had {size}.")
    sources = [f"the {metric.examples if axis == 'examples' else axis}" for axis in verdict.covers]
    if verdict.covers_tuning:
        sources.append("the tuning")
    covered = join_with_and(sources)
    if len(sources) < 2:
        covered += " alone"
    sentences.append(
        f"A difference is {winner.name}'s score minus the other model's. Its confidence interval covers the luck of "
        f"{covered}, at a level that is corrected for the other comparisons and looks "
        f"({reference.confidence_text} against {reference.name})."
    )
    return " ".join(sentences)


def _table_caption(verdict: Verdict) -> str:
    caption, tuning = verdict_caption(verdict), verdict.winner.tuning
    if any(len(model.scores) > 1 for model in (verdict.winner, *verdict.comparisons)):
        caption += " The standard deviation (sd) is over seeds."
    if tuning and all(control.tuning == tuning for control in verdict.comparisons):
        caption += f" Each model was tuned on validation in {pluralise(tuning, 'training')}."
    return caption
