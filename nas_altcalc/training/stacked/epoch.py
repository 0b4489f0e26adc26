"""The stacked counterpart of `Trainer.run_epoch`."""

import math
import time
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.nn.stacked.models import ModelStack
from nas_altcalc.training import schedules
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.graphs import replayed
from nas_altcalc.training.runtime import fast_arithmetic
from nas_altcalc.training.stacked.update import StackedUpdater
from nas_altcalc.training.task import Model, Stacking, stacking_of
from nas_altcalc.training.trainer import Diverged, Trainer


class Stack:
    """Trainers that have one `stack_key`. Their batched model and its graphs last from epoch to epoch."""

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self.trainers, self._first = trainers, trainers[0]
        stacking = stacking_of(self._first.task)
        assert stacking
        self._stacking = stacking
        self._update: StackedUpdater | None = None  # while it holds what the trainers hold

    def run_epoch(self) -> list[Epoch | Diverged]:
        """Trains the next epoch of each, which need not be the same one.

        A trainer changes only once all has worked, and not if it diverges. So after an error any of them can try again.
        """
        started, cpu_started, timestamp = time.perf_counter(), time.process_time(), time.time()
        first, members = self._first, len(self.trainers)
        update, self._update = self._update or StackedUpdater([one.update for one in self.trainers]), None
        rates = [_rates(trainer) for trainer in self.trainers]
        with fast_arithmetic(first.device):
            train_losses = self._train(update, rates)
            with torch.no_grad():
                update.stack.template.eval()
                val_losses, clamped = _validation_losses(update.stack, self._stacking, first.validation)
                decoding_started = time.perf_counter()
                predictions = self._predict(update.stack, first.validation)
        decoding_seconds = (time.perf_counter() - decoding_started) / len(first.validation) / members
        scores = [float(first.task.scores("val", first.validation, own).mean()) for own in predictions]
        seconds, cpu_seconds = (time.perf_counter() - started) / members, (time.process_time() - cpu_started) / members

        outcomes: list[Epoch | Diverged] = []
        for index, trainer in enumerate(self.trainers):
            if not math.isfinite(train_losses[index] + val_losses[index]):
                outcomes.append(trainer.divergence())
                continue
            update.write_back(index)
            record = Epoch(
                epoch=len(trainer.history) + 1,
                train_loss=train_losses[index],
                val_loss=val_losses[index],
                score=scores[index],
                learning_rate=fmean(rates[index]),
                clamped=clamped[index],
                seconds=seconds,
                cpu_seconds=cpu_seconds,
                decoding_ms=1000 * decoding_seconds,
                learned=trainer.model.core.learned_rules() or None,
                graphed=replayed(update.graphs, first.device),
                started=timestamp,
                ended=time.time(),
            )
            trainer.history.append(record)
            outcomes.append(record)
        self._update = update if all(isinstance(outcome, Epoch) for outcome in outcomes) else None
        return outcomes

    def predict(self, examples: np.ndarray) -> list[list[str]]:
        """Each one's greedy outputs for some validation examples."""
        models = self._update.stack if self._update else ModelStack([trainer.model for trainer in self.trainers])
        return self._predict(models, examples)

    def _train(self, update: StackedUpdater, rates: list[list[float]]) -> list[float]:
        keys = [list(map(trainer.dropout_key, trainer.next_steps)) for trainer in self.trainers]
        examples = zip(*(trainer.next_examples() for trainer in self.trainers), strict=True)
        batches = self._stacking.batches(update.stack.template.train(), examples, few_shapes=bool(update.graphs))
        steps = zip(batches, zip(*rates, strict=True), torch.tensor(keys).T.to(self._first.device), strict=True)
        losses = [update(*step) for step in steps]
        return torch.stack(losses).double().mean(0).tolist()

    @torch.no_grad()
    def _predict(self, models: ModelStack, examples: np.ndarray) -> list[list[str]]:
        models.template.eval()
        outputs = models.map(partial(self._stacking.decode, examples=examples)).cpu()
        return [self._stacking.texts(own) for own in outputs]


def _rates(trainer: Trainer) -> list[float]:
    training = trainer.config.training
    return [schedules.learning_rate(training, step, trainer.steps_per_epoch) for step in trainer.next_steps]


def _validation_losses(stack: ModelStack, stacking: Stacking, examples: np.ndarray) -> tuple[list[float], list[float]]:
    """And the shares of cells that the clamp cut."""

    def validate(model: Model) -> tuple[Tensor, Tensor]:
        with model.core.clamp.counting() as tally:
            loss = stacking.validation_loss(model, examples)
        return loss, tally.clamped.double() / tally.cells

    losses, shares = stack.map(validate)
    return losses.tolist(), shares.tolist()
