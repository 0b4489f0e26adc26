"""One update of the weights, of a lone model or of all members of a stack: forward, backward, clipping and Adam."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.nn.dropout import dropout_key
from nas_altcalc.nn.stacking import ModelStack, flatten_into
from nas_altcalc.training.graphs import Graphs, State, uses_graphs
from nas_altcalc.training.task import Batch, FixedShapeBatch, Model

_MOMENTS = ("exp_avg", "exp_avg_sq")
_NORM_EPSILON = 1e-6  # as in `clip_grad_norm_`


def decays(name: str, parameter: Tensor) -> bool:
    """Whether weight decay applies. It does to weight matrices, and not to biases, norms or learned rules."""
    return parameter.ndim > 1 and not re.search("bias|norm|logits", name)


def parameter_groups(model: Model) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        groups[model.config.training.weight_decay if decays(name, parameter) else 0.0].append(parameter)
    return [{"params": parameters, "weight_decay": decay} for decay, parameters in groups.items()]


def _loss(model: Model, batch: Batch | FixedShapeBatch, key: Tensor, sampling: float = 0.0) -> Tensor:
    with dropout_key(key):
        return batch.loss(model, sampling)


class Updater:
    """Updates one model through `torch.optim`."""

    def __init__(self, model: Model, *, may_use_graphs: bool = True) -> None:
        self.model = model
        self.parameters = list(model.parameters())
        device = self.parameters[0].device
        config = model.config
        graphed = may_use_graphs and uses_graphs(config, device)
        self.graphs = Graphs(self.step, self._state, config, device) if graphed else None
        # A replayed graph reads the rate from this tensor; a number would be frozen into it.
        self._rate = torch.zeros((), device=device) if graphed else None
        self._key = torch.zeros((), dtype=torch.int64, device=device)
        optimizer = torch.optim.AdamW if config.training.optimizer == "adamw" else torch.optim.Adam
        self.optimizer = optimizer(parameter_groups(model), fused=True, capturable=graphed)

    def __call__(self, batch: Batch, learning_rate: float, sampling: float = 0.0, key: int = 0) -> Tensor:
        """Returns the loss as a tensor, so that a GPU need not be waited for. `key` is for its dropout."""
        self._key.fill_(key)
        self.set_rate(learning_rate)
        padded = batch.padded() if self.graphs and self.graphs.usable else None
        if self.graphs and padded:
            return self.graphs.run(padded, sampling)
        return self.step(batch, sampling)

    def set_rate(self, learning_rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate if self._rate is None else self._rate.fill_(learning_rate)

    def step(self, batch: Batch | FixedShapeBatch, sampling: float) -> Tensor:
        self.optimizer.zero_grad()
        return self.descend(_loss(self.model, batch, self._key, sampling))

    def descend(self, loss: Tensor) -> Tensor:
        """Takes one step down the gradient of `loss`. The gradients must have been cleared."""
        training = self.model.config.training
        loss = self.backward(loss)
        if training.clip_value is not None:
            torch.nn.utils.clip_grad_value_(self.parameters, training.clip_value, foreach=True)
        if training.clip_norm is not None:
            gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            norm = torch.nn.utils.get_total_norm(gradients)
            if not norm.is_cpu or not norm <= training.clip_norm:  # a CPU can look, and spare a pass
                torch.nn.utils.clip_grads_with_norm_(self.parameters, training.clip_norm, norm)
        self.optimizer.step()
        return loss

    def backward(self, loss: Tensor) -> Tensor:
        loss.backward()
        return loss.detach()

    def _state(self) -> State:
        state: State = defaultdict(list, weights=[*self.parameters], buffers=[*self.model.buffers()])
        for parameter_state in self.optimizer.state.values():
            for kind, tensor in parameter_state.items():
                state[kind].append(tensor)
        return dict(state)


class Settings(NamedTuple):
    """The members' clipping and weight decay. Each is [slots, 1], or None if no member has it."""

    clip_value: Tensor | None
    clip_norm: Tensor | None
    coupled_decay: Tensor | None  # Adam's
    decoupled_decay: Tensor | None  # AdamW's


class StackedUpdater:
    """Updates all members of a stack, each with its settings.

    Adam is written out, since `torch.optim` has one rate and one step count for a tensor, not for each row.
    """

    def __init__(self, template: Updater, slots: int) -> None:
        self.models = ModelStack(template.model, slots)
        weights, config = self.models.weights, template.model.config
        self._betas, self._epsilon = template.optimizer.defaults["betas"], template.optimizer.defaults["eps"]
        self._moments = {kind: torch.zeros_like(weights) for kind in _MOMENTS}
        self._decaying = weights.new_zeros(weights.shape[1])  # 1 for a weight that decays
        parameters = self.models.trained(template.model).items()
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
            self._steps[slot] = next((int(state["step"]) for state in states if state), 0)
            for kind, moment in self._moments.items():
                pairs = zip(parameters, states, strict=True)
                flatten_into(moment[slot], [state[kind] if state else torch.zeros_like(p) for p, state in pairs])
        trainings = [member.model.config.training for member in members]

        def decay(optimizer: str) -> list[float | None]:
            return [training.weight_decay if training.optimizer == optimizer else None for training in trainings]

        self._settings = Settings(
            self._column([training.clip_value for training in trainings], absent=math.inf),
            self._column([training.clip_norm for training in trainings], absent=math.inf),
            self._column(decay("adam"), absent=0),
            self._column(decay("adamw"), absent=0),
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
        """Counts the updates that have these learning rates, [updates, slots], and returns their `factors`.

        They are worked out ahead, since a CUDA graph replays no Python.
        """
        steps = self._steps + np.arange(1, len(rates) + 1)[:, None]
        self._steps = steps[-1]
        first, second = self._betas
        factors = np.stack([rates, rates / (1 - first**steps), np.sqrt(1 - second**steps)], 1)
        return self.models.weights.new_tensor(factors[..., None])  # [updates, 3, slots, 1]

    def __call__(self, batch: FixedShapeBatch, keys: Tensor, factors: Tensor) -> Tensor:
        """Returns each member's loss. `keys` are for their dropout."""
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
        """Clips `gradients` [slots, parameters] in place, and takes one step of Adam."""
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
