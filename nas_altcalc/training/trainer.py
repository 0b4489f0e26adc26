"""The one training loop, for a trial and for a final run."""

import math
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from nas_altcalc.messages import InputError
from nas_altcalc.nn.tuned.products import release_buffers
from nas_altcalc.routing import Config
from nas_altcalc.training import schedules
from nas_altcalc.training.graphs import Graphs, replayed
from nas_altcalc.training.records import Epoch
from nas_altcalc.training.runtime import fast_arithmetic, seed_of, seeded
from nas_altcalc.training.task import Batch, Task, fixed_subset
from nas_altcalc.training.update import Updater

MIN_STEPS_TO_COMPILE = 300  # these save more than a first, uncached compilation costs
_STEPS_BETWEEN_CHECKS = 50  # reading the loss makes a GPU wait


class Diverged(InputError):
    """The loss is no longer a number."""


class UpdateResult(NamedTuple):
    loss: torch.Tensor
    rate: float
    reward: float | None = None


class Stopwatch:
    """Times an epoch from the moment that it is made."""

    def __init__(self) -> None:
        self._clock, self._cpu_clock, self._started = time.perf_counter(), time.process_time(), time.time()

    def times(self, members: int = 1) -> dict[str, float]:
        """Returns the fields of an `Epoch` that hold times. Its `members` get equal shares."""
        return {
            "seconds": (time.perf_counter() - self._clock) / members,
            "cpu_seconds": (time.process_time() - self._cpu_clock) / members,
            "started": self._started,
            "ended": time.time(),
        }


class Trainer:
    """One training, an epoch at a time.

    The first stage minimises cross-entropy. An optional second is self-critical: it has a new optimiser, and runs in
    float32 without label smoothing, scheduled sampling or graphs. It starts from the last epoch's weights, unless a
    `ModelFolder` puts the best ones back.
    """

    _process_seeds: tuple[int, ...] = ()  # added to `training.seed`, where several processes share the training

    def __init__(self, config: Config, task: Task, device: torch.device, *, stops_early: bool = False) -> None:
        """Without `stops_early`, `training.patience` is ignored: trials are compared at their last epoch."""
        task.check([config])
        self._stops_early = stops_early
        self.config, self.task, self.device = config, task, device
        training = config.training
        self.model = task.new_model(config).to(device)
        self.steps_per_epoch = schedules.steps_per_epoch(task.sizes["train"], training)
        self.model.core.compiles = training.epochs * self.steps_per_epoch >= MIN_STEPS_TO_COMPILE
        self.validation = fixed_subset(task, "val", training.validation_images)
        self.update = self._new_updater()
        self.history: list[Epoch] = []
        self.outputs: list[str] = []  # for the validation examples, after the last epoch that it has trained itself

    @property
    def first_stage(self) -> int:
        """The number of epochs in the first stage."""
        if not self._stops_early:
            return self.config.training.epochs
        scores = [self.task.metric.sign * epoch.score for epoch in self.history]
        return schedules.stopping_epoch(self.config.training, scores)

    @property
    def all_epochs(self) -> int:
        return self.config.training.all_epochs - self.config.training.epochs + self.first_stage

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.all_epochs

    @property
    def best(self) -> Epoch:
        return max(self.history, key=lambda epoch: self.task.metric.sign * epoch.score)

    @property
    def between_stages(self) -> bool:
        """Whether the next epoch is the first self-critical one."""
        return len(self.history) == self.first_stage and not self.finished

    @property
    def next_steps(self) -> range:
        """The numbers of the next epoch's updates."""
        return range(len(self.history) * self.steps_per_epoch, (len(self.history) + 1) * self.steps_per_epoch)

    def next_examples(self) -> list[np.ndarray]:
        return list(schedules.batch_indices(self.task.sizes["train"], self.config.training, self.next_steps))

    def learning_rate(self, step: int) -> float:
        return schedules.learning_rate(self.config.training, step, self.steps_per_epoch)

    def score(self, outputs: list[str]) -> float:
        return float(self.task.scores("val", self.validation, outputs).mean())

    def dropout_key(self, step: int) -> int:
        return seed_of(self.config.training.seed, *self._process_seeds) << 31 | step

    def divergence(self) -> Diverged:
        return Diverged(
            f"The loss became NaN or infinite in epoch {len(self.history) + 1}. "
            "Lower `training.learning_rate`, or set `routing.cell_clamp`."
        )

    def run_epoch(self, on_step: Callable[[], None] = lambda: None) -> Epoch:
        stopwatch, training, epoch = Stopwatch(), self.config.training, len(self.history)
        steps, indices = self.next_steps, self.next_examples()
        if self.between_stages:
            self.update = self._new_updater()  # Adam's moments were those of another loss
        loss_sum = torch.zeros((), dtype=torch.float64, device=self.device)
        rate_sum, rewards = 0.0, []

        with seeded(self.device, training.seed, epoch + 1, *self._process_seeds), fast_arithmetic(self.device):
            self.model.train()
            for step, examples, batch in zip(steps, indices, self.task.batches(self.model, indices), strict=True):
                loss, rate, reward = self._take_step(step, examples, batch)
                loss_sum += loss
                rate_sum += rate
                if reward is not None:
                    rewards.append(reward)
                if step % _STEPS_BETWEEN_CHECKS == 0:
                    self._finite(loss_sum.item())
                on_step()
            with self.model.core.clamp.counting() as counter:
                val_loss = self.task.validation_loss(self.model, self.validation)
            score, decoding_seconds = self._validate()
        release_buffers()
        return self.record_epoch(
            self.update.graphs,
            train_loss=self._finite(loss_sum.item() / len(steps)),
            val_loss=self._finite(val_loss),
            score=score,
            learning_rate=rate_sum / len(steps),
            clamped=float(counter.share),
            decoding_ms=1000 * decoding_seconds,
            reward=fmean(rewards) if rewards else None,
            **stopwatch.times(),
        )

    def record_epoch(self, graphs: Graphs | None, **measured: Any) -> Epoch:
        """Adds an epoch to the history, whether it was trained alone or in a stack."""
        learned, graphed = self.model.core.learned_rules() or None, replayed(graphs, self.device)
        self.history.append(Epoch(epoch=len(self.history) + 1, learned=learned, graphed=graphed, **measured))
        return self.history[-1]

    def _new_updater(self) -> Updater:
        return Updater(self.model)

    def _take_step(self, step: int, examples: np.ndarray, batch: Batch) -> UpdateResult:
        if len(self.history) >= self.first_stage:
            return self._self_critical_step(examples, batch)
        rate = self.learning_rate(step)
        sampling = schedules.sampling_probability(self.config.training, len(self.history))
        return UpdateResult(self.update(batch, rate, sampling, self.dropout_key(step)), rate)

    def _self_critical_step(self, examples: np.ndarray, batch: Batch) -> UpdateResult:
        training = self.config.training
        assert training.self_critical
        scores = [self.task.metric.sign * epoch.score for epoch in self.history[self.first_stage :]]
        rate = schedules.self_critical_rate(training.self_critical, scores)
        self.update.set_rate(rate)
        self.update.optimizer.zero_grad()
        loss, reward = self.task.self_critical_loss(self.model, batch, examples)
        return UpdateResult(self.update.descend(loss), rate, reward)

    def _validate(self) -> tuple[float, float]:
        """Returns the score of the greedy outputs, and the seconds that one of them took."""
        # On a single thread, CPU time is the clock without what other trials have taken from it.
        clock = time.thread_time if self.device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
        start = clock()
        self.outputs = self.task.predict(self.model, "val", self.validation)
        seconds = (clock() - start) / len(self.outputs)
        return self.score(self.outputs), seconds

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise self.divergence()
        return loss
