"""One training loop for trials and final runs, with its checkpoints and evaluation."""

from nas_altcalc.training.evaluation import evaluate
from nas_altcalc.training.final_run import Trained, train
from nas_altcalc.training.trainer import Diverged, Epoch, Trainer

__all__ = ["Diverged", "Epoch", "Trained", "Trainer", "evaluate", "train"]
