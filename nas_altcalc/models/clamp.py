"""The clamp on entering cells, which also counts how often it acts."""

import torch
from torch import Tensor, nn


class CellClamp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Clamped cells and all cells. A buffer, so that counting on a GPU never waits for it.
        self.counts: Tensor
        self.register_buffer("counts", torch.zeros(2, dtype=torch.int64), persistent=False)

    def forward(self, cell: Tensor, limit: float | None, lstms: int) -> Tensor:
        """`cell` enters `lstms` LSTMs, with one channel for each or a single one for all."""
        if limit is None:
            return cell
        clamped = nn.functional.hardtanh(cell, -limit, limit)
        if self.training:
            with torch.no_grad():
                changed = torch.ne(clamped, cell, out=torch.empty_like(clamped)).sum()
                self.counts[0].add_(changed.long(), alpha=lstms // cell.shape[1])
        return clamped

    def saw(self, cells: int | Tensor) -> None:
        if self.training:
            self.counts[1] += cells

    def take_share(self) -> float:
        """The share of entering cells that were clamped in training since the last call."""
        clamped, cells = self.counts.tolist()
        self.counts.zero_()
        return clamped / max(cells, 1)
