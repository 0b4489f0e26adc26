"""One update of the weights: forward, backward, clipping and Adam."""

import torch
from torch import Tensor

from nas_altcalc.models import Captioner
from nas_altcalc.training.batches import Batch


class Updater:
    def __init__(self, model: Captioner) -> None:
        self.model = model
        self.parameters = list(model.parameters())
        self.optimizer = torch.optim.Adam(self.parameters, fused=True)

    def __call__(self, batch: Batch, learning_rate: float, sampling: float = 0.0) -> Tensor:
        """Gives the loss as a tensor, so that a GPU need not be waited for."""
        training = self.model.config.training
        self.optimizer.zero_grad()
        loss = self.model.loss(batch.features, batch.captions, batch.mask, sampling=sampling)
        loss.backward()
        if training.clip_value is not None:
            torch.nn.utils.clip_grad_value_(self.parameters, training.clip_value, foreach=True)
        if training.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters, training.clip_norm, foreach=True)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        return loss.detach()
