"""Several trainings as one batched model, an epoch at a time. Between epochs each is an ordinary `Trainer`."""

from nas_altcalc.training.stacked.epoch import Stack, run_epochs
from nas_altcalc.training.stacked.grouping import stack_key

__all__ = ["Stack", "run_epochs", "stack_key"]
