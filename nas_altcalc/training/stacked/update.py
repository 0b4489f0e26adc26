"""One update of all members of a stack."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nas_altcalc.nn.dropout import dropout_key
from nas_altcalc.nn.stacked.models import ModelStack
from nas_altcalc.training.graphs import Graphs, State, uses_graphs
from nas_altcalc.training.stacked.adam import StackedAdam
from nas_altcalc.training.task import FixedShapeBatch, Model
from nas_altcalc.training.update import Updater


class StackedUpdater:
    def __init__(self, updaters: Sequence[Updater]) -> None:
        self.stack = ModelStack([update.model for update in updaters])
        self._adam = StackedAdam(self.stack, updaters)
        config, device = self.stack.template.config, self.stack.weights.device
        graphed = uses_graphs(config, device, pads_anyway=True)
        self.graphs = Graphs(self._step, self._state, config, device) if graphed else None

    def __call__(self, batch: FixedShapeBatch, rates: Sequence[float], keys: Tensor) -> Tensor:
        """Gives each member's loss. Every tensor has a first axis of members, and `keys` are for their dropout."""
        inputs = batch, keys, self._adam.advance(rates)
        return self.graphs.run(*inputs) if self.graphs and self.graphs.usable else self._step(*inputs)

    def write_back(self, index: int) -> None:
        """Gives a member its weights and its optimiser's state."""
        self.stack.write_back(index)
        self._adam.write_back(index)

    def _state(self) -> State:
        return {"weights": [self.stack.weights]} | {kind: [moment] for kind, moment in self._adam.moments.items()}

    def _step(self, batch: FixedShapeBatch, keys: Tensor, factors: Tensor) -> Tensor:
        losses = self.stack.map(_loss, batch, keys)
        # Outside `vmap`, the backward pass is that of the batched operators. No member's loss reaches another's row.
        (gradients,) = torch.autograd.grad(losses.sum(), self.stack.weights)
        self._adam.step(gradients, factors)
        return losses.detach()


def _loss(model: Model, batch: FixedShapeBatch, key: Tensor) -> Tensor:
    with dropout_key(key):
        return batch.loss(model, 0.0)
