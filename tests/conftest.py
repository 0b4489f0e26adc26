import os

# Before anything can import Ray: a test that starts it in this process must stay on loopback.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ.pop("RAY_ADDRESS", None)

import pytest
import torch
from hypothesis import settings

from tests.pretend_runs import PretendRay, pretend_predictions

pytest_plugins = ["tests.postgres"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def ray(monkeypatch):
    pretend = PretendRay()
    monkeypatch.setattr("nas_altcalc.commands.judging.choose_executor", lambda run, *_: pretend.on(run))
    return pretend


@pytest.fixture
def quality(monkeypatch):
    """Sets how good each config is on the test split. At first all are alike."""

    def set_to(function):
        monkeypatch.setattr("nas_altcalc.verdict.scores.predict_from", pretend_predictions(function))

    set_to(lambda config: 0.5)
    return set_to
