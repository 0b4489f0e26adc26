"""The comparison of two tasks, on pretended searches of its own space whose truth is known."""

import numpy as np
import pytest

from experiments.routing_table.restore import restore
from experiments.two_tasks import findings
from experiments.two_tasks.run import SPACE
from nas_altcalc import load_space, results
from nas_altcalc.views.rows import to_csv
from tests.pretend import Search, run_through

RESIDUAL, GRU, MAX = "`residual: true`", "`cell: gru`", "`merge: max`"


def searched(folder, task, residual, gru, **overrides):
    """The residual and the GRU add these to the score, and the largest of two channels adds 0.02."""
    random = np.random.RandomState(len(task))

    def score(job, epoch, seed):
        parts, merge = job.config.architecture, job.config.routing.merge
        made = [parts.residual, parts.cell == "gru", parts.channels == 2 and merge == "max"]
        return random.normal(0.5 + np.dot(made, [residual, gru, 0.02]), 0.003)

    run_through(Search(SPACE, folder / task, **{"search.trials": 60, "training.epochs": 1} | overrides), score)
    (folder / f"{task}.csv").write_text(to_csv(results(folder / task, epochs=True)))


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Pronunciation's score is an error, so the residual helps both tasks, and the GRU and the merge only one."""
    folder = tmp_path_factory.mktemp("two_tasks")
    searched(folder, "captioning", residual=0.05, gru=0.01)
    searched(folder, "pronunciation", residual=-0.05, gru=0.01)
    return folder


def test_effects_are_found_with_more_as_better_in_both_tasks(tables):
    effects = findings.effects(*findings.read(tables))
    truths = dict.fromkeys(effects, (0, 0)) | {RESIDUAL: (5, 5), GRU: (1, -1), MAX: (2, -2)}
    for name, (*tasks, _) in effects.items():
        assert [estimate.value for estimate, _ in tasks] == pytest.approx(truths[name], abs=0.45), name
    assert {name for name, (*_, (_, differs)) in effects.items() if differs} == {GRU, MAX}
    assert [clear for _, clear in effects[RESIDUAL]] == [True, True, False]


def test_a_shared_effect_makes_the_tasks_agree(tables):
    plain, within_cells = findings.agreement(*findings.read(tables)).values()
    assert 0 < plain.low < plain.value < within_cells.value


def test_tables_of_other_models_are_refused(tables, tmp_path):
    searched(tmp_path, "captioning", 0, 0, **{"search.seed": 1, "search.trials": 4})
    (tmp_path / "pronunciation.csv").write_text((tables / "pronunciation.csv").read_text())
    with pytest.raises(SystemExit, match="different models"):
        findings.read(tmp_path)


def test_a_random_search_is_restored_from_its_table(tables, tmp_path):
    space = load_space(SPACE, {"search.trials": 60, "training.epochs": 1})
    restore(space, "demo", tmp_path / "run", tables / "captioning.csv")
    assert to_csv(results(tmp_path / "run", epochs=True)) == (tables / "captioning.csv").read_text()
