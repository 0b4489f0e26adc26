import csv
import json
import re
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import pytest

from nas_altcalc import InputError, ablate, compare, confirm, paper, report
from nas_altcalc.runs import open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.views import figures
from nas_altcalc.views.paper.drawing import chart_figure
from tests.pretend import Search, run_through
from tests.pretend_runs import searched
from tests.support import ROOT, tiny
from tests.views import scenarios

pytestmark = pytest.mark.usefixtures("ray", "quality")
OBJECTIVES = ["score", "parameters"]


def test_a_run_gives_every_table_and_figure_and_its_methods(tmp_path, ray):
    run = searched(tmp_path, final={"training": {"epochs": 8}})
    verdict = confirm(run, seeds=3, finalists=1, tuning=2, ladder=2)
    ablate(run, seeds=3)
    written = {path.name: path for path in paper(run)}
    tables = ("verdict", "ladder", "ablation", "leaders")
    assert {f"{name}.{suffix}" for name in tables for suffix in ("tex", "md", "csv", "svg", "pdf")} <= written.keys()
    for name in (name for name in written if name.endswith(".svg")):
        assert ElementTree.parse(written[name]).getroot().tag.endswith("svg")
        assert written[name].with_suffix(".pdf").read_bytes().startswith(b"%PDF")

    reference = verdict.comparisons[0]
    row = list(csv.DictReader(written["verdict.csv"].read_text().splitlines()))[1]
    assert (row["model"], float(row["low"]), float(row["high"])) == ("up_down", *reference.interval)
    assert f"up\\_down & {reference.parameters:,} & {reference.score:.3f} & " in written["verdict.tex"].read_text()
    methods = written["methods.md"].read_text()
    assert all(words in methods for words in ("on 3 seeds", "2 looks", "4% and 0.5%", f"{4 + len(ray.jobs)} trainings"))
    assert all(f'<section id="{name}">' in report(run).read_text() for name in ("ladder", "ablation"))

    (axes,) = chart_figure(figures.of_verdict("ladder", verdict)).axes
    assert list(axes.lines[0].get_ydata()) == [rung.comparisons[0].difference for rung in verdict.ladder]
    assert axes.collections[1].get_segments()[0][:, 1] == pytest.approx(reference.interval)
    caption = "CIDEr on the 200 test images of the demo scenes, over 3 seeds."
    assert caption in written["verdict.md"].read_text() and caption in written["figure-captions.md"].read_text()
    assert "on 8 validation images of the demo scenes" in written["leaders.md"].read_text()


def test_a_model_has_one_name_and_one_score_everywhere(tmp_path):
    run = searched(tmp_path, search={"tune": ["training.dropout"], "sampler": "random", "trials": 8})
    verdict, ablation = confirm(run, seeds=3), ablate(run, seeds=3)
    assert (ablation.winner.name, ablation.winner.score) == (verdict.winner.name, verdict.winner.score)
    tables = {
        path.stem: list(csv.DictReader(path.read_text().splitlines()))
        for path in paper(run, formats="csv")
        if "scores" not in path.name
    }
    key = [row["model"] for row in tables["key"]]
    assert len(set(key)) == len(key) and set(key) == {row["model"] for rows in tables.values() for row in rows}
    assert (
        float(tables["verdict"][0]["test CIDEr"]) == float(tables["ablation"][0]["test CIDEr"]) == verdict.winner.score
    )


def test_labels_leave_room_for_a_plot_and_for_each_other(tmp_path):
    scenarios.two_objectives(tmp_path)
    ranking = Ranking(run := open_run(tmp_path))
    charts = figures.SearchCharts(run, ranking, ranking.pick)
    board, front = chart_figure(charts.leader_board()), chart_figure(charts.fronts()["parameters"])
    board.draw_without_rendering(), front.draw_without_rendering()
    assert board.axes[0].get_position().width > 0.75
    boxes = [label.get_window_extent() for label in front.axes[0].texts if label.get_text()]
    assert len(boxes) > 1 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_the_tables_compile_in_a_plain_article_and_fit_it(tmp_path, ray, lower_is_better):
    rules = {"λ_中ő": "0.25 * self + 0.75 * joint"}
    changes = {"data": "demo", "search.trials": 24, "search.sampler": "random", "training.steps_per_epoch": 2}
    changes |= {"routing.rules": rules, "routing.language.hidden": [*rules, "merged"], "search.objectives": OBJECTIVES}
    run_through(Search(ROOT / "search_spaces/routing.yaml", run := tmp_path / "run", **changes), scenarios.score)
    if lower_is_better:
        record = json.loads((run / "run.json").read_text())
        record["metric"] |= {"name": "word error rate", "higher_is_better": False}
        (run / "run.json").write_text(json.dumps(record))
    ray.score = lambda job: "NaN" if len(ray.jobs) == 1 else 0.5
    confirm(run, seeds=4, finalists=1, tuning=0, ladder=2, overrides={"architecture.hidden_size": 160})
    ablate(run, seeds=3)
    inputs = "".join(rf"\input{{{path}}}\clearpage " for path in paper(run, formats="tex"))
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-3000:]
    assert r"$\lambda$" in (run / "paper/key.tex").read_text()


def test_names_stay_text(tmp_path):
    name = "=1|[a]& 5%_$\\input{x}$ <b>"
    compare([tiny(name="first", architecture={"feedback": False}), tiny(name=name)], tmp_path, seeds=3)
    texts = {
        path.suffix: path.read_text()
        for path in paper(tmp_path, formats=["tex", "md", "csv", "svg"])
        if path.name.startswith("comparison")
    }
    escaped = r"=1\textbar{}{[}a]\& 5\%\_\$\textbackslash{}input\{x\}\$ \textless{}b\textgreater{} & "
    assert escaped in texts[".tex"].replace(r"\allowbreak{}", "")
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in texts[".md"].splitlines()[:4]} == {9}
    assert "\\<b\\>" in texts[".md"]
    assert f"'{name}," in texts[".csv"]
    assert "<b>" not in texts[".svg"]


def test_only_its_own_files_are_replaced(tmp_path):
    run, out = searched(tmp_path / "run"), tmp_path / "paper"
    assert paper(run, out, formats="csv") == paper(run, out, formats="csv") == [out / "leaders.csv", out / "key.csv"]
    (out / "methods.tex").write_text("My own words.")
    with pytest.raises(InputError, match=r"methods\.tex exists"):
        paper(run, out, formats="tex")
    assert ((out / "methods.tex").read_text(), (out / "leaders.tex").exists()) == ("My own words.", False)
    paper(run, out, formats="tex", force=True)
    (out / "methods.tex").write_text(edited := (out / "methods.tex").read_text() + "My own words.")
    with pytest.raises(InputError, match=r"methods\.tex exists and has been changed.*--force"):
        paper(run, out, formats="tex")
    assert (out / "methods.tex").read_text() == edited
    with pytest.raises(InputError, match="Did you mean `pdf`"):
        paper(run, formats="pfd")
    for command, message in {report: "`paper` writes its figures", paper: "is a folder"}.items():
        with pytest.raises(InputError, match=message):
            command(run, tmp_path / "fig.pdf")
    assert not (tmp_path / "fig.pdf").exists()
