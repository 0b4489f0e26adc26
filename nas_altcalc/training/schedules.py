"""What changes as training goes on: the learning rate, scheduled sampling and the order of the examples."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from nas_altcalc.routing.config import SamplingRamp, SelfCritical, Training

WARM_UP_SHARE = 0.1
STEP_DECAY, STEP_EPOCHS = 0.8, 3
CONSTANT_SHARE = Fraction(4, 5)  # of the `cooldown` schedule
MAX_WARM_UP_STEPS = 100  # it warms up for these or half an epoch, since its start must not depend on where it ends


def learning_rate(training: Training, step: int, steps_per_epoch: int) -> float:
    """Returns the rate of update number `step`, counted from 0."""
    if training.schedule == "step":
        return training.learning_rate * STEP_DECAY ** (step // steps_per_epoch // STEP_EPOCHS)
    total = training.epochs * steps_per_epoch
    if training.schedule == "cooldown":
        warm_up = min(math.ceil(steps_per_epoch / 2), MAX_WARM_UP_STEPS)
        cool_down = total - int(CONSTANT_SHARE * total)
        return training.learning_rate * min((step + 1) / warm_up, 1, (total - step) / cool_down)
    warm_up = max(round(WARM_UP_SHARE * total), 1)
    if step < warm_up:
        return training.learning_rate * ((step + 1) / warm_up)
    left = (total - step) / (total - warm_up)
    return training.learning_rate * (math.sin(left * math.pi / 2) ** 2 if training.schedule == "cosine" else left)


def shared_epochs(training: Training) -> int:
    """Returns how many of a training's first epochs are the same in every longer training."""
    return {"step": training.epochs, "cooldown": int(CONSTANT_SHARE * training.epochs)}.get(training.schedule, 0)


def stopping_epoch(training: Training, scores: Sequence[float]) -> int:
    """Returns the first stage's last epoch, as far as the validation scores so far tell. Higher scores are better."""
    if not training.patience:
        return training.epochs
    best = 0
    for index, score in enumerate(scores[: training.epochs]):
        best = index if score > scores[best] else best
        if index - best == training.patience:
            return index + 1
    return training.epochs


def self_critical_rate(settings: SelfCritical, scores: Sequence[float]) -> float:
    """Returns the rate after these scores. It halves when more than `patience` in a row bring no new best."""
    rate, best, stalled = settings.learning_rate, -np.inf, 0
    for score in scores:
        stalled = 0 if score > best else stalled + 1
        best = max(best, score)
        if settings.patience is not None and stalled > settings.patience:
            rate, stalled = rate / 2, 0
    return rate


def sampling_probability(training: Training, epoch: int) -> float:
    """Returns the probability of scheduled sampling in `epoch`, counted from 0."""
    setting = training.scheduled_sampling
    if isinstance(setting, SamplingRamp):
        return min(setting.increase * (epoch // setting.every), setting.limit)
    return setting


def steps_per_pass(examples: int, training: Training) -> int:
    return math.ceil(examples / training.batch_size)


def steps_per_epoch(examples: int, training: Training) -> int:
    return training.steps_per_epoch or steps_per_pass(examples, training)


def batch_indices(examples: int, training: Training, steps: range) -> Iterator[np.ndarray]:
    """Yields the examples of each step. Short epochs continue one shuffle, so that every example gets its turn."""
    order = None
    for step in steps:
        shuffle, batch = divmod(step, steps_per_pass(examples, training))
        if order is None or batch == 0:
            order = np.random.RandomState([training.seed, shuffle]).permutation(examples)
        yield order[batch * training.batch_size :][: training.batch_size]
