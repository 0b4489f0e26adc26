"""Clipping and Adam on the weights of a stack, with each member's own settings and state.

`torch.optim` has one rate and one step count for a tensor, and here a tensor has a row for each member.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nas_altcalc.nn.stacked.models import ModelStack
from nas_altcalc.training.update import Updater

_MOMENTS = ("exp_avg", "exp_avg_sq")
_NORM_EPSILON = 1e-6  # as in `clip_grad_norm_`


class StackedAdam:
    """It starts from copies of the members' optimisers, which stay as they are until `write_back`."""

    def __init__(self, stack: ModelStack, updaters: Sequence[Updater]) -> None:
        self._stack, self._optimizers = stack, [update.optimizer for update in updaters]
        self._betas, self._epsilon = (self._optimizers[0].defaults[name] for name in ("betas", "eps"))
        states = [
            [update.optimizer.state.get(parameter, {}) for parameter in stack.trained(update.model)]
            for update in updaters
        ]
        self._steps = [int(own[0].get("step", 0)) for own in states]
        self._moments = [torch.zeros_like(stack.weights) for _ in _MOMENTS]
        for index, own in enumerate(states):
            for kind, moment in zip(_MOMENTS, self._moments if self._steps[index] else (), strict=False):
                for target, state in zip(stack.parts(moment[index]), own, strict=True):
                    target.copy_(state.get(kind, 0))

        settings = [update.model.config.training for update in updaters]
        self._clip_value = self._limits([training.clip_value for training in settings])
        self._clip_norm = self._limits([training.clip_norm for training in settings])
        self._coupled_decay = self._decays(updaters, "adam")
        self._decoupled_decay = self._decays(updaters, "adamw")

    @property
    def moments(self) -> dict[str, Tensor]:
        return dict(zip(_MOMENTS, self._moments, strict=True))

    def advance(self, rates: Sequence[float]) -> Tensor:
        """Counts a step, and gives its `factors`. They are worked out apart, since a CUDA graph replays no Python."""
        self._steps = [step + 1 for step in self._steps]
        first, second = self._betas
        factors = [
            [[rate], [rate / (1 - first**step)], [math.sqrt(1 - second**step)]]
            for rate, step in zip(rates, self._steps, strict=True)
        ]
        weights = self._stack.weights
        return torch.tensor(factors, dtype=weights.dtype).to(weights.device, non_blocking=True)

    @torch.no_grad()
    def step(self, gradients: Tensor, factors: Tensor) -> None:
        """It overwrites `gradients`, [members, parameters]."""
        weights, (mean, square), (first, second) = self._stack.weights, self._moments, self._betas
        rate, step_size, correction = factors.unbind(1)  # each [members, 1]
        if self._clip_value is not None:
            gradients.clamp_(-self._clip_value, self._clip_value)
        if self._clip_norm is not None:
            gradients.mul_((self._clip_norm / (gradients.norm(dim=1, keepdim=True) + _NORM_EPSILON)).clamp_(max=1))
        if self._coupled_decay is not None:
            gradients.addcmul_(self._coupled_decay, weights)
        if self._decoupled_decay is not None:
            weights.mul_(1 - rate * self._decoupled_decay)
        mean.lerp_(gradients, 1 - first)
        square.mul_(second).addcmul_(gradients, gradients, value=1 - second)
        weights.addcdiv_(mean * step_size, square.sqrt().div_(correction).add_(self._epsilon), value=-1)

    def write_back(self, index: int) -> None:
        parameters = self._stack.trained(self._stack.members[index])
        moments = [self._stack.parts(moment[index]) for moment in self._moments]
        for parameter, *own in zip(parameters, *moments, strict=True):
            step = torch.full((), self._steps[index], dtype=torch.float32, device=parameter.device)
            state = {kind: moment.clone() for kind, moment in zip(_MOMENTS, own, strict=True)}
            self._optimizers[index].state[parameter] = {"step": step} | state

    def _limits(self, values: list[float | None]) -> Tensor | None:
        """[members, 1], or None if no member has one."""
        return self._stack.weights.new_tensor([[value or math.inf] for value in values]) if any(values) else None

    def _decays(self, updaters: Sequence[Updater], optimizer: str) -> Tensor | None:
        """[members, parameters], for the members that use `optimizer`, or None if none of them decays."""
        decays = None
        for index, update in enumerate(updaters):
            if (training := update.model.config.training).optimizer == optimizer and training.weight_decay:
                decays = torch.zeros_like(self._stack.weights) if decays is None else decays
                groups = update.optimizer.param_groups
                own = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
                for part, parameter in zip(
                    self._stack.parts(decays[index]), self._stack.trained(update.model), strict=True
                ):
                    part.fill_(own[parameter])
        return decays
