"""One update of all members of a stack: forward, backward, clipping and Adam, with each member's own settings.

`torch.optim` has one rate and one step count for a tensor, and here a tensor has a row for each member.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.nn.dropout import dropout_key
from nas_altcalc.nn.stacked.models import ModelStack, flatten_into
from nas_altcalc.training.graphs import Graphs, State, uses_graphs
from nas_altcalc.training.task import FixedShapeBatch, Model
from nas_altcalc.training.update import Updater, decays

_MOMENTS = ("exp_avg", "exp_avg_sq")
_NORM_EPSILON = 1e-6  # as in `clip_grad_norm_`


class Settings(NamedTuple):
    """Each is [slots, 1], or None if no member has it."""

    clip_value: Tensor | None
    clip_norm: Tensor | None
    coupled_decay: Tensor | None  # Adam's
    decoupled_decay: Tensor | None  # AdamW's


class StackedUpdater:
    def __init__(self, like: Updater, slots: int) -> None:
        self.models = ModelStack(like.model, slots)
        weights, config = self.models.weights, like.model.config
        self._betas, self._epsilon = like.optimizer.defaults["betas"], like.optimizer.defaults["eps"]
        self._moments = {kind: torch.zeros_like(weights) for kind in _MOMENTS}
        self._decaying = weights.new_zeros(weights.shape[1])  # 1 for a weight that decays
        parameters = self.models.trained(like.model).items()
        for part, (name, parameter) in zip(self.models.parts(self._decaying), parameters, strict=True):
            part.fill_(decays(name, parameter))
        graphed = uses_graphs(config, weights.device, pads_anyway=True)
        self.graphs = Graphs(self._step, self._state, config, weights.device, may_shrink=True) if graphed else None

    def load(self, members: Sequence[Updater]) -> None:
        """Copies each member's weights, optimiser state and settings into its slot."""
        self.models.load([member.model for member in members])
        self._steps = np.zeros(len(members))
        for slot, member in enumerate(members):
            parameters = self.models.trained(member.model).values()
            states = [member.optimizer.state.get(parameter) for parameter in parameters]
            self._steps[slot] = int(next(filter(None, states), {"step": 0})["step"])
            for kind, moment in self._moments.items():
                pairs = zip(parameters, states, strict=True)
                flatten_into(moment[slot], [state[kind] if state else torch.zeros_like(p) for p, state in pairs])
        trainings = [member.model.config.training for member in members]
        self._settings = Settings(
            self._column([training.clip_value for training in trainings], absent=math.inf),
            self._column([training.clip_norm for training in trainings], absent=math.inf),
            self._column([one.weight_decay if one.optimizer == "adam" else None for one in trainings], absent=0),
            self._column([one.weight_decay if one.optimizer == "adamw" else None for one in trainings], absent=0),
        )

    def write_back(self, slot: int, member: Updater) -> None:
        self.models.write_back(slot, member.model)
        parameters = self.models.trained(member.model).values()
        moments = [self.models.parts(moment[slot]) for moment in self._moments.values()]
        for parameter, *parts in zip(parameters, *moments, strict=True):
            step = torch.full((), self._steps[slot], dtype=torch.float32, device=parameter.device)
            state = {kind: part.clone() for kind, part in zip(_MOMENTS, parts, strict=True)}
            member.optimizer.state[parameter] = {"step": step} | state

    def schedule(self, rates: np.ndarray) -> Tensor:
        """Counts the updates that have these learning rates, [updates, slots], and gives their `factors`.

        They are worked out ahead, since a CUDA graph replays no Python.
        """
        steps = self._steps + np.arange(1, len(rates) + 1)[:, None]
        self._steps = steps[-1]
        first, second = self._betas
        factors = np.stack([rates, rates / (1 - first**steps), np.sqrt(1 - second**steps)], 1)
        return self.models.weights.new_tensor(factors[..., None])  # [updates, 3, slots, 1]

    def __call__(self, batch: FixedShapeBatch, keys: Tensor, factors: Tensor) -> Tensor:
        """Gives each member's loss. `keys` are for their dropout."""
        inputs = batch, keys, factors, self._settings
        return self.graphs.run(*inputs) if self.graphs and self.graphs.usable else self._step(*inputs)

    def _step(self, batch: FixedShapeBatch, keys: Tensor, factors: Tensor, settings: Settings) -> Tensor:
        losses = self.models.map(_loss, batch, keys)
        # Outside `vmap`, the backward pass is that of the batched operators. No member's loss reaches another's row.
        (gradients,) = torch.autograd.grad(losses.sum(), self.models.weights)
        self._descend(gradients, factors, settings)
        return losses.detach()

    @torch.no_grad()
    def _descend(self, gradients: Tensor, factors: Tensor, settings: Settings) -> None:
        """It overwrites `gradients`, [slots, parameters]."""
        weights, (mean, square), (first, second) = self.models.weights, self._moments.values(), self._betas
        rate, step_size, correction = factors
        if settings.clip_value is not None:
            gradients.clamp_(-settings.clip_value, settings.clip_value)
        if settings.clip_norm is not None:
            norms = gradients.norm(dim=1, keepdim=True)
            gradients.mul_((settings.clip_norm / (norms + _NORM_EPSILON)).clamp_(max=1))
        if settings.coupled_decay is not None:
            gradients.addcmul_(weights * self._decaying, settings.coupled_decay)
        if settings.decoupled_decay is not None:
            weights.addcmul_(weights * self._decaying, rate * settings.decoupled_decay, value=-1)
        mean.lerp_(gradients, 1 - first)
        square.mul_(second).addcmul_(gradients, gradients, value=1 - second)
        weights.addcdiv_(mean * step_size, square.sqrt().div_(correction).add_(self._epsilon), value=-1)

    def _column(self, values: list[float | None], absent: float) -> Tensor | None:
        return self.models.weights.new_tensor([[value or absent] for value in values]) if any(values) else None

    def _state(self) -> State:
        return {"weights": [self.models.weights]} | {kind: [moment] for kind, moment in self._moments.items()}


def _loss(model: Model, batch: FixedShapeBatch, key: Tensor) -> Tensor:
    with dropout_key(key):
        return batch.loss(model, 0.0)
