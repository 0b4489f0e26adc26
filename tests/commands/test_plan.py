"""Its accuracy is a matter of timing, which experiments/plan_accuracy measures. These tests fix the times."""

import pytest

from nas_altcalc import InputError, load_config, plan
from nas_altcalc.commands.plan.measuring import Measures
from nas_altcalc.commands.plan.rehearsal import Excerpt
from nas_altcalc.tasks import open_task
from tests.support import tiny

SPACE = tiny(
    architecture={"channels": [1, 2]},
    training={"epochs": 4, "dropout": {"low": 0, "high": 0.5}},
    search={"trials": 6},
    resources={"executor": "in_process", "gpus_per_trial": 0},
)


@pytest.fixture
def _ten_second_epochs(monkeypatch):
    measures = Measures(5, 0, {1: 10}, worker_bytes=100, other_bytes=7, gpu_bytes=0, data=open_task("demo").dimensions)
    monkeypatch.setattr("nas_altcalc.commands.plan.measure", lambda *_: measures)


@pytest.mark.usefixtures("_ten_second_epochs")
def test_the_forecast_follows_the_budget_the_workers_and_the_pruner():
    alone, shared = plan(SPACE), plan(SPACE, workers=4)
    assert (alone.seconds, alone.memory_bytes) == (5 + 6 * 40, 107)
    assert (shared.seconds, shared.memory_bytes) == (5 + 2 * 40, 407)
    assert alone.confirm_seconds - 5 == pytest.approx(4 * (shared.confirm_seconds - 5))
    assert alone.confirm_seconds >= 5 + (9 + 10) * 40 / 2  # three finalists on three seeds, then two models on five
    assert 5 + 6 * 10 < plan(SPACE, overrides={"search.sampler": "tpe"}).seconds < alone.seconds

    timed = plan(SPACE, overrides={"search.time": "2m"})
    assert (timed.seconds, timed.trials) == (120, 3)


def test_an_excerpt_keeps_the_proportion_of_steps_to_validation():
    excerpt = Excerpt.of(load_config({"training": {"batch_size": 10}}), open_task("demo"), steps=20, members=2)
    training = excerpt.requests[1].config.training
    assert (excerpt.share, training.steps_per_epoch, training.validation_images, training.seed) == (0.2, 20, 40, 1)


def test_a_real_rehearsal_leaves_out_what_fails_and_writes_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    forecast = plan(SPACE)
    assert min(forecast.seconds, forecast.confirm_seconds) > 0
    assert forecast.memory_bytes >= forecast.trial_memory_bytes > 10**8  # torch alone takes more
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="No model of the space could be trained"):
        plan(SPACE, overrides={"training.learning_rate": 1e30})
    assert "NaN" in caplog.text
