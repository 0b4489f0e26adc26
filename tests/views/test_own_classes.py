"""A run whose space names a user's classes is read without them, and no file is imported because a run names it."""

import json

import pytest

from nas_altcalc import InputError, confirm, export, paper, report, results
from nas_altcalc.cli.common import import_file, imported
from nas_altcalc.routing import registry
from tests.pretend_runs import searched
from tests.support import run_command
from tests.views.scenarios import served

SOURCE = """
import pathlib

import torch

import nas_altcalc

pathlib.Path(__file__).with_suffix(".ran").touch()


@nas_altcalc.register("one_state")
class OneState(nas_altcalc.Cell):
    states = 1

    def __init__(self, inputs, size):
        super().__init__(inputs, size)
        self.mix = torch.nn.Linear(inputs + size, 9 * size)

    def forward(self, x, h):
        return self.mix(torch.cat([x, h], -1))[:, : h.shape[1]].tanh()
"""


def score(job, epoch, seed):
    return 0.1 * job.config.architecture.channels + 0.01 * (job.trial * 7 % 5)


def everything_shown(run):
    study = json.loads(served(run, "/api/studies/0"))
    trials = [(trial["params"], trial["note"]["body"]) for trial in study["trials"]]
    page = report(run).read_text().partition("<script>")[0].partition("<h1>")[2]
    texts = [path.read_text() for path in paper(run, formats="md")]
    return results(run), results(run, effects=True), results(run)._repr_html_(), trials, page, texts


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    (file := tmp_path / "my cells.py").write_text(SOURCE)
    import_file(file)
    imported.clear()
    return file


@pytest.fixture
def run(file, tmp_path):
    sections = {"architecture": {"channels": [1, 2], "cell": ["one_state", "lstm"]}}
    sections["routing"] = {"language": {"hidden": ["per_channel", "merged"], "cell": ["per_channel", "from_attention"]}}
    return searched(tmp_path / "run", score, **sections, search={"match_parameters": 30_000, "trials": 7})


def forget(file):
    registry._registered.clear()
    file.with_suffix(".ran").unlink()


@pytest.mark.parametrize("is_from_the_release", [False, True])
def test_every_view_shows_the_same_without_the_class(run, file, is_from_the_release):
    if is_from_the_release:
        record = json.loads((run / "run.json").read_text())
        del record["own_classes"]
        (run / "run.json").write_text(json.dumps(record | {"upgraded_from": 3, "defaults": "fair"}))
    with_the_class = everything_shown(run)
    forget(file)
    assert everything_shown(run) == with_the_class
    assert not file.with_suffix(".ran").exists()
    with pytest.raises(InputError, match=r"needs the cell.*--import"):  # so no stand-in was left behind
        export(run)


def test_an_edit_of_the_class_changes_nothing_that_is_shown(run, file):
    before = everything_shown(run)
    file.write_text(SOURCE.replace("9 * size", "size").replace("states = 1", "states = 2"))
    import_file(file)
    imported.clear()
    assert everything_shown(run) == before


def test_the_commands_read_a_verdict_and_name_the_file_where_the_class_is_needed(run, file, ray, quality):
    verdict = confirm(run, seeds=3, tuning=0)
    forget(file)
    printed = run_command("results", run).stdout
    assert printed.startswith(verdict.lines[0]) and f"Next: `nas-altcalc '--import={file}' export " in printed
    assert verdict.lines[0] in report(run).read_text() and paper(run, formats="md")
    for command in (export, confirm):
        with pytest.raises(InputError, match=f"came from {file}.*`nas-altcalc --import '{file}'`"):
            command(run)
    assert not file.with_suffix(".ran").exists()
