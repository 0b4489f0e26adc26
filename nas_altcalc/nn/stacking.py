"""Several models of one architecture as one: the plain step under `torch.func.vmap`, with a first axis of members."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.utils._pytree import tree_map

from nas_altcalc.nn.layers import MASKED_SCORE, Attend, Attention, AttentionMemory, MultiHeadAttention
from nas_altcalc.nn.step import PlainBackend, smoothed_losses
from nas_altcalc.nn.tuned.products import TILE

_RATES = "dropout_rate", "output_rates"  # the numbers in a module that may differ by member


class StackedBackend(PlainBackend):
    """The plain back end without its largest copies. All of it works under `torch.func.vmap`."""

    def bind_attention(
        self, attention: Attention | MultiHeadAttention, memory: AttentionMemory, images: Tensor, group_size: int | None
    ) -> Attend:
        if group_size is None or isinstance(attention, MultiHeadAttention):  # whose dropout goes by the row
            return super().bind_attention(attention, memory, images, None)
        by_image = images.argsort(stable=True)
        by_row = by_image.argsort()

        def attend(query: Tensor) -> tuple[Tensor, Tensor]:
            """Treats an image's rows as further channels of one row, so that its regions are not copied for each."""
            channels, rows, size = query.shape
            grouped = nn.functional.pad(query.transpose(0, 1), (0, 0, 0, 0, 0, len(images) - rows))
            grouped = grouped.index_select(0, by_image).view(-1, group_size * channels, size)
            attended, weights = attention(grouped.transpose(0, 1), memory)
            attended = attended.transpose(0, 1).reshape(-1, channels, size).index_select(0, by_row[:rows])
            return attended.transpose(0, 1), weights  # only decoding reads the weights, and its rows are in order

        return attend

    def word_losses(self, x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        extra = (0, -len(bias) % TILE)  # impossible words, up to a whole tile
        logits = self.affine(x, nn.functional.pad(weight, extra), nn.functional.pad(bias, extra, value=MASKED_SCORE))
        log_p = logits.log_softmax(1)
        # Only smoothing reads the added words, and cutting them off costs the backward pass a copy.
        return smoothed_losses(log_p[:, : len(bias)] if smoothing else log_p, targets, smoothing)


class ModelStack:
    """A row of weights, buffers and dropout rates for each of `slots` members. All else comes from `template`.

    Its tensors never move, so a CUDA graph of it serves whichever members have been loaded.
    """

    def __init__(self, template: Any, slots: int) -> None:
        self.template = copy.deepcopy(template)
        self._rates = _prepare_for_vmap(self.template)
        self._caller = _Caller(self.template)
        self._shapes = {
            name: parameter.shape for name, parameter in self.template.named_parameters() if parameter.requires_grad
        }
        # One tensor [slots, parameters], so that clipping and Adam take a few operators in all.
        size = sum(shape.numel() for shape in self._shapes.values())
        self.weights = self.template.head.bias.new_zeros(slots, size).requires_grad_()
        self._fixed = {
            name: tensor.new_zeros(slots, *tensor.shape)
            for name, tensor in _tensors(self.template).items()
            if name not in self._shapes
        }

    @torch.no_grad()
    def load(self, members: Sequence[nn.Module]) -> None:
        """Copies one member into each slot. They stay as they are until `write_back`."""
        for row, member in zip(self.weights, members, strict=True):
            flatten_into(row, list(self.trained(member).values()))
        tensors = [_tensors(member) for member in members]
        for name, rows in self._fixed.items():
            if name in self._rates:
                path, _, attribute = name.rpartition(".")
                rates = [getattr(member.get_submodule(path), attribute) for member in members]
                rows.copy_(torch.tensor(rates, dtype=rows.dtype))
            else:
                torch.stack([by_name[name] for by_name in tensors], out=rows)

    @torch.no_grad()
    def write_back(self, slot: int, member: nn.Module) -> None:
        for parameter, value in zip(self.trained(member).values(), self.parts(self.weights[slot]), strict=True):
            parameter.copy_(value)

    def map(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Calls `function(model, *inputs)` for every slot. The tensors in `inputs` and the result have a row for each.

        A tensor that all members share is best bound into `function`.
        """
        # Contiguous once here, or every step's product would copy its weights.
        trained = {name: part.contiguous() for name, part in zip(self._shapes, self.parts(self.weights), strict=True)}
        state = {f"model.{name}": tensor for name, tensor in (trained | self._fixed).items()}
        axes = tree_map(lambda part: 0 if isinstance(part, Tensor) else None, (state, *inputs))

        def call(member_state: dict[str, Tensor], *member_inputs: Any) -> Any:
            return functional_call(self._caller, member_state, (function, *member_inputs))

        return vmap(call, axes)(state, *inputs)

    def trained(self, member: nn.Module) -> dict[str, nn.Parameter]:
        """Returns a member's trained parameters, in the order in which a row holds them."""
        return {name: member.get_parameter(name) for name in self._shapes}

    def parts(self, flat: Tensor) -> list[Tensor]:
        """Returns views of [..., parameters] in the parameters' shapes."""
        pieces = flat.split([shape.numel() for shape in self._shapes.values()], -1)
        return [piece.view(flat.shape[:-1] + shape) for piece, shape in zip(pieces, self._shapes.values(), strict=True)]


def flatten_into(row: Tensor, tensors: Sequence[Tensor]) -> None:
    torch.cat([tensor.flatten() for tensor in tensors], out=row)


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict([*model.named_parameters(), *model.named_buffers()])


def _prepare_for_vmap(model: Any) -> set[str]:
    """Turns its dropout rates into buffers, and returns their names."""
    model.core.stacked = True
    rates = set()
    for path, module in model.named_modules():
        if type(module) is nn.LSTM and path.startswith("encoder."):
            module.__class__ = _StepwiseLSTM
        for name in _RATES:
            if name in vars(module):
                rate = torch.tensor(vars(module).pop(name), dtype=torch.float64, device=model.head.bias.device)
                module.register_buffer(name, rate, persistent=False)
                rates.add(f"{path}.{name}".lstrip("."))
    return rates


class _Caller(nn.Module):
    """`functional_call` runs `forward` alone. This lets it run any function of a model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[..., Any], *inputs: Any) -> Any:
        return function(self.model, *inputs)


class _StepwiseLSTM(nn.LSTM):
    """A one-layer, batch-first LSTM in plain operations, since `vmap` cannot run `nn.LSTM`."""

    def forward(self, rows: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        weights: dict[str, Any] = self._parameters
        hidden = cell = rows.new_zeros(len(rows), self.hidden_size)
        projected = rows @ weights["weight_ih_l0"].T + (weights["bias_ih_l0"] + weights["bias_hh_l0"])
        states = []
        for projection in projected.unbind(1):
            i, f, g, o = (projection + hidden @ weights["weight_hh_l0"].T).chunk(4, 1)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
            states.append(hidden)
        return torch.stack(states, 1), None
