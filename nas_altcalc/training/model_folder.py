"""The folder that `train` writes: all that is needed to use the model or to train it further."""

import csv
import filecmp
import io
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import BaseModel, ValidationError

from nas_altcalc.files.writing import read_json, replacing, write_json, write_text
from nas_altcalc.messages import InputError, require_format
from nas_altcalc.routing import Config
from nas_altcalc.space import config_yaml, load_config
from nas_altcalc.training.checkpoints import (
    cooled_too_soon,
    load_weights,
    require_whole,
    restore_checkpoint,
    save_checkpoint,
    save_weights,
)
from nas_altcalc.training.records import Damaged, former_defaults, read_header
from nas_altcalc.training.schedules import shared_epochs
from nas_altcalc.training.task import Model
from nas_altcalc.training.trainer import Trainer

FORMAT_VERSION = 2
_FORMAT_1_FIELDS = {"task": "captioning", "metric": "CIDEr"}  # that model.json left out, as all models were captioners
_RECORD, _CONFIG, _LOG = "model.json", "config.yaml", "epochs.csv"
_WEIGHTS, _CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
_FOR_USE = _RECORD, _CONFIG, _WEIGHTS, _LOG  # the log comes last, so a copy that has it is whole
_FOR_TRAINING = _RECORD, _CONFIG, _WEIGHTS, _CHECKPOINT, _LOG
_FIRST_STAGE = "before-self-critical"
_UNCOOLED = "before-cooldown"  # what a longer training goes on from
_NO_RESUMING = "Training goes on from it. Put it back, or train again into another folder."
_WRITTEN_AGAIN = "Put the file back, or run the same `train` again, which rewrites it."

Record = TypeVar("Record", bound=BaseModel)


class _Task(BaseModel):
    task: str
    metric: str


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path / name for name in _FOR_TRAINING]
        self._record, self._config, self._weights, self._checkpoint, self._log = self.files

    def refuse_foreign(self) -> None:
        """Raises `InputError` if training would replace files that it did not write."""
        if not self._record.exists() and any(self.path.glob("[!.]*")):
            raise InputError(f"{self.path} is not empty and holds no model. Choose another folder.")

    def begin(self, trainer: Trainer) -> None:
        """Starts the folder, or brings `trainer` to where it left off."""
        if self._checkpoint.exists():
            with _advising(_NO_RESUMING):
                self._undo_cooldown(trainer)
        if self._checkpoint.exists():  # undoing a cool-down may have removed it
            self._resume(trainer)
        elif self._record.exists() and self._log.exists():
            raise InputError(f"{self.path} holds a model but no checkpoint to go on from. Choose another folder.")
        record = trainer.task.model_record(trainer.model)
        write_json(self._record, {"format_version": FORMAT_VERSION} | record)
        write_text(self._config, config_yaml(trainer.config, in_full=True))

    def begin_epoch(self, trainer: Trainer) -> None:
        """Keeps a copy of what a later, longer training or the next stage starts from."""
        training = trainer.config.training
        if trainer.between_stages:
            self._end_first_stage(trainer)
        elif training.schedule == "cooldown" and 0 < len(trainer.history) == shared_epochs(training):
            _copy(_FOR_TRAINING, self.path, self.path / _UNCOOLED)

    def end_epoch(self, trainer: Trainer) -> None:
        # The weights go first: after a crash between the two, the epoch simply runs again.
        if trainer.best is trainer.history[-1]:
            save_weights(trainer.model, self._weights)
        save_checkpoint(trainer, self._checkpoint)
        self._write_log(trainer)

    def _resume(self, trainer: Trainer) -> None:
        """Restores the checkpoint. Lost weights are written again from it, if its epoch was the best."""
        with _advising(_NO_RESUMING):
            restore_checkpoint(trainer, self._checkpoint)
        try:
            with _advising(self._without_weights):
                require_whole(self._weights)
        except Damaged:
            if trainer.best is not trainer.history[-1]:
                raise
            save_weights(trainer.model, self._weights)
        self._write_log(trainer)

    def _undo_cooldown(self, trainer: Trainer) -> None:
        """Goes back to before the cool-down of a shorter training, whose model stays in a folder of its own."""
        epochs = cooled_too_soon(trainer, self._checkpoint)
        if not epochs:
            return
        cooled, uncooled = self.path / f"after-{epochs}-epochs", self.path / _UNCOOLED
        restored = [_WEIGHTS, _CHECKPOINT] if epochs > 1 else []  # the checkpoint changes last
        for file in [self._checkpoint, *(uncooled / name for name in restored)]:
            require_whole(file)  # before it replaces a whole one
        if not (cooled / _LOG).exists():
            _copy(_FOR_USE, self.path, cooled)
        if restored:
            _copy(restored, uncooled, self.path)
        else:  # its only epoch was the cool-down
            self._log.unlink(missing_ok=True)
            self._checkpoint.unlink()

    def _end_first_stage(self, trainer: Trainer) -> None:
        """Goes back to the best epoch for self-critical training, and keeps that model in a folder of its own."""
        first = self.path / _FIRST_STAGE
        # After a crash, the weights here may already be the next stage's.
        if not ((first / _LOG).exists() and filecmp.cmp(first / _LOG, self._log, shallow=False)):
            _copy(_FOR_USE, self.path, first)
        with _advising(_NO_RESUMING):
            load_weights(trainer.model, first / _WEIGHTS)

    @property
    def exists(self) -> bool:
        return self._record.is_file()

    @property
    def task(self) -> str:
        return self.record(_Task).task

    @property
    def metric_name(self) -> str:
        return self.record(_Task).metric

    def resumed(self, config: Config) -> Config:
        """Returns `config` with the former defaults that this training began with. Graphs change no result."""
        if not self._checkpoint.exists():
            return config
        with _advising(_NO_RESUMING):
            began_with = read_header(self._checkpoint).get("config", {}).get("training", {})
        kept = former_defaults(began_with, config.training.model_dump(exclude={"cuda_graphs"}))
        return load_config(config, kept) if kept else config

    def config(self) -> Config:
        return load_config(self._config)

    def record(self, schema: type[Record]) -> Record:
        """Returns what the task wrote about its data, in the present format."""
        if not self.exists:
            raise InputError(f"{self.path} is not a model folder. Give the folder that `train --out` wrote.")
        with _advising(_WRITTEN_AGAIN, InputError):
            record = read_json(self._record)
        require_format(record.get("format_version") if isinstance(record, dict) else None, FORMAT_VERSION, self._record)
        try:
            return schema.model_validate(_FORMAT_1_FIELDS | record)
        except ValidationError as error:
            key, cause = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
            raise InputError(f"{self._record} is damaged: {key}: {cause}. {_WRITTEN_AGAIN}") from None

    def best_model(self, build: Callable[[Config], Model], device: torch.device) -> Model:
        """Returns the model at its best epoch, ready to decode."""
        if not any(file.exists() for file in (self._weights, self._checkpoint, self._log)):
            raise InputError(f"{self.path} has no weights yet: no epoch has ended. Run `train` again to go on.")
        model = build(self.config())
        with _advising(self._without_weights):
            load_weights(model, self._weights)
        return model.to(device).eval()

    @property
    def _without_weights(self) -> str:
        last_epoch = f"copy {self._checkpoint.name} to that name for the last epoch's weights, "
        return f"Put it back, {last_epoch if self._checkpoint.exists() else ''}or train again into another folder."

    def _write_log(self, trainer: Trainer) -> None:
        rows = [epoch.row(trainer.task.metric.key) for epoch in trainer.history]
        text = io.StringIO()
        columns = dict.fromkeys(name for row in reversed(rows) for name in row)  # only a GPU's epochs have `graphed`
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self._log, text.getvalue())


def _copy(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        with replacing(target / name) as copy:
            shutil.copyfile(source / name, copy)


@contextmanager
def _advising(advice: str, kind: type[InputError] = Damaged) -> Iterator[None]:
    """Appends `advice` to the message of an error of this kind."""
    try:
        yield
    except kind as error:
        raise kind(f"{error} {advice}") from error
