"""The accuracy of a forecast is a matter of timing, so these tests fix the times."""

import pytest

from nas_altcalc import InputError, plan
from nas_altcalc.commands import plan as command
from nas_altcalc.commands.plan import Measures
from tests.support import tiny

SPACE = tiny(
    architecture={"channels": [1, 2]},
    training={"epochs": 4, "dropout": {"low": 0, "high": 0.5}},
    search={"trials": 6},
    resources={"executor": "in_process", "gpus_per_trial": 0},
)


@pytest.fixture
def _ten_second_epochs(monkeypatch):
    measures = Measures(start=5, step=10 / 3, worker_bytes=100, other_bytes=7, gpu_bytes=0)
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


def test_the_timed_search_keeps_the_proportion_of_steps_to_validation_and_tries_the_largest_size(monkeypatch):
    spaces = []

    def search(space, *arguments, real=command.search, **options):
        spaces.append(space)
        return real(space, *arguments, **options)

    monkeypatch.setattr(command, "search", search)
    whole = {"training.steps_per_epoch": 100, "training.validation_images": None, "architecture.hidden_size": [4, 6]}
    plan(SPACE, overrides=whole)
    timed, largest = (space.written({}) for space in spaces)
    assert (timed.training.steps_per_epoch, timed.training.validation_images) == (16, 32)  # of 100, and of 200
    assert largest.architecture.hidden_size == 6


def test_a_real_search_leaves_out_what_fails_and_writes_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    forecast = plan(SPACE)
    assert min(forecast.seconds, forecast.confirm_seconds) > 0
    assert forecast.memory_bytes >= forecast.trial_memory_bytes > 10**8  # torch alone takes more
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="No model of the space could be trained"):
        plan(SPACE, trials=2, overrides={"training.learning_rate": 1e30})
    assert "NaN" in caplog.text and "so far" not in caplog.text  # which a search says of scores that tell nothing
