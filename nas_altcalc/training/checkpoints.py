"""Saving and restoring a trainer or a model's weights, each as one safetensors file."""

import json
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from nas_altcalc.files.writing import replacing
from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, candidate_key, fingerprint
from nas_altcalc.space import changed_settings
from nas_altcalc.training.records import FORMAT_VERSION, HEADER_KEY, Damaged, Epoch, Provenance, read_header
from nas_altcalc.training.runtime import choose_device, flushing_denormals
from nas_altcalc.training.schedules import shared_epochs, stopping_epoch
from nas_altcalc.training.task import Model, Task
from nas_altcalc.training.trainer import Trainer

_ADAM = "adam/"


def save_weights(model: Model, path: Path) -> None:
    _write(path, model.state_dict(), {"format_version": FORMAT_VERSION, "fingerprint": fingerprint(model.config)})


def load_weights(model: Model, path: Path) -> None:
    """Loads a file of weights, or the weights of a checkpoint."""
    _load_into(model, path, *_read(path))


def require_whole(path: Path) -> None:
    _read(path)


def save_checkpoint(trainer: Trainer, path: Path, *, with_optimizer: bool = True) -> None:
    """Saves all but the schedule and the random state, which follow from the seed and the number of epochs done.

    The optimiser's state is twice as large as the weights, and a training that is over does not need it.
    """
    moments = {
        f"{_ADAM}{name}/{kind}": tensor
        for name, parameter in trainer.model.named_parameters()
        for kind, tensor in trainer.update.optimizer.state[parameter].items()
        if with_optimizer
    }
    header = {
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint(trainer.config),
        "config": trainer.config.model_dump(mode="json"),
        "data": trainer.task.digest,
        "history": [epoch.without_timestamps() for epoch in trainer.history],
    }
    _write(path, trainer.model.state_dict() | moments, header)


def restore_checkpoint(trainer: Trainer, path: Path) -> None:
    tensors, header = _read(path)
    stored = _training_in(path)
    _refuse_changes(trainer, path, stored)
    _load_into(trainer.model, path, tensors, header)
    moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if key.startswith(_ADAM):
            _, name, kind = key.split("/")
            moments[name][kind] = tensor
    optimizer = trainer.update.optimizer
    names = {parameter: name for name, parameter in trainer.model.named_parameters()}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state = {index: moments[names[parameter]] for index, parameter in enumerate(parameters)}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    trainer.history = stored.history


def _training_in(path: Path) -> Provenance:
    stored = Provenance.of(path)
    if stored is None:
        raise Damaged(f"{path} holds weights alone, from which no training can go on.")
    return stored


def cooled_too_soon(trainer: Trainer, path: Path) -> int | None:
    """Returns a checkpoint's number of epochs if it has begun the cool-down of a shorter training than `trainer`'s."""
    stored = _training_in(path)
    old, history = stored.config.training, stored.history
    is_cooling = old.schedule == "cooldown" and len(history) > shared_epochs(old) and history[-1].reward is None
    if not (is_cooling and trainer.config.training.epochs > old.epochs):
        return None
    _refuse_changes(trainer, path, replace(stored, epochs=stored.epochs[: shared_epochs(old)]))
    return len(history)


def _refuse_changes(trainer: Trainer, path: Path, stored: Provenance) -> None:
    changes = _changes(stored.config, trainer.config, stored.history, trainer.task.metric.sign)
    if stored.data != trainer.task.digest:
        changes.append(f"the data in {trainer.task.source} is not the data that it was trained on")
    if changes:
        raise InputError(
            f"{path.parent} holds another training: {'; '.join(changes)}. Undo that, or choose another folder."
        )


def _changes(old: Config, new: Config, history: list[Epoch], sign: int) -> list[str]:
    """Describes each changed setting that would have altered the epochs in `history`."""
    sections = {"training"} if fingerprint(old) == fingerprint(new) else {"architecture", "routing", "training"}
    before, after = (config.model_dump(mode="json", include=sections) for config in (old, new))
    changes = changed_settings(before, after)
    harmless = {"training.backend", "training.cuda_graphs"}  # all ways of running compute one function
    if not new.training.weight_decay:  # AdamW is then Adam
        harmless.add("training.optimizer")
    self_critical_epochs = sum(epoch.reward is not None for epoch in history)
    if not self_critical_epochs:
        harmless.update(key for key in changes if key.startswith("training.self_critical"))
        if len(history) <= min(shared_epochs(old.training), shared_epochs(new.training)):
            harmless.add("training.epochs")
        elif "training.epochs" in changes and not shared_epochs(old.training):
            changes["training.epochs"] += ", and only the `cooldown` and `step` schedules can be given more epochs"
        if stopping_epoch(new.training, [sign * epoch.score for epoch in history]) >= len(history):
            harmless.add("training.patience")
    elif new.training.all_epochs - new.training.epochs >= self_critical_epochs:
        harmless.add("training.self_critical.epochs")
    return [phrase for key, phrase in changes.items() if key not in harmless]


def _load_into(model: Model, path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    # Routings have no parameters, so shapes alone cannot tell them apart.
    if header["fingerprint"] != fingerprint(model.config):
        raise InputError(
            f"{path} holds the weights of model {header['fingerprint']}, but the config describes "
            f"{fingerprint(model.config)}: its routing or architecture differs, or the code of its cell, merge or "
            "decoder has been edited. Restore what it was trained with."
        )
    try:
        model.load_state_dict({key: tensor for key, tensor in tensors.items() if not key.startswith(_ADAM)})
    except RuntimeError as error:
        raise InputError(f"{path} was trained with another vocabulary or other features.") from error


def _write(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    # Copies, since the format refuses tensors that share memory, as tied weights do. Loading fills each name in turn.
    contiguous = {key: tensor.to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
    header = header | {"checksum": _checksum(contiguous)}
    content = save(contiguous, {HEADER_KEY: json.dumps(header)})
    with replacing(path) as temporary:  # `save_file` ignores the umask, and a kill leaves its own temporary file
        temporary.write_bytes(content)


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    header, tensors = read_header(path), load_file(path)
    if "checksum" in header and header["checksum"] != _checksum(tensors):  # older files have none
        raise Damaged(f"{path} is damaged: its numbers do not match their checksum.")
    return tensors, header


def _checksum(tensors: dict[str, Tensor]) -> int:
    """Returns a CRC of all numbers, since an interrupted copy can leave a file of full length that ends in zeros."""
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def predict_from(
    weights: Path, config: Config, task: Task, split: str, examples: np.ndarray, device: str | None = None
) -> list[str]:
    """Returns a stored model's outputs. The weights must be the last of `config`, with its seed, on this data."""
    stored = Provenance.of(weights)
    if stored:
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
