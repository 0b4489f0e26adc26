import pytest

from nas_altcalc.commands import judging
from nas_altcalc.verdict import scores
from tests.analysis.runs import PretendRay, pretend_predictions


@pytest.fixture
def ray(monkeypatch):
    pretend = PretendRay()
    monkeypatch.setattr(judging, "choose_executor", lambda run, *_: pretend.on(run))
    return pretend


@pytest.fixture
def quality(monkeypatch):
    """Sets how good each config is on the test split. At first all are alike."""

    def set_to(function):
        monkeypatch.setattr(scores, "predict_from", pretend_predictions(function))

    set_to(lambda config: 0.5)
    return set_to
