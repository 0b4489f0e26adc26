"""What a paper takes from a run, and writing all of it into one folder."""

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
from nas_altcalc.messages import InputError, suggest
from nas_altcalc.routing.diagram import Diagram
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.searching.pick import settings_text
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import ModelResult, Verdict, renamed
from nas_altcalc.verdict.trainings import test_scores
from nas_altcalc.views.charts import Chart
from nas_altcalc.views.figures import SearchCharts, ShownVerdict, shown_verdicts
from nas_altcalc.views.paper import markup
from nas_altcalc.views.paper.drawing import as_bytes
from nas_altcalc.views.paper.methods import full_label, methods, methods_of_verdict, rule_definitions
from nas_altcalc.views.report import verdict_page
from nas_altcalc.views.rows import ESTIMATE, NOTATION, Answer, front_table, on_validation, to_csv, trial_rows

FORMATS = ("tex", "md", "csv", "svg", "pdf")
_LISTING = ".nas-altcalc-paper"  # named the files of a folder, before each had a receipt
Check = Callable[..., Output]  # takes a path and its `content`, and refuses if that may not be replaced


@dataclass
class _Contents:
    """By the names of their files."""

    texts: dict[str, list[str]]  # paragraphs
    tables: dict[str, PrintedTable]
    charts: dict[str, Chart]
    diagram: Diagram | None = None
    records: dict[str, list[Row]] = field(default_factory=dict)  # which are written as CSV alone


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
    """Write a run's tables, figures and methods into the folder `out`, by default RUN/paper. Gives their paths.

    `formats` are some of tex, md and csv for text, and of svg and pdf for figures. By default all are written.
    `names` gives models new names, by their old ones. The files of earlier results are removed, in all formats.
    """
    suffixes = [name.lower().lstrip(".") for name in ([formats] if isinstance(formats, str) else formats or FORMATS)]
    for suffix in suffixes:
        if suffix not in FORMATS:
            raise InputError(f"--format: `{suffix}` is not known. {suggest(suffix, FORMATS)}")
    opened, folder, names = open_run(run), Path(run, "paper") if out is None else Path(out), names or {}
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
    """The report's page and a paper's files, for a verdict that belongs to no single run."""
    shown = ShownVerdict.of(verdict)
    texts = {"findings": verdict.sentences, "methods": [methods_of_verdict(verdict)]}
    contents = _Contents(texts, {name: shown.table}, {name: shown.chart})
    return _write({"report.html": verdict_page(verdict), **dict(_files(contents, FORMATS))}, contents, folder, check)


def _check_names(names: Mapping[str, str], ranking: Ranking, looks: Looks) -> None:
    known = dict.fromkeys(map(ranking.name, ranking.trials))
    for shown in shown_verdicts(looks, "").values() if names else ():
        known |= dict.fromkeys(model.name for model in _models(shown.verdict))
    for old, new in names.items():
        if old not in known:
            raise InputError(f"--name: no model of this run is called `{old}`. {suggest(old, known)}")
        if not new.strip():
            raise InputError(f"--name: give `{old}` a new name, as in --name '{old}=Ours'.")
    owners: dict[str, str] = {}
    for old in known:
        new = renamed(old, names)
        if owners.setdefault(new, old) != old:
            raise InputError(f"--name: `{owners[new]}` and `{old}` would both be called `{new}`. Choose another name.")


def _models(verdict: Verdict) -> list[ModelResult]:
    lower_rungs = [model for rung in verdict.ladder[:-1] for model in (rung.winner, *rung.comparisons)]
    return [verdict.winner, *verdict.controls, *lower_rungs]


def _contents_of_run(ranking: Ranking, looks: Looks, answer: Answer) -> _Contents:
    run, verdicts = ranking.run, shown_verdicts(looks, ranking.run.data_name)
    if not (ranking.complete or verdicts):
        raise InputError(f"{run.path} has no finished trial and no verdict. Run `search` or `compare` again.")
    findings = answer.verdict.sentences if answer.verdict else answer.findings
    contents = _Contents(
        texts={"findings": findings, "methods": methods(run, ranking.trials, looks)},
        tables={name: shown.table for name, shown in verdicts.items()},
        charts={name: shown.chart for name, shown in verdicts.items()},
        diagram=answer.diagram(),
        records=_scores(run, verdicts),
    )
    listed: list[Trial] = []
    if ranking.complete:
        search, rows = SearchCharts(ranking, answer), {row["number"]: row for row in trial_rows(run, ranking)}
        contents.tables["leaders"] = _leaders(run, [rows[trial.number] for trial in search.leaders])
        front = [trial for trial in ranking.trials if rows[trial.number].get("pareto")]
        if front:
            contents.tables["front"] = front_table(run, list(rows.values()))
        contents.charts |= dict(_named_charts(search))
        listed = search.leaders + front
    contents.tables["key"] = _key(ranking, listed, verdicts)
    return contents


def _key(ranking: Ranking, trials: list[Trial], verdicts: dict[str, ShownVerdict]) -> PrintedTable:
    """A model that was tested in several sizes or recipes has a row for each."""
    tables, configs = defaultdict[tuple[object, ...], dict[str, None]](dict), []
    for name, shown in verdicts.items():
        for model in (shown.verdict.winner, *shown.verdict.controls):
            row = model.name, model.parameters, model.epochs, full_label(model.routing), settings_text(model.settings)
            tables[row][name] = None
            configs.append(model.config or {})
    tested = {row[0] for row in tables}
    for trial in trials:
        if ranking.name(trial) not in tested:
            measures = trial.parameters, trial.candidate.epochs, trial.routing, settings_text(trial.params)
            tables[ranking.name(trial), *measures]["the search"] = None
        configs.append(trial.candidate.config.model_dump(mode="json"))
    columns = {"model": TEXT, "parameters": COUNT, "epochs": COUNT, "routing": TEXT, "recipe": TEXT, "where": TEXT}
    rows = ((*row, f"in {', '.join(names)}") for row, names in tables.items())
    caption = "The models' names, with the size and recipe of each test, or else of the search."
    return PrintedTable.of(columns, rows, " ".join([caption, NOTATION.replace("`", ""), *rule_definitions(configs)]))


def _scores(run: Run, verdicts: dict[str, ShownVerdict]) -> dict[str, list[Row]]:
    """Each model's test scores as `compare` reads them, and a table that says whose each file is."""
    files: dict[str, list[Row]] = {}
    owners = []
    for name, (verdict, _, _) in verdicts.items():
        for model in (verdict.winner, *verdict.controls):
            if not model.candidate:
                continue
            stem = file = "-".join(re.findall(r"[\w+]+", f"scores {name} {model.name}"))[:60]
            taken = {other.casefold() for other in files}  # some file systems ignore the case
            for number in range(2, len(files) + 2):
                file = f"{stem}-{number}" if file.casefold() in taken else file
            owners.append({"file": f"{file}.csv", "table": name, "model": model.name})
            files[file] = [
                {"seed": seed, "example": example, verdict.metric.key: score}
                for seed, scores in zip(model.seeds, test_scores(run, verdict, model).tolist(), strict=False)
                for example, score in enumerate(scores)
            ]
    return files | {"scores": owners} if files else {}


def _leaders(run: Run, rows: list[Row]) -> PrintedTable:
    """With numbers in place of the words that a screen shows, since it is written as CSV too."""
    columns = {"model": TEXT, "routing": TEXT, "parameters": COUNT, "score": SCORE, "estimate": SCORE}
    columns |= {"interval": SPAN, "best?": "{:.0%}"}
    values = []
    for row in rows:
        interval = None if row["low"] is None else (row["low"], row["high"])
        keys = "name", "routing", "parameters", run.metric.key, "estimate"
        values.append([*(row[key] for key in keys), interval, row["chance_best"]])
    caption = f"The best models and the baselines, each at its best recipe. {on_validation(run)} {ESTIMATE}"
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
    captions = [f"{name}: {chart.title}. {chart.caption}" for name, chart in contents.charts.items()]
    texts = contents.texts | {"figure-captions": captions}
    for suffix in suffixes:
        if suffix in ("svg", "pdf"):
            yield from ((f"{name}.{suffix}", as_bytes(chart, suffix)) for name, chart in contents.charts.items())
            if contents.diagram:
                yield (
                    f"wiring.{suffix}",
                    contents.diagram.svg() if suffix == "svg" else as_bytes(contents.diagram, suffix),
                )
        elif suffix == "csv":
            yield from ((f"{name}.csv", to_csv(table.records())) for name, table in contents.tables.items())
            yield from ((f"{name}.csv", to_csv(rows)) for name, rows in contents.records.items())
        elif suffix == "tex":
            yield from ((f"{name}.tex", markup.latex_table(table, name)) for name, table in contents.tables.items())
            yield from ((f"{name}.tex", "\n".join(map(markup.latex_paragraph, text))) for name, text in texts.items())
        else:
            yield from ((f"{name}.md", markup.markdown_table(table)) for name, table in contents.tables.items())
            yield from ((f"{name}.md", "\n".join(map(markup.markdown_paragraph, text))) for name, text in texts.items())


def _write(
    files: Mapping[str, str | bytes], contents: _Contents, folder: Path, check: Check, earlier: Set[str] = frozenset()
) -> list[Path]:
    outputs = {check(folder / name, content=content): content for name, content in files.items()}
    edition = hashlib.sha256(repr(list(_files(contents, ["md"]))).encode()).hexdigest()
    write_set(outputs, edition, set(earlier))
    return [folder / name for name in files]
