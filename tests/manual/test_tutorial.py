"""The tutorial, run as it is written."""

import csv
import json
import re
import signal
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import yaml

from nas_altcalc import describe, init, results
from nas_altcalc.verdict.looks import Looks
from tests.manual.pages import ROOT, code_blocks, shell_lines, tokens
from tests.support import COMMAND, heed_ctrl_c, run_command

TUTORIAL = ROOT / "docs/tutorial.md"


def test_the_choices_that_are_shown_are_the_starter_spaces(tmp_path):
    starter = yaml.safe_load(init(tmp_path).read_text())
    choices = {
        section: {key: value for key, value in starter[section].items() if isinstance(value, list)}
        for section in ("architecture", "routing")
    }
    assert [yaml.safe_load(block) for block in code_blocks(TUTORIAL, "yaml")] == [choices]


def study_in_dashboard(arguments, folder):
    """Start it, read its study as a browser would, and press Ctrl-C."""
    command = [*COMMAND, *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as server:
        try:
            connection = HTTPConnection("127.0.0.1", urlsplit(server.stdout.readline().strip()).port)
            connection.request("GET", "/api/studies/0")
            study = json.load(connection.getresponse())
            connection.close()
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()
    return study


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_commands_lead_from_nothing_to_a_papers_table_and_a_model(tmp_path):
    printed = {}
    for program, *arguments in shell_lines(TUTORIAL):
        assert program == "nas-altcalc"
        if arguments[0] == "dashboard":
            study = study_in_dashboard(arguments, tmp_path)
        else:
            printed[arguments[0]] = run_command(*arguments, cwd=tmp_path).stdout

    # The page's scores are one run's, so of its tables only the columns are held to this run's.
    counted, board, verdict = code_blocks(TUTORIAL, "text")
    assert counted == printed["check"]
    for command, shown in {"search": board, "confirm": verdict}.items():
        header = next(line.split() for line in shown.splitlines() if line.startswith("model "))
        assert header in [line.split() for line in printed[command].splitlines()]
    decision = printed["confirm"].splitlines()[0]
    assert decision.startswith("Use ") and decision in (tmp_path / "best.yaml").read_text()
    named = [token.content for token in tokens(TUTORIAL) if token.type == "code_inline"]
    written = [name for name in named if re.fullmatch(r"(runs|models)/\S+|\w+\.yaml", name)]
    assert len(written) > 5 and [name for name in written if not (tmp_path / name).exists()] == []

    run = tmp_path / "runs/space"
    trials = results(run)
    assert len(trials) == len(study["trials"]) == 8 and "FAIL" not in {trial["state"] for trial in trials}
    assert re.search(rf"Trial {study['best_trials'][0]['number']}( \(up_down\))? is the pick", printed["search"])

    winner, *controls = csv.DictReader((run / "paper/verdict.csv").read_text().splitlines())
    assert "up_down" in {row["model"] for row in (winner, *controls)}
    assert all(int(row["parameters"]) == pytest.approx(int(winner["parameters"]), rel=0.03) for row in controls)
    latex, report = (run / "paper/verdict.tex").read_text(), (run / "report.html").read_text(encoding="utf-8")
    for row in (winner, *controls):
        name, score = row["model"], f"{float(row['test CIDEr']):.3f}"
        assert re.search(rf"^{name}  .* {score} ", printed["confirm"], re.MULTILINE)
        assert re.search(rf"^(\\raggedright )?{name} & [\d,]* & {score} &", latex.replace(r"\_", "_"), re.MULTILINE)
        assert score in report

    best = tmp_path / "best.yaml"
    favoured = Looks.of(run).verdict.favoured
    assert (describe(best).fingerprint, describe(best).parameters) == (favoured.fingerprint, favoured.parameters)
    assert len((tmp_path / "models/best/epochs.csv").read_text().splitlines()) == 1 + 8
    scores = dict(line.split() for line in printed["evaluate"].splitlines())
    assert float(scores["CIDEr"]) > float(winner["test CIDEr"]) > 0.5  # eight epochs beat three
