"""The Ray Tune trainable. A worker is reused from job to job, and so is the data that it has opened."""

from functools import lru_cache
from typing import Any

import torch
from ray import tune

from nas_altcalc.data import open_dataset
from nas_altcalc.errors import InputError
from nas_altcalc.training.checkpoints import restore_checkpoint, save_checkpoint, save_weights
from nas_altcalc.training.runtime import choose_device
from nas_altcalc.training.trainer import Trainer
from nas_altcalc.tuning.embedded_ray import restore_home
from nas_altcalc.tuning.jobs import WEIGHTS, Job

_open_dataset = lru_cache(maxsize=1)(open_dataset)


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        restore_home()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        torch.set_num_threads(new_config["threads"])
        self.job: Job = new_config["job"]
        self.trainers: dict[int, Trainer] = {}
        return True

    def step(self) -> dict[str, Any]:
        # An error is a result: it would only happen again on a retry, and the worker is still good.
        try:
            return self._next_epoch()
        except Exception as error:
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self.trainers = {}
            return {"failure": reason, "done": True}

    def _next_epoch(self) -> dict[str, Any]:
        self.trainers = self.trainers or {seed: self._trainer(seed) for seed in self.job.seeds}
        done = min(len(trainer.history) for trainer in self.trainers.values())
        for seed, trainer in self.trainers.items():
            if len(trainer.history) == done and not trainer.finished:
                trainer.run_epoch()
                save_checkpoint(trainer, self.job.checkpoint(seed))
        histories = [trainer.history for trainer in self.trainers.values()]
        epochs = [list(seeds) for seeds in zip(*histories, strict=False)]
        if finished := len(epochs) == self.job.config.training.epochs:
            save_weights(self.trainers[self.job.seeds[0]].model, self.job.folder / WEIGHTS)
        return {"epochs": epochs, "done": finished}

    def _trainer(self, seed: int) -> Trainer:
        config = self.job.config
        config = config.model_copy(update={"training": config.training.model_copy(update={"seed": seed})})
        trainer = Trainer(config, _open_dataset(config.data), choose_device())
        if self.job.checkpoint(seed).exists():
            restore_checkpoint(trainer, self.job.checkpoint(seed))
        return trainer
