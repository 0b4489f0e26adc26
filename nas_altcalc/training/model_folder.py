"""The folder that `train` writes: all that is needed to use the model or to train it further."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel, PositiveInt, ValidationError

from nas_altcalc.data import Vocabulary
from nas_altcalc.data.photos.recipe import Recipe
from nas_altcalc.errors import InputError, require_format
from nas_altcalc.files import read_json, write_json, write_text
from nas_altcalc.models import Captioner
from nas_altcalc.space import config_yaml, load_config
from nas_altcalc.training.checkpoints import load_weights, restore_checkpoint, save_checkpoint, save_weights
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.trainer import Trainer

FORMAT_VERSION = 1


class TrainedOn(BaseModel):
    """What a model keeps of its data, so that it can be used without the data file."""

    data_digest: str
    feature_size: PositiveInt
    regions_per_image: PositiveInt | None = None
    encoder: Recipe | None = None
    vocabulary: list[str]


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def _record(self) -> Path:
        return self.path / "model.json"

    @property
    def _config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def _weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def _checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def _log(self) -> Path:
        return self.path / "epochs.csv"

    @property
    def files(self) -> list[Path]:
        return [self._record, self._config, self._weights, self._checkpoint, self._log]

    def refuse_foreign(self) -> None:
        """Training must not replace files that it did not write."""
        if not self._record.exists() and any(self.path.glob("[!.]*")):
            raise InputError(f"{self.path} is not empty and holds no model. Choose another folder.")

    def begin(self, trainer: Trainer) -> None:
        """Start the folder, or bring `trainer` to where it left off."""
        if self._checkpoint.exists():
            restore_checkpoint(trainer, self._checkpoint)
            self._write_log(trainer.history)
        elif self._record.exists() and self._log.exists():
            raise InputError(f"{self.path} holds a model but no checkpoint to go on from. Choose another folder.")
        dataset = trainer.dataset
        trained_on = TrainedOn(
            data_digest=dataset.digest,
            feature_size=dataset.feature_size,
            regions_per_image=dataset.regions_per_image,
            encoder=dataset.encoder,
            vocabulary=dataset.vocabulary.words,
        )
        write_json(self._record, {"format_version": FORMAT_VERSION} | trained_on.model_dump(exclude_none=True))
        write_text(self._config, config_yaml(trainer.config))

    def end_epoch(self, trainer: Trainer) -> None:
        # The weights go first: after a crash between the two, the epoch simply runs again.
        if best_epoch(trainer.history) is trainer.history[-1]:
            save_weights(trainer.model, self._weights)
        save_checkpoint(trainer, self._checkpoint)
        self._write_log(trainer.history)

    def trained_on(self) -> TrainedOn:
        if not self._record.is_file():
            raise InputError(f"{self.path} is not a model folder. Give the folder that `train --out` wrote.")
        record = read_json(self._record)
        require_format(record.get("format_version") if isinstance(record, dict) else None, FORMAT_VERSION, self._record)
        try:
            return TrainedOn.model_validate(record)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{self._record} is damaged: {first['loc'][0]}: {first['msg']}. Copy it again.") from None

    def load(self, device: torch.device) -> tuple[Captioner, Vocabulary]:
        """The model at its best epoch, ready to decode."""
        trained_on = self.trained_on()
        if not self._weights.exists():
            raise InputError(f"{self.path} has no weights yet: no epoch has ended. Run `train` again to go on.")
        vocabulary = Vocabulary(trained_on.vocabulary)
        model = Captioner(load_config(self._config), len(vocabulary), trained_on.feature_size)
        load_weights(model, self._weights)
        return model.to(device).eval(), vocabulary

    def _write_log(self, history: list[Epoch]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(history[0].row()), lineterminator="\n")
        writer.writeheader()
        writer.writerows(epoch.row() for epoch in history)
        write_text(self._log, text.getvalue())


def best_epoch(history: list[Epoch]) -> Epoch:
    return max(history, key=lambda epoch: epoch.cider)
