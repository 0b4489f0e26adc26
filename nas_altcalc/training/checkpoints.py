"""Saving and restoring a trainer or a model's weights, each as one safetensors file."""

import json
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from nas_altcalc import migrations
from nas_altcalc.files import replacing
from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, fingerprint
from nas_altcalc.space import changed_settings
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.provenance import FORMAT_VERSION, HEADER_KEY, Damaged, read_record
from nas_altcalc.training.schedules import shared_epochs, stopping_epoch
from nas_altcalc.training.task import Model
from nas_altcalc.training.trainer import Trainer

_ADAM = "adam/"


def save_weights(model: Model, path: Path) -> None:
    _write(path, model.state_dict(), {"format_version": FORMAT_VERSION, "fingerprint": fingerprint(model.config)})


def load_weights(model: Model, path: Path) -> None:
    """Takes a file of weights or a checkpoint."""
    _load_into(model, path, *_read(path))


def require_whole(path: Path) -> None:
    _read(path)


def save_checkpoint(trainer: Trainer, path: Path, *, with_optimizer: bool = True) -> None:
    """The schedule and the random state follow from the seed and the number of epochs done.

    The optimiser's state is twice as large as the weights, and a training that is over does not need it.
    """
    moments = {
        f"{_ADAM}{name}/{kind}": tensor
        for name, parameter in trainer.model.named_parameters()
        for kind, tensor in trainer.update.optimizer.state[parameter].items()
        if with_optimizer
    }
    record = {
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint(trainer.config),
        "config": trainer.config.model_dump(mode="json"),
        "data": trainer.task.digest,
        "history": [epoch.without_timestamps() for epoch in trainer.history],
    }
    _write(path, trainer.model.state_dict() | moments, record)


def restore_checkpoint(trainer: Trainer, path: Path) -> None:
    tensors, record = _read(path)
    if "history" not in record:
        raise Damaged(f"{path} holds weights alone, from which no training can go on.")
    history = _history(record)
    _refuse_changes(trainer, path, record, history)
    _load_into(trainer.model, path, tensors, record)
    moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if key.startswith(_ADAM):
            _, name, kind = key.split("/")
            moments[name][kind] = tensor
    optimizer = trainer.update.optimizer
    names = {parameter: name for name, parameter in trainer.model.named_parameters()}
    state = dict(
        enumerate(moments[names[parameter]] for group in optimizer.param_groups for parameter in group["params"])
    )
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    trainer.history = history


def cooled_too_soon(trainer: Trainer, path: Path) -> int | None:
    """The number of epochs in a checkpoint that has begun the cool-down of a shorter training than `trainer`'s."""
    record = read_record(path)
    old, history = Config.model_validate(record["config"]).training, _history(record)
    is_cooling = old.schedule == "cooldown" and len(history) > shared_epochs(old) and history[-1].reward is None
    if not (is_cooling and trainer.config.training.epochs > old.epochs):
        return None
    _refuse_changes(trainer, path, record, history[: shared_epochs(old)])
    return len(history)


def _history(record: dict[str, Any]) -> list[Epoch]:
    return [Epoch(**migrations.epoch(epoch)) for epoch in record["history"]]


def _refuse_changes(trainer: Trainer, path: Path, record: dict[str, Any], history: list[Epoch]) -> None:
    changes = _changes(Config.model_validate(record["config"]), trainer.config, history, trainer.task.metric.sign)
    if record["data"] != trainer.task.digest:
        changes.append(f"the data in {trainer.task.source} is not the data that it was trained on")
    if changes:
        raise InputError(
            f"{path.parent} holds another training: {'; '.join(changes)}. Undo that, or choose another folder."
        )


def _changes(old: Config, new: Config, history: list[Epoch], sign: int) -> list[str]:
    """Those that would have changed the epochs that are done."""
    sections = {"training"} if fingerprint(old) == fingerprint(new) else {"architecture", "routing", "training"}
    before, after = (config.model_dump(mode="json", include=sections) for config in (old, new))
    changes = changed_settings(before, after)
    for key in ("training.backend", "training.cuda_graphs"):  # all ways of running compute one function
        changes.pop(key, None)
    if not new.training.weight_decay:  # AdamW is then Adam
        changes.pop("training.optimizer", None)
    epochs_done = len(history)
    if all(epoch.reward is None for epoch in history):
        changes = {key: phrase for key, phrase in changes.items() if not key.startswith("training.self_critical")}
        if epochs_done <= min(shared_epochs(old.training), shared_epochs(new.training)):
            changes.pop("training.epochs", None)
        elif "training.epochs" in changes and not shared_epochs(old.training):
            changes["training.epochs"] += ", and only the `cooldown` and `step` schedules can be given more epochs"
        if stopping_epoch(new.training, [sign * epoch.score for epoch in history]) >= epochs_done:
            changes.pop("training.patience", None)
    elif new.training.all_epochs - new.training.epochs >= sum(epoch.reward is not None for epoch in history):
        changes.pop("training.self_critical.epochs", None)
    return list(changes.values())


def _load_into(model: Model, path: Path, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    # Routings have no parameters of their own, so shapes alone cannot tell them apart.
    if record["fingerprint"] != fingerprint(model.config):
        raise InputError(
            f"{path} holds the weights of model {record['fingerprint']}, but the config describes "
            f"{fingerprint(model.config)}: its routing or architecture differs, or the code of its cell, merge or "
            "decoder has been edited. Restore what it was trained with."
        )
    try:
        model.load_state_dict({key: tensor for key, tensor in tensors.items() if not key.startswith(_ADAM)})
    except RuntimeError as error:
        raise InputError(f"{path} was trained with another vocabulary or other features.") from error


def _write(path: Path, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    # Copies, since the format refuses tensors that share memory, as tied weights do. Loading fills each name in turn.
    contiguous = {key: tensor.to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
    record = record | {"checksum": _checksum(contiguous)}
    content = save(contiguous, {HEADER_KEY: json.dumps(record)})
    with replacing(path) as temporary:  # `save_file` ignores the umask, and a kill leaves its own temporary file
        temporary.write_bytes(content)


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    record, tensors = read_record(path), load_file(path)
    if "checksum" in record and record["checksum"] != _checksum(tensors):
        raise Damaged(f"{path} is damaged: its numbers do not match their checksum.")
    return tensors, record


def _checksum(tensors: dict[str, Tensor]) -> int:
    """An interrupted copy can leave a file of the right length that ends in zeros."""
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
