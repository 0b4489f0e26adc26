"""Several trainings as one batched model, an epoch at a time. Between epochs each is an ordinary `Trainer`."""

from nas_altcalc.training.stacked.epoch import Stack
from nas_altcalc.training.stacked.grouping import stack_key, stack_size

__all__ = ["Stack", "stack_key", "stack_size"]
