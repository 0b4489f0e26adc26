"""What a paper takes from a run: its tables, its figures, and the key to the models' names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from nas_altcalc.display.charts import Chart
from nas_altcalc.display.tables import COUNT, SCORE, SPAN, TEXT, PrintedTable, Row
from nas_altcalc.errors import InputError
from nas_altcalc.routing.diagram import Diagram, wiring_diagram
from nas_altcalc.runs import Run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.finalists import settled_config
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import ModelResult, Verdict
from nas_altcalc.verdict.tables import ladder_table, main_table, verdict_table
from nas_altcalc.views import figures
from nas_altcalc.views.paper.methods import methods, methods_and_findings
from nas_altcalc.views.pick import NOTATION, Recommendation, settings_text
from nas_altcalc.views.rows import trial_rows
from nas_altcalc.views.tables import ESTIMATE, front_table, on_validation


@dataclass(frozen=True)
class PaperContents:
    """By the names of their files."""

    tables: dict[str, PrintedTable]
    charts: dict[str, Chart]
    diagram: Diagram | None
    methods: str
    scores: dict[str, PrintedTable] = field(default_factory=dict)  # by model, for each seed and example

    @classmethod
    def of_verdict(cls, name: str, verdict: Verdict) -> Self:
        """For one that belongs to no single run."""
        tables, charts = {name: main_table(verdict)}, {name: figures.of_verdict(name, verdict)}
        return cls(tables, charts, None, methods_and_findings(verdict))

    @classmethod
    def of(cls, run: Run) -> Self:
        ranking, looks = Ranking(run), Looks.of(run.path)
        verdicts = looks.verdicts(run.data_name)
        if not (ranking.complete or verdicts):
            raise InputError(f"{run.path} has no finished trial and no verdict. Run `search` or `compare` again.")
        tables = {name: (ladder_table if name == "ladder" else verdict_table)(one) for name, one in verdicts.items()}
        charts = {name: figures.of_verdict(name, one) for name, one in verdicts.items()}
        tested = (model for verdict in verdicts.values() for model in (verdict.winner, *verdict.comparisons))
        key = [(model.name, model.parameters, model.routing, settings_text(model.settings)) for model in tested]
        diagram = None
        if ranking.complete:
            recommended = Recommendation.of(ranking, looks)
            search = figures.SearchCharts(run, ranking, recommended.trial if recommended else ranking.complete[0])
            rows = {row["number"]: row for row in trial_rows(run, ranking)}
            leaders = [rows[trial.number] for trial in search.leaders]
            tables["leaders"] = _leaders(run, leaders)
            if front := [row for row in rows.values() if row.get("pareto")]:
                tables["front"] = front_table(run, front)
            key += [
                (row["name"], row["parameters"], row["routing"], settings_text(row["params"]))
                for row in leaders + front
            ]
            charts |= dict(_named_charts(search))
            diagram = wiring_diagram(settled_config(search.winner))
        first = {row[0]: row for row in reversed(key)}
        columns = {"model": TEXT, "parameters": COUNT, "routing": TEXT, "recipe": TEXT}
        caption = f"The models' names, each with the size and recipe of its test, or else of the search. {NOTATION}"
        tables["key"] = PrintedTable.of(
            columns, (first[name] for name in dict.fromkeys(row[0] for row in key)), caption
        )
        scores = {
            "-".join(re.findall(r"\w+", f"scores {name} {model.name}"))[:100]: _scores(run, verdict, model)
            for name, verdict in verdicts.items()
            for model in (verdict.winner, *verdict.controls)
            if model.candidate
        }
        return cls(tables, charts, diagram, methods(run, ranking.trials, looks), scores)


def _scores(run: Run, verdict: Verdict, model: ModelResult) -> PrintedTable:
    """As `compare` reads them. A training that failed has the score that the verdict gave it."""
    rows: list[tuple[int, int, float]] = []
    for seed, mean in zip(model.seeds, model.scores, strict=False):
        test = run.ledger.tests.get(f"{model.candidate}-{seed}")
        rows += ((seed, *scored) for scored in enumerate(test.scores if test else [mean] * verdict.test_images))
    return PrintedTable.of({"seed": COUNT, "example": COUNT, verdict.metric.key: SCORE}, rows)


def _leaders(run: Run, rows: list[Row]) -> PrintedTable:
    """With numbers in place of the words that a screen shows, since it is written as CSV too."""
    columns = {"model": TEXT, "trial": COUNT, "routing": TEXT, "parameters": COUNT, "score": SCORE, "estimate": SCORE}
    columns |= {"interval": SPAN, "best?": "{:.0%}"}
    values = [
        row
        | {"model": row["name"], "trial": row["number"], "score": row[run.metric.key], "best?": row["chance_best"]}
        | {"interval": None if row["low"] is None else (row["low"], row["high"])}
        for row in rows
    ]
    caption = f"The best models and the baselines, each at its best recipe. {on_validation(run)} {ESTIMATE}"
    return PrintedTable(caption, columns, values, remarks=("trial",))


def _named_charts(search: figures.SearchCharts) -> Iterator[tuple[str, Chart]]:
    yield "leaders", search.leader_board()
    yield "learning-curves", search.learning_curves()
    yield "best-so-far", search.best_so_far()
    yield "against-size", search.against_size()
    for kind, charts in (("effect", search.effects()), ("front", search.fronts())):
        yield from ((f"{kind}-{re.sub('[._]', '-', key)}", chart) for key, chart in charts.items())
