"""`report`: one HTML page that opens offline, on a run or on a verdict that has no run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Self

from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from nas_altcalc.display import COUNT, TEXT, PrintedTable
from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError
from nas_altcalc.runs import Run, open_run
from nas_altcalc.searching.ranking import Ranking, outlook
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import Sample, Verdict
from nas_altcalc.verdict.tables import finalist_table, main_table
from nas_altcalc.views.charts import plotly_figure
from nas_altcalc.views.figures import SearchCharts, named_verdicts, verdict_chart
from nas_altcalc.views.rows import NOTATION, Answer, front_table, trial_rows, trial_table


class Gallery(NamedTuple):
    """A table of some examples, with what each model wrote for them."""

    note: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()

    @classmethod
    def of(cls, note: str, samples: list[Sample], outputs: dict[str, list[str]]) -> Self:
        """`outputs` has a list for each model, in the order of `samples`."""
        images, references = [sample.image for sample in samples], [sample.references[0] for sample in samples]
        rows = list(zip(images, *outputs.values(), references, strict=True))
        return cls(note, ["example", *outputs, "a reference"], rows)


def report(run: PathLike, out: PathLike | None = None, *, data: PathLike | None = None, force: bool = False) -> Path:
    """Write one self-contained HTML page, by default `report.html` in the run folder. Return its path.

    The page has about 5 MB, works on a search, a verdict or a comparison, and never reads the test split. It ends with
    the models' outputs for eight examples. Without a verdict these come from the kept weights, which needs the data.
    """
    opened = open_run(run)
    output = opened.output(Path(run, "report.html") if out is None else out, "report", force, data=data)
    if output.path.suffix.lower() in (".pdf", ".svg", ".png", ".tex", ".md", ".csv"):
        raise InputError(
            f"The report is an HTML page, so it cannot be written as {out}. "
            "`paper` writes its figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV."
        )
    with opened.reading():
        ranking, looks = Ranking(opened), Looks.of(opened.path)
        verdicts = named_verdicts(looks, opened.data_name)
        answer = Answer.of(ranking, looks)
    if not (ranking.complete or answer.verdict):
        raise InputError(f"{opened.path} has no finished trial to report on. Run `search` on it again to go on.")
    if answer.verdict:
        gallery = _stored_gallery(answer.verdict)
    else:  # the weights need the user's real classes, so the run is opened anew, without stand-ins
        gallery = _gallery_from_weights(open_run(run), ranking, answer, data)
    with opened.reading():
        search = _search_contents(ranking, answer) if ranking.complete else None
        name = (search and opened.space.settings.name) or opened.path.name
        output.write(_page(answer, verdicts, gallery, name=name, looks=_look_table(looks), search=search))
    return output.path


def verdict_page(verdict: Verdict) -> str:
    """Return the report of a verdict that belongs to no single run."""
    answer = Answer.of_verdict(verdict)
    name = f"{verdict.winner.name} against {', '.join(control.name for control in verdict.controls)}"
    return _page(answer, {"verdict": verdict}, _stored_gallery(verdict), name=name, looks=None, search=None)


def _page(answer: Answer, verdicts: dict[str, Verdict], gallery: Gallery | None, **contents: Any) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(plotly=plotly_figure, verdict_chart=verdict_chart, main_table=main_table)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    standing, finalists = None, None
    if answer.verdict:
        standing = verdicts.get("verdict") or verdicts[f"comparison-{answer.verdict.look}"]
        finalists = finalist_table(answer.verdict)
    contents |= {"standing": standing, "finalists": finalists, "notation": NOTATION, "plotly": get_plotlyjs()}
    return template.render(contents, answer=answer, verdicts=verdicts, gallery=gallery)


def _look_table(looks: Looks) -> PrintedTable | None:
    columns = {"look": COUNT, "time": TEXT, "command": TEXT, "model": TEXT, "reference": TEXT, "verdict": TEXT}
    rows = []
    for number, look in enumerate(looks.looks, start=1):
        model, outcome = (look.verdict.winner.name, look.verdict.verdict) if look.verdict else (None, "interrupted")
        rows.append((number, look.time, look.plan.title, model, look.plan.against, outcome.replace("_", " ")))
    return PrintedTable.of(columns, rows) if rows else None


def _search_contents(ranking: Ranking, answer: Answer) -> dict[str, Any]:
    run, failures = ranking.run, defaultdict(list)
    for trial in ranking.trials:
        if trial.failure:
            failures[trial.failure].append(str(trial.number))
    rows = trial_rows(run, ranking)
    return {
        "metric": run.metric,
        "states": Counter(trial.state.lower().replace("fail", "failed") for trial in ranking.trials),
        "time": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "failures": [(", ".join(numbers), reason) for reason, numbers in failures.items()],
        "outlook": outlook(ranking),
        "charts": SearchCharts(ranking, answer),
        "front": front_table(run, rows),
        "models": trial_table(run, [row for row in rows if row["best_recipe"]]),
        "trials": trial_table(run, rows),
    }


def _stored_gallery(verdict: Verdict) -> Gallery | None:
    """Show the outputs that were stored with the verdict, so that the page takes no further look at the test split."""
    models = (verdict.favoured, verdict.winner, verdict.comparisons[0])
    outputs = {model.name: model.captions for model in models if model.captions}
    note = f"Test {verdict.metric.examples} drawn blind, with each model's first seed."
    return Gallery.of(note, verdict.samples, outputs) if outputs else None


def _gallery_from_weights(run: Run, ranking: Ranking, answer: Answer, data: PathLike | None) -> Gallery:
    """Decode some validation examples with the pick and with the first baseline."""
    best = answer.trial or ranking.complete[0]
    baselines = [trial for trial in ranking.complete if trial.baseline and trial is not best]
    baselines.sort(key=lambda trial: trial.number)
    kept = [trial for trial in (best, *baselines[:1]) if run.weights(trial.number).is_file()]
    if not kept:
        return Gallery("The run holds no weights of its best trial or its baselines. A verdict brings outputs.")

    from nas_altcalc.training.checkpoints import predict_from  # these import torch
    from nas_altcalc.verdict.scores import sample_indices, samples

    try:
        task, outputs = run.task(data), {}
        indices = sample_indices(task, "val")
        for trial in kept:
            name = trial.baseline or f"trial {trial.number}"
            outputs[name] = predict_from(run.weights(trial.number), trial.candidate.config, task, "val", indices)
    except InputError as error:
        if data is not None:
            raise
        return Gallery(f"No outputs could be made. {error}")  # the rest of the page needs no data
    note = f"Validation {run.metric.examples} drawn blind, with the trials' own weights."
    return Gallery.of(note, samples(task, "val"), outputs)
