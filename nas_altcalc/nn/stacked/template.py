"""The one model that stands for all members of a stack."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_RATES = "dropout_rate", "output_rates"  # the numbers in a module that may differ by member


class _StepwiseLSTM(nn.LSTM):
    """One layer, batch first. `vmap` cannot run torch's own."""

    def forward(self, rows: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        weights: dict[str, Any] = self._parameters
        hidden = cell = rows.new_zeros(len(rows), self.hidden_size)
        projected = rows @ weights["weight_ih_l0"].T + (weights["bias_ih_l0"] + weights["bias_hh_l0"])
        states = []
        for projection in projected.unbind(1):
            i, f, g, o = (projection + hidden @ weights["weight_hh_l0"].T).chunk(4, 1)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            states.append(hidden := o.sigmoid() * cell.tanh())
        return torch.stack(states, 1), None


def template_of(members: Sequence[Any]) -> tuple[Any, dict[str, Tensor]]:
    """A copy of the first that passes `vmap`, and by name the dropout rates that differ, which become buffers."""
    template, rates = copy.deepcopy(members[0]), {}
    template.core.stacked = True
    for path, module in template.named_modules():
        if type(module) is nn.LSTM and path.startswith("encoder."):
            module.__class__ = _StepwiseLSTM
        for name in filter(vars(module).__contains__, _RATES):
            values = [getattr(member.get_submodule(path), name) for member in members]
            if len(set(values)) > 1:
                stacked = torch.tensor(values, dtype=torch.float64, device=template.head.bias.device)
                rates[f"{path}.{name}".lstrip(".")] = stacked
                delattr(module, name)
                module.register_buffer(name, stacked[0], persistent=False)
    return template, rates
