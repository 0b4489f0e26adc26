"""Gathering what the page shows, and filling its template."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.routing.diagram import wiring_diagram
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.finalists import settled_config, stale_note
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.tables import finalist_table, ladder_table, verdict_table
from nas_altcalc.views import figures
from nas_altcalc.views.interactive import plotly_figure
from nas_altcalc.views.pick import NOTATION, Recommendation, advice
from nas_altcalc.views.report import gallery
from nas_altcalc.views.report.answers import answers
from nas_altcalc.views.rows import trial_rows
from nas_altcalc.views.tables import front_table, trial_table


def report(run: PathLike, out: PathLike | None = None, *, data: PathLike | None = None, force: bool = False) -> Path:
    """Write one self-contained HTML page, by default `report.html` in the run folder. Gives its path."""
    opened = open_run(run)
    output = opened.output(Path(run, "report.html") if out is None else out, "report", force, data=data)
    if output.path.suffix.lower() in (".pdf", ".svg", ".png", ".tex", ".md", ".csv"):
        raise InputError(
            f"The report is an HTML page, so it cannot be written as {out}. "
            "`paper` writes its figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV."
        )
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"lead": "{:+z.3f}".format, "plotly": plotly_figure}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    output.write(template.render(_contents(opened, data), plotly=get_plotlyjs()))
    return output.path


def _contents(run: Run, data: PathLike | None) -> dict[str, Any]:
    ranking, looks = Ranking(run), Looks.of(run.path)
    trials, complete, verdict = ranking.trials, ranking.complete, looks.verdict
    if not trials and looks.looks:
        raise InputError(f"{run.path} holds comparisons and no search to report on. `paper` writes their results.")
    if not complete:
        raise InputError(f"{run.path} has no finished trial to report on. Run `search` on it again to go on.")
    recommended = Recommendation.of(ranking, looks)
    winner = recommended.trial if recommended else complete[0]
    rows = trial_rows(run, ranking)
    return {
        "name": run.space.settings.name or run.path.name,
        "metric": run.metric,
        "states": Counter(trial.state.lower().replace("fail", "failed") for trial in trials),
        "time": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "failures": _failures(trials),
        "winner": winner,
        "winner_name": ranking.name(winner),
        "confirmed": recommended is not None and recommended.confirmed,
        "advice": advice(run, ranking, looks),
        "notation": NOTATION,
        "verdict": verdict,
        "answers": answers(verdict) if verdict else [],
        "moved_on": stale_note(run, ranking, looks),
        "verdicts": {
            name: (one, figures.of_verdict(name, one), (ladder_table if name == "ladder" else verdict_table)(one))
            for name, one in looks.verdicts(run.data_name).items()
        },
        "finalists": finalist_table(verdict) if verdict else None,
        "looks": looks.looks,
        "charts": figures.SearchCharts(run, ranking, winner),
        "front": front_table(run, rows),
        "models": trial_table(run, [row for row in rows if row["best_recipe"]]),
        "trials": trial_table(run, rows),
        "diagram": wiring_diagram(settled_config(winner)).svg(),
        "gallery": gallery.from_verdict(verdict) if verdict else gallery.from_weights(run, winner, complete, data),
    }


def _failures(trials: list[Trial]) -> dict[str, list[int]]:
    """The trials that failed for each reason."""
    numbers = defaultdict(list)
    for trial in trials:
        if trial.failure:
            numbers[trial.failure].append(trial.number)
    return numbers
