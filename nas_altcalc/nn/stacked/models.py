"""The weights and routings of several models, held together and run as one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.utils._pytree import tree_map

from nas_altcalc.nn.stacked.template import template_of


class _Caller(nn.Module):
    """`functional_call` runs `forward` alone. This lets it run any function of a model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[..., Any], *inputs: Any) -> Any:
        return function(self.model, *inputs)


class ModelStack:
    """Holds copies: the members stay as they are until `write_back`.

    Their tensors must agree in name and shape. Dropout rates aside, what is not a tensor is the first member's.
    """

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = members
        self.template, rates = template_of(members)
        self._caller = _Caller(self.template)
        self._shapes = {
            name: parameter.shape for name, parameter in self.template.named_parameters() if parameter.requires_grad
        }
        # One tensor [members, parameters], so that clipping and Adam take a few operators in all.
        with torch.no_grad():
            self.weights = torch.stack([nn.utils.parameters_to_vector(self.trained(member)) for member in members])
        self.weights.requires_grad_()
        tensors = [dict([*member.named_parameters(), *member.named_buffers()]) for member in members]
        self._fixed = rates | {
            name: torch.stack([member[name] for member in tensors]) for name in tensors[0] if name not in self._shapes
        }

    def __len__(self) -> int:
        return len(self.members)

    def map(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """`function(model, *inputs)` for every member. The tensors in `inputs` and in the result have a row for each.

        What all members share is best bound into `function`.
        """
        # Contiguous once here, or every step's product would copy its weights.
        own = {name: part.contiguous() for name, part in zip(self._shapes, self.parts(self.weights), strict=True)}
        state = {f"model.{name}": tensor for name, tensor in (own | self._fixed).items()}
        axes = tree_map(lambda part: None if part is None else 0, (state, *inputs))
        return vmap(lambda state, *own: functional_call(self._caller, state, (function, *own)), axes)(state, *inputs)

    def trained(self, member: nn.Module) -> list[nn.Parameter]:
        return [member.get_parameter(name) for name in self._shapes]

    def parts(self, flat: Tensor) -> list[Tensor]:
        """Views of [..., parameters] in the parameters' shapes."""
        pieces = flat.split([shape.numel() for shape in self._shapes.values()], -1)
        return [piece.view(flat.shape[:-1] + shape) for piece, shape in zip(pieces, self._shapes.values(), strict=True)]

    @torch.no_grad()
    def write_back(self, index: int) -> None:
        for parameter, value in zip(self.trained(self.members[index]), self.parts(self.weights[index]), strict=True):
            parameter.copy_(value)
