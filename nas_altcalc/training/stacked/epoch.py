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
from nas_altcalc.training.runtime import fast_arithmetic, seed_of
from nas_altcalc.training.stacked.update import StackedUpdater
from nas_altcalc.training.task import Model, Stacking, stacking_of
from nas_altcalc.training.trainer import Diverged, Trainer


def run_stacked_epoch(trainers: Sequence[Trainer]) -> list[Epoch | Diverged]:
    """Trains the next epoch of each, which need not be the same one. They must have one `stack_key`.

    A trainer changes only once all has worked, and not if it diverges. So after an error any of them can try again.
    """
    started, cpu_started = time.perf_counter(), time.process_time()
    first, members = trainers[0], len(trainers)
    stacking = stacking_of(first.task)
    assert stacking
    rates = [
        [schedules.learning_rate(trainer.config.training, step, trainer.steps_per_epoch) for step in trainer.next_steps]
        for trainer in trainers
    ]
    with fast_arithmetic(first.device):
        update, train_losses = _train(trainers, stacking, rates)
        with torch.no_grad():
            update.stack.template.eval()
            val_losses, clamped = _validation_losses(update.stack, stacking, first.validation)
            decoding_started = time.perf_counter()
            predictions = _predict(update.stack, stacking, first.validation)
    decoding_seconds = (time.perf_counter() - decoding_started) / len(first.validation) / members
    scores = [float(first.task.scores("val", first.validation, own).mean()) for own in predictions]
    seconds, cpu_seconds = (time.perf_counter() - started) / members, (time.process_time() - cpu_started) / members

    outcomes: list[Epoch | Diverged] = []
    for index, trainer in enumerate(trainers):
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
        )
        trainer.history.append(record)
        outcomes.append(record)
    return outcomes


def predict_together(trainers: Sequence[Trainer], examples: np.ndarray) -> list[list[str]]:
    """Each one's greedy outputs for some validation examples."""
    stacking = stacking_of(trainers[0].task)
    assert stacking
    return _predict(ModelStack([trainer.model for trainer in trainers]), stacking, examples)


@torch.no_grad()
def _predict(stack: ModelStack, stacking: Stacking, examples: np.ndarray) -> list[list[str]]:
    stack.template.eval()
    return [stacking.texts(own) for own in stack.map(partial(stacking.decode, examples=examples)).cpu()]


def _train(
    trainers: Sequence[Trainer], stacking: Stacking, rates: list[list[float]]
) -> tuple[StackedUpdater, list[float]]:
    generators = [
        torch.Generator(trainer.device).manual_seed(seed_of(trainer.config.training.seed, len(trainer.history) + 1))
        for trainer in trainers
    ]
    update = StackedUpdater([trainer.update for trainer in trainers], generators)
    examples = zip(*(trainer.next_examples() for trainer in trainers), strict=True)
    batches = stacking.batches(update.stack.template, examples, few_shapes=update.graphs is not None)
    losses = [update(batch, own) for batch, own in zip(batches, zip(*rates, strict=True), strict=True)]
    update.graphs = None  # validation may need their memory
    return update, torch.stack(losses).double().mean(0).tolist()


def _validation_losses(stack: ModelStack, stacking: Stacking, examples: np.ndarray) -> tuple[list[float], list[float]]:
    """And the shares of cells that the clamp cut."""

    def validate(model: Model) -> tuple[Tensor, Tensor]:
        with model.core.clamp.counting() as tally:
            loss = stacking.validation_loss(model, examples)
        return loss, tally.clamped.double() / tally.cells

    losses, shares = stack.map(validate)
    return losses.tolist(), shares.tolist()
