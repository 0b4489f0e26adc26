"""One update of all members of a stack."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nas_altcalc.nn.dropout import Axes, masks_from
from nas_altcalc.nn.stacked.masks import Site, draw_masks, dropout_sites
from nas_altcalc.nn.stacked.models import ModelStack, as_template
from nas_altcalc.training.graphs import Graphs, State, uses_graphs
from nas_altcalc.training.stacked.adam import StackedAdam
from nas_altcalc.training.stacked.grouping import dropout_rates
from nas_altcalc.training.task import FixedShapeBatch, Model, StackedBatch
from nas_altcalc.training.update import Updater


class _Inputs(NamedTuple):
    """All that changes from step to step. Every tensor has a first axis of members."""

    batch: FixedShapeBatch
    masks: list[Tensor]
    factors: Tensor


class StackedUpdater:
    def __init__(self, updaters: Sequence[Updater], generators: Sequence[torch.Generator]) -> None:
        """Each member draws its dropout from its generator."""
        self.stack = ModelStack([update.model for update in updaters])
        self._adam, self._generators = StackedAdam(self.stack, updaters), generators
        self._sites: list[tuple[Site, ...]] | None = None
        self._is_mixed = len({tuple(map(bool, dropout_rates(model.config))) for model in self.stack.members}) > 1
        config, device = self.stack.template.config, self.stack.weights.device
        self.graphs = Graphs(self._step, self._state, config, device) if uses_graphs(config, device) else None

    def __call__(self, batch: StackedBatch, rates: Sequence[float]) -> Tensor:
        """Gives each member's loss."""
        inputs = _Inputs(batch.tensors, self._masks(batch), self._adam.advance(rates))
        return self.graphs.run(inputs) if self.graphs and self.graphs.usable else self._step(inputs)

    def write_back(self, index: int) -> None:
        """Gives a member its weights and its optimiser's state."""
        self.stack.write_back(index)
        self._adam.write_back(index)

    def _state(self) -> State:
        return {"weights": [self.stack.weights]} | {kind: [moment] for kind, moment in self._adam.moments.items()}

    def _step(self, inputs: _Inputs) -> Tensor:
        losses = self.stack.map(self._loss, inputs.batch, inputs.masks)
        # Outside `vmap`, the backward pass is that of the batched operators. No member's loss reaches another's row.
        (gradients,) = torch.autograd.grad(losses.sum(), self.stack.weights)
        self._adam.step(gradients, inputs.factors)
        return losses.detach()

    def _loss(self, model: Model, batch: FixedShapeBatch, masks: list[Tensor]) -> Tensor:
        in_order, is_used = iter(masks), (any(site.rate for site in sites) for sites in self._sites or ())

        def next_mask(x: Tensor, rate: float, axes: Axes) -> Tensor | None:
            """Where no rate is 0 for only some members, the model's own tells, however many steps the batch has."""
            return next(in_order) if (next(is_used) if self._is_mixed else rate) else None

        with masks_from(next_mask):
            return batch.loss(model, 0.0)

    def _masks(self, batch: StackedBatch) -> list[Tensor]:
        if self._sites is None:
            self._sites = _sites_of(self.stack.members, batch.tensors)
        used = (sites for sites in self._sites if any(site.rate for site in sites))
        return [draw_masks(sites, batch.axes, self._generators) for sites in used]


def _sites_of(members: Sequence[Model], batch: FixedShapeBatch) -> list[tuple[Site, ...]]:
    """Each call of `dropout` as each member makes it, from one forward pass for each set of rates."""
    first = type(batch)(*(None if part is None else part[0] for part in batch))
    rates = [dropout_rates(member.config) for member in members]
    sites = {
        own: dropout_sites(partial(first.loss, as_template(member).train(), 0.0))
        for own, member in dict(zip(rates, members, strict=True)).items()
    }
    return list(zip(*(sites[own] for own in rates), strict=True))
