import csv
import json
import re
import shutil
import subprocess
from itertools import combinations
from statistics import fmean
from xml.etree import ElementTree

import pytest

from nas_altcalc import InputError, ablate, compare, confirm, paper, report
from nas_altcalc.runs import open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views import figures
from nas_altcalc.views.paper.drawing import chart_figure
from nas_altcalc.views.paper.markup import latex_paragraph, latex_text
from nas_altcalc.views.rows import Answer
from tests.pretend import Search, run_through
from tests.pretend_runs import searched
from tests.support import ROOT, run_command, tiny
from tests.views import scenarios

pytestmark = pytest.mark.usefixtures("ray", "quality")
TEXTS = (".md", ".tex", ".csv", ".svg")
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

    (axes,) = chart_figure(figures.verdict_chart(verdict)).axes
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


def written(run, **options):
    return {path.name: path.read_text() for path in paper(run, formats=["md", "csv"], **options)}


def records(text):
    return list(csv.DictReader(text.splitlines()))


def test_the_methods_name_only_what_was_varied_and_hold_no_raw_key(tmp_path, ray):
    tuned = ["training.learning_rate", "training.dropout", "architecture.output_scale"]
    run = searched(tmp_path, search={"tune": tuned, "sampler": "random", "trials": 8})
    verdict = confirm(run, seeds=3, finalists=1, tuning=2)
    methods = written(run)["methods.md"]
    claims = " ".join(re.findall(r"we chose (.*?) on validation", methods))
    trained = [job.config.model_dump() for job in ray.jobs if job.config.architecture.channels == 1]
    is_varied = {key: len({config[key.split(".")[0]][key.split(".")[1]] for config in trained}) > 1 for key in tuned}
    assert set(is_varied.values()) == {True, False} and verdict.comparisons[0].name == "up_down"
    assert {key: key.partition(".")[2].replace("_", " ") in claims for key in tuned} == is_varied
    assert "over the number of channels" in methods and "the language layer's rule" in methods
    assert not re.search(r"(training|architecture|routing)\.\w|output_scale|learning_rate", methods)


def test_the_reference_is_never_compared_with_itself(tmp_path):
    run = searched(tmp_path, lambda job, *_: -job.trial)
    confirm(run, seeds=3, finalists=1)
    subject, rivals = re.search(r"Look 1 at the test split (\w+ \w+)(.*?), at ", written(run)["methods.md"]).groups()
    assert subject.endswith(" up_down") and "up_down" not in rivals


def test_later_looks_add_to_the_table_and_every_look_is_kept(tmp_path, quality):
    quality(lambda config: 0.5 if config.architecture.routed else 0.9)
    run = searched(tmp_path, final={"training": {"epochs": 4}}, search={"baselines": ["up_down", "nttud_v1"]})
    small = confirm(run, seeds=3, tuning=0, finalists=1)
    first = confirm(run, final=True)
    confirm(run, final=True, against="transformer")
    files = written(run)
    table = {row["model"]: row for row in records(files["verdict.csv"])}
    assert list(table) == [first.winner.name, *(control.name for control in first.controls), "transformer"]
    for control in first.controls:
        assert (float(table[control.name]["low"]), float(table[control.name]["high"])) == control.interval
    assert files["findings.md"].startswith("Use transformer.") and "up_down" in files["findings.md"].split("\n\n")[1]
    assert float(records(files["look-1.csv"])[1]["low"]) == small.controls[0].interval[0]
    assert "the search's settings" in files["look-1.md"] and "the final settings" in files["verdict.md"]
    assert {row["epochs"] for row in records(files["key.csv"]) if row["model"] == "up_down"} == {"2", "4"}
    page = report(run).read_text()
    assert '<section id="look-1">' in page and page.count("<h2>Use ") == 1


def test_no_two_models_share_a_file_of_scores(tmp_path, quality):
    names = ["base+aoa", "base-aoa", "base aoa", "Base-AoA"]
    quality(lambda config: config.architecture.hidden_size / 20)
    configs = [tiny(name=name, architecture={"hidden_size": 4 * n}) for n, name in enumerate(names, start=1)]
    verdict = compare(configs, tmp_path, seeds=3, tuning=0)
    files = written(tmp_path)
    owners = {row["model"]: row["file"] for row in records(files["scores.csv"])}
    assert len({file.casefold() for file in owners.values()}) == len(owners) >= len(names)
    for model in (verdict.winner, *verdict.comparisons):
        assert fmean(float(row["cider"]) for row in records(files[owners[model.name]])) == pytest.approx(model.score)


def test_a_rule_of_ones_own_is_defined_and_a_model_takes_its_new_name_everywhere(tmp_path, quality):
    quality(lambda config: 0.9 if config.routing.language.hidden == "leaky" else 0.3)
    routing = {"rules": {"leaky": "0.5 * self + 0.5 * attention", "idle": "0"}, "language": ["per_channel", "leaky"]}
    run = searched(tmp_path / "run", routing=routing)
    old = confirm(run, seeds=3, finalists=1).winner.name
    ablate(run, seeds=3)
    before = paper(run, formats="csv")
    done = run_command("paper", run, "--name", f"{old}=Leaky & co", "--name", "up_down=Up-Down")
    assert "Use Leaky & co. It beat Up-Down." in done.stderr
    texts = {path.name: path.read_text() for path in (run / "paper").glob("*.*") if path.suffix in TEXTS}
    assert [name for name, text in texts.items() if re.search(rf"(?i){old}\b|up\\?_down", text)] == []
    assert all("Leaky" in texts[name] for name in ("verdict.svg", "leaders.svg", "ablation.tex", "methods.md"))
    assert "Leaky & co, plain routing" in texts["verdict.csv"] and not all(path.exists() for path in before)
    for name in ("methods.md", "key.md"):
        assert r"rule leaky, an LSTM starts from 0.5 \* self + 0.5 \* attention, where self is its own" in texts[name]
        assert "idle" not in texts[name]

    refused = {"Did you mean `up_down`": {"updown": "A"}, "both be called": {old: "up_down"}, "a new name": {old: " "}}
    for message, names in refused.items():
        with pytest.raises(InputError, match=message):
            paper(run, names=names)


def test_the_front_shows_a_baseline_from_outside_the_space_that_beats_it(tmp_path):
    def score(job, *_):
        return 0.9 if job.config.architecture.channels == 1 else 0.1 * job.trial

    run = searched(tmp_path, score, architecture={"channels": [2, 3]}, search={"objectives": OBJECTIVES})
    assert "Baselines from outside the space may, and are left out: up_down." in written(run)["front.md"]
    ranking = Ranking(open_run(run))
    chart = figures.SearchCharts(ranking, Answer.of(ranking, Looks())).fronts()["parameters"]
    assert [series.y for series in chart.series if series.name == "outside the space"] == [[0.9]]
    assert "No other trial in the space" in chart.caption


def test_the_labels_of_an_older_run_name_the_joint_lstms_rule(tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-2-run/run", tmp_path / "run")
    files = written(run)
    labels = [row["routing"] for name in ("key.csv", "leaders.csv") for row in records(files[name])]
    assert {" J:" in label for label in labels if "+joint" in label} == {True}


def test_labels_leave_room_for_a_plot_and_for_each_other(tmp_path):
    scenarios.two_objectives(tmp_path)
    ranking = Ranking(open_run(tmp_path))
    charts = figures.SearchCharts(ranking, Answer.of(ranking, Looks()))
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
    assert r"\ensuremath{\lambda}" in (run / "paper/key.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_every_character_compiles_in_a_plain_article(tmp_path):
    characters = [chr(code) for code in (*range(0x500), *range(0x2000, 0x2300), 0x4E2D, 0x1F600)]
    text = "\n".join(latex_paragraph(f"a{character}b") for character in characters)
    (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{text}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "a.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]
    assert latex_text("é λ ą 中") == r"\'e \ensuremath{\lambda} (U+0105) (U+4E2D)"


def test_names_stay_text(tmp_path):
    name = "=1|[a]& 5%_$\\input{x}$ <b>"
    compare([tiny(name="first", architecture={"feedback": False}), tiny(name=name)], tmp_path, seeds=3)
    texts = {
        path.suffix: path.read_text()
        for path in paper(tmp_path, formats=["tex", "md", "csv", "svg"])
        if path.name.startswith("comparison")
    }
    escaped = r"=1{\textbar}{[}a]\& 5\%\_\${\textbackslash}input\{x\}\$ \ensuremath{<}b\ensuremath{>} & "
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
