"""The task that docs/extending.md shows."""

import sys

import pytest
import yaml

from nas_altcalc import InputError, describe, evaluate, export, results, search, train
from nas_altcalc.routing import registry
from nas_altcalc.tasks import open_task
from tests.nn.own_code import TASK, TASK_SPACE
from tests.nn.own_code import run_source as run_source
from tests.support import run_command

BRIEF = {"training.epochs": 1, "training.steps_per_epoch": 5, "search.trials": 2, "resources.executor": "in_process"}


def test_the_documented_task_is_searched_exported_trained_and_scored(run_source, tmp_path):
    run_source(TASK)
    run = search(yaml.safe_load(TASK_SPACE), tmp_path / "run", overrides=BRIEF)
    longer = {"training.steps_per_epoch": 100, "architecture.channels": 1}
    config = export(run, overrides=longer).config
    assert describe(export(run).config).parameters in [row["parameters"] for row in results(run)]
    model = train(config, tmp_path / "model").folder
    assert evaluate(model)["accuracy"] > 0.7

    run_source(TASK.replace("a == b", "a != b"))
    with pytest.raises(InputError, match="data"):
        search(yaml.safe_load(TASK_SPACE), run, overrides=BRIEF)
    registry._registered.clear()
    assert len(results(run)) == 2
    with pytest.raises(InputError, match=r"`melodies` is not known. If it is a task of your own.*--import"):
        evaluate(model)


def test_a_name_imports_nothing(run_source, tmp_path, monkeypatch):
    (tmp_path / "melodies.py").write_text(TASK)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("melodies", "melodies:Melodies", tmp_path / "melodies.py"):
        with pytest.raises(InputError, match="is not known"):
            open_task(f"task:{name}")
    assert "melodies" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def load(", "def read(", "needs a method `load"),
        ("(1, 100)", "(1, 0)", "no examples in `val`"),
        ("yield frames,", "yield frames[0],", r"example 0 of `train`: an input is a text, or an array"),
        ("yield frames,", "yield frames[:, seed:],", "example 0 of `val`: all inputs must be"),
        ('" ".join(', "(", "an output is a text"),
        ("return sum", "return np.nan * sum", "one finite number"),
    ],
    ids=range(6),
)
def test_a_mistake_in_a_task_is_named(run_source, old, new, message):
    assert old in TASK
    run_source(TASK.replace(old, new).replace("1000", "10"))
    with pytest.raises(InputError, match=message):
        open_task("task:melodies").scores("val", [0], ["C"])


@pytest.mark.slow
def test_the_documented_command_runs_on_ray(tmp_path):
    (tmp_path / "melodies.py").write_text(TASK)
    (tmp_path / "melodies.yaml").write_text(TASK_SPACE)
    run_command("--import", "melodies.py", "search", "melodies.yaml", "--trials", 1, cwd=tmp_path)
    (row,) = results(tmp_path / "runs" / "melodies")
    assert row["accuracy"] > 0.7
