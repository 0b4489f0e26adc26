"""A wiring as tensors. Two routings of one architecture differ in their values alone."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from nas_altcalc.routing import Wiring
from nas_altcalc.routing.learned import rule_name, rule_text
from nas_altcalc.routing.rules import is_learned
from nas_altcalc.routing.sources import Layer
from nas_altcalc.routing.wiring import StateKind


class Coefficients(nn.Module):
    """These are buffers, so that `torch.func.stack_module_state` stacks them with the weights. They are not saved.

    `<layer>_<kind>`          [channels, columns], the routing matrix; a learned row is zero
    `<layer>_<kind>_learned`  [channels, learned rows], which puts those rows in their places
    `<layer>_cascade`         [channels, sigmoids], which sums sigmoids into gates
    `merge`                   [1, channels], for a sum or a mean
    `limit`                   [], the clamp
    """

    merge: Tensor
    limit: Tensor

    def __init__(self, wiring: Wiring) -> None:
        super().__init__()
        structure = wiring.structure
        values: dict[str, Any] = {"merge": structure.merge_matrix(), "limit": structure.cell_clamp or math.inf}
        for layer in structure.layers:
            if structure.gate_terms(layer, 0):
                values[f"{layer}_cascade"] = structure.cascade_matrix(layer)
            for kind in structure.kinds:
                values[f"{layer}_{kind}"] = wiring.matrix(kind, layer, structure.layout.columns(layer))
                if any(learned := list(map(is_learned, wiring.rows(kind, layer)))):
                    values[f"{layer}_{kind}_learned"] = np.eye(len(learned))[:, learned]
        self._exact = {name: np.array(value, np.float64) for name, value in values.items()}
        for name, value in self._exact.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.get_default_dtype()), persistent=False)

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self, name)

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """Writes the values again after `.double()`, which would leave a third rounded to single precision."""
        super()._apply(*arguments, **options)
        for name, value in self._exact.items():
            self[name].copy_(torch.from_numpy(value))
        return self


class LearnedRows(nn.Module):
    """The learned rows of one layer's matrix. Each is a softmax over all that it may read, uniform at the start."""

    def __init__(self, wiring: Wiring, layer: Layer, kind: StateKind) -> None:
        super().__init__()
        self.matrix = f"{layer}_{kind}"
        self._columns = wiring.structure.layout.readable(layer)
        self._names = [rule_name(layer, k, kind) for k, row in enumerate(wiring.rows(kind, layer)) if is_learned(row)]
        self.logits = nn.Parameter(torch.zeros(len(self._names), len(self._columns)))

    def rules(self) -> dict[str, str]:
        """What each row has become, as a named rule."""
        weights = self.logits.softmax(1).tolist()
        return {name: rule_text(self._columns, row) for name, row in zip(self._names, weights, strict=True)}
