"""With no recipe written, a search tunes every model alike and still compares wirings."""

import math

import numpy as np
import pytest

from nas_altcalc import export, load_space, results
from nas_altcalc.space.recipes import DECAY, DROPOUT, RATE, SCALE
from tests.pretend import Search, run_through

SPACE = {
    "data": "demo",
    "architecture": {"channels": [1, 2], "joint_lstm": [False, True], "hidden_size": 32, "embedding_size": 32},
    "routing": {"language": ["per_channel", "merged", "circular"], "merge": ["sum", "mean"]},
    "training": {"epochs": 3},
    "search": {"baselines": ["up_down"]},
}


def score(job, epoch, seed):
    """The recipe is worth much and the wiring little. No output scale is too large."""
    training, architecture = job.config.training, job.config.architecture
    recipe = (
        0.1 * math.log2(architecture.output_scale)
        - training.dropout
        - 0.1 * abs(math.log2(training.learning_rate / 0.016))
    )
    luck = np.random.default_rng([int(job.candidate.key[:8], 16), epoch, seed]).normal(0, 0.005)
    return 1 + epoch / 10 + recipe + 0.02 * architecture.joint_lstm + luck


@pytest.fixture(scope="module", params=[8, 20])
def run(request, tmp_path_factory):
    space = load_space(SPACE, {"search.trials": request.param})
    run_through(Search(space, folder := tmp_path_factory.mktemp("run")), score)
    return folder


def test_the_models_have_one_size_and_half_of_the_trials_are_distinct_ones(run):
    rows = results(run)
    assert max(row["parameters"] for row in rows) < 1.05 * min(row["parameters"] for row in rows)
    models = {row["routing"] for row in rows}
    assert len(models) >= len(rows) // 2
    assert sum(row["best_recipe"] for row in rows) == len(models)


def test_the_baseline_gets_a_recipe_as_good_as_the_picks(run):
    rows = results(run)
    first = next(row for row in rows if row["number"] == 0)
    baseline = next(row for row in rows if row["name"] == "up_down" and row["best_recipe"])
    assert baseline["cider"] > first["cider"] + 0.05
    assert baseline["cider"] == pytest.approx(rows[0]["cider"], abs=0.04)
    exported = export(run).config
    assert (exported.architecture.output_scale, exported.training.dropout) == (
        rows[0]["params"][SCALE],
        rows[0]["params"][DROPOUT],
    )


@pytest.mark.parametrize(
    ("written", "searched"),
    [
        ({}, {RATE, DROPOUT, SCALE, DECAY}),
        ({RATE: 0.01}, {DROPOUT, SCALE, DECAY}),
        ({DECAY: 1e-5}, {RATE, DROPOUT, SCALE}),
        ({"training.optimizer": "adam"}, {RATE, DROPOUT, SCALE}),
        ({f"final.{DECAY}": 1e-5}, {RATE, DROPOUT, SCALE}),
        ({"search.ranges_version": 1}, {RATE, DROPOUT, SCALE}),
        ({"architecture.readout": "normalised"}, {RATE, DROPOUT, DECAY}),
        ({"search.tune": "off"}, set()),
    ],
)
def test_what_is_written_is_not_tuned(written, searched):
    space = load_space(SPACE, written)
    assert set(space.recipe) == searched
    assert (space.settings.training.optimizer == "adamw") == (DECAY in searched)
    assert space.settings.training.output_dropout == "none"
