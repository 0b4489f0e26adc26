"""`paper`: collecting a run's tables, figures and methods, and writing them into one folder."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from nas_altcalc.display import COUNT, SCORE, SPAN, TEXT, PrintedTable, Row
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import Output, write_set
from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.routing.diagram import Diagram
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.searching.ranking import Ranking, settings_text
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import Verdict, renamed
from nas_altcalc.verdict.tables import main_table
from nas_altcalc.verdict.trainings import test_scores
from nas_altcalc.verdict.upgrade import full_label
from nas_altcalc.views.charts import Chart
from nas_altcalc.views.figures import SearchCharts, named_verdicts, verdict_chart
from nas_altcalc.views.paper import markup
from nas_altcalc.views.paper.drawing import as_bytes
from nas_altcalc.views.paper.methods import methods, methods_of_verdict, rule_definitions
from nas_altcalc.views.report import verdict_page
from nas_altcalc.views.rows import ESTIMATE, NOTATION, Answer, front_table, search_caption, to_csv, trial_rows

FORMATS = ("tex", "md", "csv", "svg", "pdf")
_LISTING = ".nas-altcalc-paper"  # in which an earlier release listed the files that it wrote
Check = Callable[..., Output]  # takes a path and its `content`, and refuses if that may not be replaced


@dataclass
class _Contents:
    """All that is to be written, by the name of its file without the suffix."""

    texts: dict[str, list[str]]  # paragraphs
    tables: dict[str, PrintedTable]
    charts: dict[str, Chart]
    diagram: Diagram | None = None
    records: dict[str, list[Row]] = field(default_factory=dict)  # these are written only as CSV


class _RenamedRanking(Ranking):
    def __init__(self, run: Run, names: Mapping[str, str]) -> None:
        super().__init__(run, (replace(trial, routing=full_label(trial.routing)) for trial in run.trials()))
        self._names = names

    def name(self, trial: Trial) -> str:
        return renamed(super().name(trial), self._names)


def paper(
    run: PathLike,
    out: PathLike | None = None,
    *,
    formats: Iterable[str] | str | None = None,
    names: Mapping[str, str] | None = None,
    force: bool = False,
    progress: Callable[[str], None] | None = None,
) -> list[Path]:
    """Write a run's tables, figures and methods into the folder `out`, by default RUN/paper. Return their paths.

    `formats` are some of tex, md and csv for text, and of svg and pdf for figures. By default all are written.
    `names` gives models new names, by their old ones. The files of earlier results are removed, in all formats.
    """
    formats = [formats] if isinstance(formats, str) else formats
    suffixes = [name.lower().lstrip(".") for name in formats or FORMATS]
    for suffix in suffixes:
        if suffix not in FORMATS:
            raise InputError(f"--format: `{suffix}` is not known. {did_you_mean(suffix, FORMATS)}")
    opened, names = open_run(run), names or {}
    folder = Path(run, "paper") if out is None else Path(out)
    if folder.suffix.lstrip(".").lower() in FORMATS and not folder.is_dir():
        raise InputError(
            f"`paper` writes several files, so --out is a folder, not {folder}. --format picks their kind."
        )
    with opened.reading():
        looks = Looks.of(opened.path)
        _check_names(names, Ranking(opened), looks)
        ranking, looks = _RenamedRanking(opened, names), looks.renamed(names)
        answer = Answer.of(ranking, looks)
        contents = _contents_of_run(ranking, looks, answer)
    if progress:
        progress("\n".join(answer.lines))
    listing = folder / _LISTING
    earlier = set(listing.read_text(errors="replace").splitlines()) if listing.is_file() else set()
    check = partial(opened.output, command="paper", force=force)
    written = _write(dict(_files(contents, suffixes)), contents, folder, check, earlier)
    listing.unlink(missing_ok=True)
    return written


def write_verdict(verdict: Verdict, name: str, folder: Path, check: Check) -> list[Path]:
    """Write the report's page and a paper's files for a verdict that belongs to no single run."""
    texts = {"findings": verdict.sentences, "methods": [methods_of_verdict(verdict)]}
    contents = _Contents(texts, {name: main_table(verdict)}, {name: verdict_chart(verdict)})
    return _write({"report.html": verdict_page(verdict), **dict(_files(contents, FORMATS))}, contents, folder, check)


def _check_names(names: Mapping[str, str], ranking: Ranking, looks: Looks) -> None:
    known = dict.fromkeys(map(ranking.name, ranking.trials))
    for verdict in named_verdicts(looks, "").values():
        lower_rungs = [model for rung in verdict.ladder[:-1] for model in (rung.winner, *rung.comparisons)]
        known |= dict.fromkeys(model.name for model in verdict.models + lower_rungs)
    for old, new in names.items():
        if old not in known:
            raise InputError(f"--name: no model of this run is called `{old}`. {did_you_mean(old, known)}")
        if not new.strip():
            raise InputError(f"--name: give `{old}` a new name, as in --name '{old}=Ours'.")
    owners: dict[str, str] = {}
    for old in known:
        new = renamed(old, names)
        if owners.setdefault(new, old) != old:
            raise InputError(f"--name: `{owners[new]}` and `{old}` would both be called `{new}`. Choose another name.")


def _contents_of_run(ranking: Ranking, looks: Looks, answer: Answer) -> _Contents:
    run, verdicts = ranking.run, named_verdicts(looks, ranking.run.data_name)
    if not (ranking.complete or verdicts):
        raise InputError(f"{run.path} has no finished trial and no verdict. Run `search` or `compare` again.")
    findings = answer.verdict.sentences if answer.verdict else answer.findings
    contents = _Contents(
        texts={"findings": findings, "methods": methods(run, ranking.trials, looks)},
        tables={name: main_table(verdict) for name, verdict in verdicts.items()},
        charts={name: verdict_chart(verdict) for name, verdict in verdicts.items()},
        diagram=answer.diagram(),
        records=_score_files(run, verdicts),
    )
    listed: list[Trial] = []
    if ranking.complete:
        search = SearchCharts(ranking, answer)
        rows = {row["number"]: row for row in trial_rows(run, ranking)}
        contents.tables["leaders"] = _leader_table(run, [rows[trial.number] for trial in search.leaders])
        front = [trial for trial in ranking.trials if rows[trial.number].get("pareto")]
        if front:
            contents.tables["front"] = front_table(run, list(rows.values()))
        contents.charts |= dict(_named_charts(search))
        listed = search.leaders + front
    contents.tables["key"] = _key_table(ranking, listed, verdicts)
    return contents


def _key_table(ranking: Ranking, trials: list[Trial], verdicts: dict[str, Verdict]) -> PrintedTable:
    """Say what each name stands for. A model that was tested in several sizes or recipes has a row for each."""
    appearances: dict[tuple[object, ...], list[str]] = defaultdict(list)  # the tables in which each row's model stands
    configs = []
    for name, verdict in verdicts.items():
        for model in verdict.models:
            row = model.name, model.parameters, model.epochs, full_label(model.routing), settings_text(model.settings)
            appearances[row].append(name)
            configs.append(model.config or {})
    tested = {row[0] for row in appearances}
    for trial in trials:
        if ranking.name(trial) not in tested:
            measures = trial.parameters, trial.candidate.epochs, trial.routing, settings_text(trial.params)
            appearances[ranking.name(trial), *measures] = ["the search"]
        configs.append(trial.candidate.config.model_dump(mode="json"))
    columns = {"model": TEXT, "parameters": COUNT, "epochs": COUNT, "routing": TEXT, "recipe": TEXT, "where": TEXT}
    rows = ((*row, f"in {', '.join(dict.fromkeys(names))}") for row, names in appearances.items())
    caption = "The models' names, with the size and recipe of each test, or else of the search."
    return PrintedTable.of(columns, rows, " ".join([caption, NOTATION.replace("`", ""), *rule_definitions(configs)]))


def _score_files(run: Run, verdicts: dict[str, Verdict]) -> dict[str, list[Row]]:
    """Return each model's test scores as `compare` reads them, and a table that says whose each file is."""
    files: dict[str, list[Row]] = {}
    owners = []
    for name, verdict in verdicts.items():
        for model in verdict.models:
            if not model.candidate:
                continue
            stem = "-".join(re.findall(r"[\w+]+", f"scores {name} {model.name}"))[:60]
            taken = {other.casefold() for other in files}  # some file systems ignore the case
            file, number = stem, 1
            while file.casefold() in taken:
                number += 1
                file = f"{stem}-{number}"
            owners.append({"file": f"{file}.csv", "table": name, "model": model.name})
            files[file] = [
                {"seed": seed, "example": example, verdict.metric.key: score}
                for seed, scores in zip(model.seeds, test_scores(run, verdict, model).tolist(), strict=False)
                for example, score in enumerate(scores)
            ]
    return files | {"scores": owners} if files else {}


def _leader_table(run: Run, rows: list[Row]) -> PrintedTable:
    """Unlike the table on a screen, this one holds plain numbers, since it is written as CSV too."""
    columns = {"model": TEXT, "routing": TEXT, "parameters": COUNT, "score": SCORE, "estimate": SCORE}
    columns |= {"interval": SPAN, "best?": "{:.0%}"}
    values = []
    for row in rows:
        interval = None if row["low"] is None else (row["low"], row["high"])
        keys = "name", "routing", "parameters", run.metric.key, "estimate"
        values.append([*(row[key] for key in keys), interval, row["chance_best"]])
    caption = f"The best models and the baselines, each at its best recipe. {search_caption(run)} {ESTIMATE}"
    return PrintedTable.of(columns, values, caption)


def _named_charts(search: SearchCharts) -> Iterator[tuple[str, Chart]]:
    yield "leaders", search.leader_board()
    yield "learning-curves", search.curves()
    yield "loss-curves", search.curves(of_loss=True)
    yield "best-so-far", search.best_so_far()
    yield "against-size", search.against_size()
    for kind, charts in (("effect", search.effects()), ("front", search.fronts())):
        yield from ((f"{kind}-{re.sub('[._]', '-', key)}", chart) for key, chart in charts.items())


def _files(contents: _Contents, suffixes: Sequence[str]) -> Iterator[tuple[str, str | bytes]]:
    """Yield the name and the content of each file."""
    captions = [f"{name}: {chart.title}. {chart.caption}" for name, chart in contents.charts.items()]
    texts = contents.texts | {"figure-captions": captions}
    for suffix in suffixes:
        if suffix in ("svg", "pdf"):
            for name, chart in contents.charts.items():
                yield f"{name}.{suffix}", as_bytes(chart, suffix)
            if contents.diagram:
                drawn = contents.diagram.svg() if suffix == "svg" else as_bytes(contents.diagram, suffix)
                yield f"wiring.{suffix}", drawn
        elif suffix == "csv":
            records = {name: table.records() for name, table in contents.tables.items()} | contents.records
            for name, rows in records.items():
                yield f"{name}.csv", to_csv(rows)
        else:
            is_latex = suffix == "tex"
            for name, table in contents.tables.items():
                yield f"{name}.{suffix}", markup.latex_table(table, name) if is_latex else markup.markdown_table(table)
            paragraph = markup.latex_paragraph if is_latex else markup.markdown_paragraph
            for name, paragraphs in texts.items():
                yield f"{name}.{suffix}", "\n".join(map(paragraph, paragraphs))


def _write(
    files: Mapping[str, str | bytes], contents: _Contents, folder: Path, check: Check, earlier: Set[str] = frozenset()
) -> list[Path]:
    outputs = {check(folder / name, content=content): content for name, content in files.items()}
    # Files of another edition show earlier results, and are removed in whatever format they have.
    edition = hashlib.sha256(repr(list(_files(contents, ["md"]))).encode()).hexdigest()
    write_set(outputs, edition, set(earlier))
    return [folder / name for name in files]
