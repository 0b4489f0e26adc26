import csv
import re
from xml.etree import ElementTree

import pytest

from nas_altcalc import InputError, ablate, compare, confirm, paper, report
from nas_altcalc.views import figures
from nas_altcalc.views.paper.drawing import redrawn
from tests.analysis.runs import searched
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("ray", "quality")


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

    (axes,) = redrawn(figures.ladder(verdict)).axes
    assert list(axes.lines[0].get_ydata()) == [rung.comparisons[0].difference for rung in verdict.ladder]
    assert axes.containers[0][2][0].get_segments()[-1][:, 1] == pytest.approx(reference.interval)


def test_names_stay_text(tmp_path):
    name = "=1|[a]& 5%_$\\input{x}$ <b>"
    compare([tiny(name="first", architecture={"feedback": False}), tiny(name=name)], tmp_path, seeds=3)
    texts = {
        path.suffix: path.read_text()
        for path in paper(tmp_path, formats=["tex", "md", "csv", "svg"])
        if "comparison" in path.name
    }
    assert r"=1\textbar{}{[}a]\& 5\%\_\$\textbackslash{}input\{x\}\$ \textless{}b\textgreater{} & " in texts[".tex"]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in texts[".md"].splitlines()[:4]} == {9}
    assert "\\<b\\>" in texts[".md"]
    assert f"'{name}," in texts[".csv"]
    assert "<b>" not in texts[".svg"]


def test_only_its_own_files_are_replaced(tmp_path):
    run, out = searched(tmp_path / "run"), tmp_path / "paper"
    assert paper(run, out, formats="csv") == paper(run, out, formats="csv") == [out / "leaders.csv"]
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
