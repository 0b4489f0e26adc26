import pytest

from nas_altcalc.analysis import confirming
from tests.analysis.runs import PretendRay, pretend_captions


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setattr(confirming, "run_on_ray", pretend := PretendRay())
    return pretend


@pytest.fixture
def quality(monkeypatch):
    """Sets how good each config is on the test split. At first all are alike."""

    def set_to(function):
        monkeypatch.setattr(confirming, "greedy_captions", pretend_captions(function))

    set_to(lambda config: 0.5)
    return set_to
