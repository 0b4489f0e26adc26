"""Gathering what the page shows, and filling its template."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import Any

from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.routing.diagram import wiring_svg
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.finalists import settled_config, stale_note
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views.pareto import objective_names, pareto_front
from nas_altcalc.views.pick import Recommendation, chance_text, estimate_text, outlook, settings_text
from nas_altcalc.views.report import figures, gallery
from nas_altcalc.views.report.answers import answers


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
    environment.filters |= {"mean": fmean, "score": _formatter("{:.3f}"), "lead": _formatter("{:+.3f}")}
    environment.filters |= {"grouped": _formatter("{:,}"), "estimate": estimate_text, "chance": chance_text}
    environment.filters |= {"settings": settings_text}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    output.write(template.render(_contents(opened, data), plotly=get_plotlyjs()))
    return output.path


def _contents(run: Run, data: PathLike | None) -> dict[str, Any]:
    ranking, looks = Ranking.of(run), Looks.of(run.path)
    trials, complete, verdict = ranking.trials, ranking.complete, looks.verdict
    if not trials and looks.looks:
        raise InputError(f"{run.path} holds comparisons and no search to report on. `paper` writes their results.")
    if not complete:
        raise InputError(f"{run.path} has no finished trial to report on. Run `search` on it again to go on.")
    recommended = Recommendation.of(ranking, looks)
    winner = recommended.trial if recommended else complete[0]
    highlights = figures.Highlights([trial for trial in trials if trial.score is not None], winner)
    front = pareto_front(run, trials)
    return {
        "name": run.space.settings.name or run.path.name,
        "metric": run.metric,
        "trials": trials,
        "states": Counter(trial.state.lower().replace("fail", "failed") for trial in trials),
        "time": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "failures": _failures(trials),
        "objectives": dict(zip(run.space.search.objectives, objective_names(run), strict=True)),
        "front": front,
        "fronts": figures.fronts(run, highlights, front),
        "winner": winner,
        "verdict": verdict,
        "answers": answers(verdict) if verdict else [],
        "looks": looks.looks,
        "moved_on": stale_note(run, ranking, looks),
        "ranking": ranking,
        "recommended": recommended,
        "confirmed": recommended is not None and recommended.confirmed,
        "outlook": outlook(ranking),
        "differences": figures.differences(verdict) if verdict else None,
        "further": [(name, each, figures.of_verdict(name, each)) for name, each in looks.verdicts().items()],
        "leader_board": figures.leader_board(highlights, ranking),
        "effects": figures.choice_effects(ranking.assessment.effects, run.metric.name),
        "learning_curves": figures.learning_curves(highlights),
        "best_so_far": figures.best_so_far(highlights),
        "against_size": figures.against_size(highlights),
        "diagram": wiring_svg(settled_config(winner)),
        "gallery": gallery.from_verdict(verdict) if verdict else gallery.from_weights(run, winner, complete, data),
    }


def _failures(trials: list[Trial]) -> dict[str, list[int]]:
    """The trials that failed for each reason."""
    numbers = defaultdict(list)
    for trial in trials:
        if trial.failure:
            numbers[trial.failure].append(trial.number)
    return numbers


def _formatter(form: str) -> Any:
    return lambda value: "–" if value is None else form.format(value)
