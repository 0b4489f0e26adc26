"""The examples of docs/extending.md, and a cell with a matrix memory, for tests to register."""

import re
from pathlib import Path

import pytest

from nas_altcalc.routing import registry

_PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text().partition("## A cell or a merge")[2]
EXAMPLE, EXAMPLE_TEST, DECODER, HOST_MODEL, TASK = re.findall(r"```python\n(.*?)```", _PAGE, re.DOTALL)
EXAMPLE_SPACE, TASK_SPACE = re.findall(r"```yaml\n(.*?)```", _PAGE, re.DOTALL)
# The mLSTM of Beck et al. (2024), with one head. It reads the hidden state, which a tanh keeps bounded.
MATRIX_CELL = '''\
import torch
from torch import nn

import nas_altcalc


@nas_altcalc.register("mlstm")
class MLSTM(nas_altcalc.Cell):
    """C ← f C + i v kᵀ,  n ← f n + i k,  h ← o ⊙ tanh(C q / max(|n·q|, 1)), with an exponential input gate i."""

    states = 1  # only h is routed
    gain = 1
    key_size = 16

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.widths = [self.key_size, self.key_size, hidden_size, hidden_size, 1, 1]
        self.linear = nn.Linear(input_size + hidden_size, sum(self.widths))

    def extra_states(self, hidden):
        """`hidden` is zeros [rows, hidden_size]. C and n are kept divided by exp(m), so that nothing overflows."""
        rows, size = hidden.shape
        return hidden.new_zeros(rows, size, self.key_size), hidden.new_zeros(rows, self.key_size), hidden[:, :1]

    def forward(self, x, hidden, C, n, m):
        q, k, v, o, log_i, f = self.linear(torch.cat([x, hidden], 1)).split(self.widths, 1)
        log_f = nn.functional.logsigmoid(f) + m
        m = torch.maximum(log_f, log_i)
        f, k = (log_f - m).exp(), (log_i - m).exp() * k / self.key_size**0.5
        C, n = f[:, None] * C + v[:, :, None] * k[:, None], f * n + k
        bound = torch.maximum((n * q).sum(1, keepdim=True).abs(), (-m).clamp(max=80).exp())
        return o.sigmoid() * ((C * q[:, None]).sum(2) / bound).tanh(), C, n, m
'''
OWN = {"architecture": {"channels": 2, "cell": "minimal_gru"}, "routing": {"attention": "merged", "merge": "soft_max"}}


@pytest.fixture
def run_source(tmp_path, monkeypatch):
    """Imports some source as a file of its own, and gives its names. What it registers ends with the test."""
    from nas_altcalc.cli import common

    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(common, "imported", [])

    def run(source):
        (path := tmp_path / f"source_{len(common.imported)}.py").write_text(source)
        return common.import_file(path)

    return run
