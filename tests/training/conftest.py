"""A test of graphs runs on a GPU, and on the CPU through a stand-in, so that it cannot go stale."""

import pytest
import torch

from nas_altcalc.training import graphs
from tests.training.recorded_graphs import recorded_graphs


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def graphing_device(request, monkeypatch):
    graphs._trust.clear()
    if request.param == "cuda":
        return torch.device("cuda", torch.cuda.device_count() - 1)
    recorded_graphs(monkeypatch)
    return torch.device("cpu")
