"""One update of the weights: forward, backward, clipping and Adam."""

import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from nas_altcalc.nn.dropout import dropout_key
from nas_altcalc.training.graphs import Graphs, State, uses_graphs
from nas_altcalc.training.task import Batch, FixedShapeBatch, Model


def decays(name: str, parameter: Tensor) -> bool:
    """Only weight matrices do: no biases, no gains of a norm, and no learned rules."""
    return parameter.ndim > 1 and not re.search("bias|norm|logits", name)


def parameter_groups(model: Model) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        groups[model.config.training.weight_decay if decays(name, parameter) else 0.0].append(parameter)
    return [{"params": parameters, "weight_decay": decay} for decay, parameters in groups.items()]


class Updater:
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
        """Gives the loss as a tensor, so that a GPU need not be waited for. `key` is for its dropout."""
        self._key.fill_(key)
        self.set_rate(learning_rate)
        if self.graphs and self.graphs.usable and (padded := batch.padded()):
            return self.graphs.run(padded, sampling)
        return self.step(batch, sampling)

    def set_rate(self, learning_rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate if self._rate is None else self._rate.fill_(learning_rate)

    def step(self, batch: Batch | FixedShapeBatch, sampling: float) -> Tensor:
        self.optimizer.zero_grad()
        with dropout_key(self._key):
            return self.descend(batch.loss(self.model, sampling))

    def descend(self, loss: Tensor) -> Tensor:
        """The gradients must have been cleared."""
        training = self.model.config.training
        loss = self.backward(loss)
        if training.clip_value is not None:
            torch.nn.utils.clip_grad_value_(self.parameters, training.clip_value, foreach=True)
        if training.clip_norm is not None:
            norm = torch.nn.utils.get_total_norm(
                [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            )
            if not norm.is_cpu or not norm <= training.clip_norm:  # a CPU can look, and spare a pass
                torch.nn.utils.clip_grads_with_norm_(self.parameters, training.clip_norm, norm)
        self.optimizer.step()
        return loss

    def backward(self, loss: Tensor) -> Tensor:
        loss.backward()
        return loss.detach()

    def _state(self) -> State:
        state: State = defaultdict(list, weights=[*self.parameters], buffers=[*self.model.buffers()])
        for own in self.optimizer.state.values():
            for kind, tensor in own.items():
                state[kind].append(tensor)
        return dict(state)
