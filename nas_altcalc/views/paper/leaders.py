"""The leader board as a table."""

from nas_altcalc.display.tables import COUNT, SCORE, SPAN, TEXT, PrintedTable
from nas_altcalc.runs import Trial
from nas_altcalc.searching.ranking import Ranking


def leader_table(ranking: Ranking, trials: list[Trial]) -> PrintedTable:
    columns = {"trial": COUNT, "routing": TEXT, "baseline": TEXT, "parameters": COUNT, "score": SCORE}
    columns |= {"estimate": SCORE, "interval": SPAN, "chance": "{:.0%}"}
    rows = []
    for trial in trials:
        own = ranking.estimate(trial)
        estimates = own.estimate, None if own.low is None else (own.low, own.high), own.chance_best
        rows.append((trial.number, trial.routing, trial.baseline, trial.parameters, trial.score, *estimates))
    caption = (
        f"The best trials and the baselines, by validation {trials[0].metric.name}: each one's own score, the estimate "
        "of its score over many seeds with a 95% interval, and its chance of being the best of those tried."
    )
    return PrintedTable.of(columns, rows, caption)
