"""The cells beside the LSTM, written as a user would write one. `describe` prints each one's docstring."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from nas_altcalc.nn.extending import Cell


def _linear(inputs: int, gates: int, size: int, bias: bool = True) -> nn.Linear:
    """Returns a layer that is initialised as `nn.LSTMCell` is, so that cells differ only in their equations."""
    layer = nn.Linear(inputs, gates * size, bias)
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -(size**-0.5), size**-0.5)
    return layer


def _lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the output gate and the new cell, from the gates in `nn.LSTMCell`'s order."""
    i, f, g, o = gates.chunk(4, 1)
    return o.sigmoid(), torch.addcmul(f.sigmoid() * cell, i.sigmoid(), g.tanh())


class GRU(Cell):
    """The GRU of Cho et al. (2014), in PyTorch's form.

    r, z = σ(W [x; h] + b),  n = tanh(W_n x + b_n + r ⊙ (U_n h + b_h)),  h ← (1 - z) ⊙ n + z ⊙ h
    """

    states, gain = 1, 1

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input, self.recurrent = _linear(input_size, 3, hidden_size), _linear(hidden_size, 3, hidden_size)

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = self.input(x).chunk(3, 1), self.recurrent(hidden).chunk(3, 1)
        candidate = torch.addcmul(x_n, (x_r + h_r).sigmoid(), h_n).tanh()
        return candidate.lerp(hidden, (x_z + h_z).sigmoid())


class LayerNormLSTM(Cell):
    """The layer-normalised LSTM of Ba et al. (2016).

    i, f, g, o = LN(W_x x) + LN(W_h h) + b,  c ← σ(f) ⊙ c + σ(i) ⊙ tanh(g),  h ← σ(o) ⊙ tanh(LN(c))
    """

    gain = 1

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input, self.recurrent = (_linear(n, 4, hidden_size, bias=False) for n in (input_size, hidden_size))
        self.input_norm, self.recurrent_norm, self.cell_norm = (nn.LayerNorm(n * hidden_size) for n in (4, 4, 1))
        self.bias = nn.Parameter(torch.zeros(4 * hidden_size))

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.input_norm(self.input(x)) + self.recurrent_norm(self.recurrent(hidden)) + self.bias
        output_gate, cell = _lstm_update(gates, cell)
        return output_gate * self.cell_norm(cell).tanh(), cell


class Mogrifier(Cell):
    """The Mogrifier LSTM of Melis et al. (2020), with five rounds whose matrices have rank d/4.

    x ← 2σ(Q h) ⊙ x in odd rounds and h ← 2σ(R x) ⊙ h in even ones, then h, c ← LSTM(x, h, c)
    """

    gain = 1
    rounds: ClassVar[int] = 5
    rank_share: ClassVar[float] = 0.25  # of the hidden size

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        rank, sizes = math.ceil(self.rank_share * hidden_size), (hidden_size, input_size)
        self.down = nn.ModuleList(nn.Linear(sizes[k % 2], rank, bias=False) for k in range(self.rounds))
        self.up = nn.ModuleList(nn.Linear(rank, sizes[1 - k % 2], bias=False) for k in range(self.rounds))
        self.gates = _linear(input_size + hidden_size, 4, hidden_size)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        for k, (down, up) in enumerate(zip(self.down, self.up, strict=True)):
            if k % 2 == 0:
                x = 2 * up(down(hidden)).sigmoid() * x
            else:
                hidden = 2 * up(down(x)).sigmoid() * hidden
        output_gate, cell = _lstm_update(self.gates(torch.cat([x, hidden], 1)), cell)
        return output_gate * cell.tanh(), cell


class SLSTM(Cell):
    """The sLSTM of Beck et al. (2024), with one head. Its c is the paper's c/n, and s is n with its stabiliser.

    i, f, z, o = W [x; h] + b,  n ← σ(f) ⊙ n + exp(i),  c ← c + exp(i)/n ⊙ (tanh(z) - c),  h ← σ(o) ⊙ c
    """

    # The paper's c and n are each scaled by exp(-m), so two channels' cannot be added. Their ratio has no such scale.
    states, gain = 4, 1

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gates = _linear(input_size + hidden_size, 4, hidden_size)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor, n: Tensor, m: Tensor) -> tuple[Tensor, ...]:
        i, f, z, o = self.gates(torch.cat([x, hidden], 1)).chunk(4, 1)
        kept = torch.where(n > 0, nn.functional.logsigmoid(f) + m, i)  # at the first step, nothing is there to keep
        m = torch.maximum(kept, i).detach()  # it cancels in c/n, so no gradient needs to pass
        written = (i - m).exp()
        n = torch.addcmul(written, (kept - m).exp(), n)
        cell = cell.lerp(z.tanh(), written / n)
        return o.sigmoid() * cell, cell, n, m
