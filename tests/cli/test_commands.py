import json
import shutil

import pytest
import torch
import yaml

from nas_altcalc import cli
from tests.support import run_command, tiny


@pytest.mark.slow
def test_from_a_space_file_to_test_scores(tmp_path):
    space = tiny(
        architecture={"channels": [1, 2]},
        routing={"language": ["per_channel", "circular", "ring"]},
        search={"baselines": ["up_down", "nttud_v1"], "seeds": 2},
        final={"training": {"epochs": 3}},
    )
    (tmp_path / "my space.yaml").write_text(yaml.safe_dump(space))

    def run(*arguments):
        return run_command(*arguments, cwd=tmp_path)

    assert json.loads(run("check", "my space.yaml", "--json").stdout) == {"combinations": 6, "models": 3}
    searched = run("search", "my space.yaml")
    assert "used up" in searched.stderr
    assert "up_down" in searched.stdout
    assert "nas-altcalc export runs/my-space -o best.yaml" in searched.stdout

    rows = json.loads(run("results", "runs/my-space", "--json").stdout)
    assert len({row["fingerprint"] for row in rows}) == len(rows) == 4
    assert {row["state"] for row in rows} <= {"COMPLETE", "PRUNED"}
    best = next(row for row in rows if row["in_space"])

    run("export", "runs/my-space", "-o", "best.yaml")
    shutil.rmtree(tmp_path / "runs")
    (tmp_path / "my space.yaml").unlink()
    described = json.loads(run("describe", "best.yaml", "--json").stdout)
    assert (described["fingerprint"], described["parameters"]) == (best["fingerprint"], best["parameters"])
    assert "epoch 3: loss" in run("train", "best.yaml", "--out", "model").stderr
    scores = json.loads(run("evaluate", "model", "--json").stdout)
    assert {"Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"} <= scores.keys()


def test_describe_prints_equations_size_and_growth():
    text = run_command("describe", "nttud_v1", "--vocab-size", 9488, "--feature-size", 2048).stdout
    assert "95,152,025" in text
    assert "at most 9 a step" in text
    assert "(hL1, cL1) = LSTM_L1(z1, hJ', clip(G1 ⊙ cJ'))" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "missing.yaml"], "Cannot read missing.yaml"),
        (["check", "typo.yaml"], "typo.yaml:3: routing.merge: `[b]summ` is not known"),
        (["search", "typo.yaml", "--set", "epochs"], "KEY=VALUE"),
        (["describe", "up_down"], "--vocab-size"),
        (["results", "."], "not a run folder"),
        (["evaluate", "."], "not a model folder"),
    ],
)
def test_a_mistake_exits_with_2_and_its_cause(arguments, message, tmp_path):
    (tmp_path / "typo.yaml").write_text("data: demo\nrouting:\n  merge: '[b]summ'\n")
    done = run_command(*arguments, cwd=tmp_path, expect=2)
    assert message in done.stderr
    assert not done.stdout


def test_running_out_of_memory_is_explained(monkeypatch, capsys):
    monkeypatch.setattr(cli, "app", lambda **_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert "Out of memory. Lower" in capsys.readouterr().err
