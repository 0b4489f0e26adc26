"""The encoder of symbols, which stands where a captioner has its regions."""

import torch
from torch import Tensor, nn

from nas_altcalc.nn.dropout import dropout
from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq.refiner import BidirectionalRefiner, NormRefiner, refiner_of
from nas_altcalc.seq2seq.vocabulary import UNKNOWN


class SymbolEncoder(nn.Module):
    width = 1  # a position holds a symbol's id

    def __init__(self, config: Config, symbols: int) -> None:
        super().__init__()
        size, self.dropout_rate = config.architecture.hidden_size, config.training.dropout
        self.embedding = nn.Embedding(symbols, size, padding_idx=UNKNOWN)  # never trained, so zeros and not noise
        self.lstm = BidirectionalRefiner(size)
        self.refiner = refiner_of(parts_of(config.architecture), size, drops=self.dropout_rate > 0)

    def scaled(self, ids: Tensor, mask: Tensor | None) -> Tensor:
        """Ids [inputs, symbols, 1] to [inputs, symbols, d]."""
        return self._dropped(self.embedding(ids[..., 0]))

    def forward(self, embedded: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The mean state [inputs, d], and the states [inputs, symbols, d]."""
        with torch.autocast(embedded.device.type, enabled=False):  # not every processor has an LSTM in bfloat16
            states = self._dropped(self.lstm(embedded, mask))
            if isinstance(self.refiner, NormRefiner):
                states = self.refiner(states, mask)
            elif self.refiner:
                states = states + self._dropped(self.refiner(states, mask))
        states = states * mask[..., None]
        return states.sum(1) / mask.sum(1, keepdim=True), states

    def _dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout_rate, self.training)
