"""Writing all that a paper takes from a run into one folder."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from nas_altcalc.display.tables import PrintedTable
from nas_altcalc.errors import InputError, suggest
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import write_set
from nas_altcalc.routing.diagram import wiring_svg
from nas_altcalc.runs import Run, open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.finalists import settled_config
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.tables import ladder_table, verdict_table
from nas_altcalc.views.paper import markup
from nas_altcalc.views.paper.drawing import chart_bytes, svg_as_pdf
from nas_altcalc.views.paper.leaders import leader_table
from nas_altcalc.views.paper.methods import methods
from nas_altcalc.views.pareto import pareto_front
from nas_altcalc.views.pick import Recommendation
from nas_altcalc.views.report import figures
from nas_altcalc.views.tables import to_csv

FORMATS = ("tex", "md", "csv", "svg", "pdf")
_LISTING = ".nas-altcalc-paper"  # named the files of a folder, before each had a receipt


def paper(
    run: PathLike, out: PathLike | None = None, *, formats: Iterable[str] | str | None = None, force: bool = False
) -> list[Path]:
    """Write a run's tables, figures and methods into the folder `out`, by default RUN/paper. Gives their paths.

    `formats` are some of tex, md and csv for text, and of svg and pdf for figures. By default all are written.
    The files of earlier results are removed, in all formats.
    """
    suffixes = [each.lower().lstrip(".") for each in ([formats] if isinstance(formats, str) else formats or FORMATS)]
    for suffix in suffixes:
        if suffix not in FORMATS:
            raise InputError(f"--format: `{suffix}` is not known. {suggest(suffix, FORMATS)}")
    opened, folder = open_run(run), Path(run, "paper") if out is None else Path(out)
    if folder.suffix.lstrip(".").lower() in FORMATS and not folder.is_dir():
        raise InputError(
            f"`paper` writes several files, so --out is a folder, not {folder}. --format picks their kind."
        )
    contents = dict(_contents(opened, suffixes))
    listing = folder / _LISTING
    earlier = set(listing.read_text(errors="replace").splitlines()) if listing.is_file() else set()
    outputs = {opened.output(folder / name, "paper", force, content=made): made for name, made in contents.items()}
    edition = hashlib.sha256(repr(list(_contents(opened, ["md"]))).encode()).hexdigest()
    write_set(outputs, edition, earlier)
    listing.unlink(missing_ok=True)
    return [folder / name for name in contents]


def _contents(run: Run, suffixes: list[str]) -> Iterator[tuple[str, str | bytes]]:
    ranking, looks = Ranking.of(run), Looks.of(run.path)
    verdicts = looks.verdicts()
    if not (ranking.complete or verdicts):
        raise InputError(f"{run.path} has no finished trial and no verdict. Run `search` or `compare` again to go on.")
    tables = {name: (ladder_table if name == "ladder" else verdict_table)(each) for name, each in verdicts.items()}
    charts = {name: figures.of_verdict(name, each) for name, each in verdicts.items()}
    if ranking.complete:
        recommended = Recommendation.of(ranking, looks)
        winner = recommended.trial if recommended else ranking.complete[0]
        highlights = figures.Highlights([trial for trial in ranking.trials if trial.score is not None], winner)
        tables["leaders"] = leader_table(ranking, figures.leaders(highlights, ranking))
        effects = figures.choice_effects(ranking.assessment.effects, run.metric.name)
        charts |= {
            "leaders": figures.leader_board(highlights, ranking),
            "learning-curves": figures.learning_curves(highlights),
            "best-so-far": figures.best_so_far(highlights),
            "against-size": figures.against_size(highlights),
        } | {f"effect-{re.sub(r'[._]', '-', k)}": c for k, c in zip(ranking.assessment.effects, effects, strict=True)}
        if front := pareto_front(run, ranking.trials):
            fronts = figures.fronts(run, highlights, front)
            charts |= {f"front-{objective.replace('_', '-')}": chart for objective, chart in fronts.items()}
        diagram = wiring_svg(settled_config(winner))
        yield from (("wiring.svg", diagram),) if "svg" in suffixes else ()
        yield from (("wiring.pdf", svg_as_pdf(diagram)),) if "pdf" in suffixes else ()

    paragraph = methods(run, ranking.trials, looks)
    for suffix in suffixes:
        if suffix in ("svg", "pdf"):
            yield from ((f"{name}.{suffix}", chart_bytes(chart, suffix)) for name, chart in charts.items())
            continue
        for name, table in tables.items():
            yield f"{name}.{suffix}", _written(table, name, suffix)
        if suffix != "csv":
            yield (
                f"methods.{suffix}",
                (markup.latex_text if suffix == "tex" else markup.markdown_text)(paragraph) + "\n",
            )


def _written(table: PrintedTable, name: str, suffix: str) -> str:
    if suffix == "tex":
        return markup.latex_table(table, name)
    return markup.markdown_table(table) if suffix == "md" else to_csv(table.records())
