"""A stored model's outputs."""

from pathlib import Path

import numpy as np

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, candidate_key
from nas_altcalc.training.checkpoints import load_weights
from nas_altcalc.training.provenance import Provenance
from nas_altcalc.training.runtime import choose_device, flushing_denormals
from nas_altcalc.training.task import Task


def predict_from(
    weights: Path, config: Config, task: Task, split: str, examples: np.ndarray, device: str | None = None
) -> list[str]:
    """Refuses all weights but those after the last epoch of `config`, with its seed, on this data."""
    if stored := Provenance.of(weights):
        if stored.data != task.digest:
            raise InputError(f"{weights} was trained on other data than {task.source}.")
        if candidate_key(stored.config) != candidate_key(config):
            raise InputError(f"{weights} is of another training: its model, settings or seed differ.")
        if stored.epoch != config.training.all_epochs:
            raise InputError(f"{weights} is of epoch {stored.epoch}, and the last is {config.training.all_epochs}.")
    model = task.empty_model(config)
    load_weights(model, weights)
    with flushing_denormals():
        return task.predict(model.to(choose_device(device)), split, examples)
