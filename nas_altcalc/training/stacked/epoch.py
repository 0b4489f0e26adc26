"""The stacked counterpart of `Trainer.run_epoch`, for one stack or for several side by side."""

import math
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.messages import Halt
from nas_altcalc.training import schedules
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.training.graphs import replayed
from nas_altcalc.training.runtime import fast_arithmetic, gpu_room
from nas_altcalc.training.stacked.update import StackedUpdater
from nas_altcalc.training.task import Model, stacking_of
from nas_altcalc.training.trainer import Diverged, Trainer

Outcomes = list[Epoch | Diverged]  # by member

_ROOM_TO_VALIDATE = 1 / 3  # of what is left of the GPU


class _Measured(NamedTuple):
    """Of one member's epoch."""

    train_loss: float
    val_loss: float
    score: float
    learning_rate: float
    clamped: float
    decoding_ms: float
    outputs: list[str]


class Stack:
    """Trains up to `slots` trainers that have the `stack_key` of `like`.

    On a GPU it is dear to make, because its graphs must be captured. So it belongs to no training: its members are
    copied in for each epoch, and it can be kept for whichever come next.
    """

    def __init__(self, like: Trainer, slots: int) -> None:
        stacking = stacking_of(like.task)
        assert stacking
        self.slots, self._stacking = slots, stacking
        self._task, self._device, self._validation = like.task, like.device, like.validation
        self._update = StackedUpdater(like.update, slots)

    def run_epoch(self, trainers: Sequence[Trainer]) -> Outcomes:
        (outcomes,) = run_epochs({self: trainers})
        if isinstance(outcomes, Exception):
            raise outcomes
        return outcomes

    def _epoch(self, trainers: Sequence[Trainer]) -> Generator[None, None, list[_Measured]]:
        """Yields after each update. It changes no trainer."""
        members = [*trainers, *[trainers[0]] * (self.slots - len(trainers))]  # an empty slot repeats the first
        self._update.load([member.update for member in members])
        rates = np.array([_rates(member) for member in members]).T  # [updates, slots]
        train_losses = yield from self._train(members, rates)

        models = self._update.models
        models.template.eval()
        # Larger batches launch fewer kernels.
        room = _ROOM_TO_VALIDATE * gpu_room(self._device) / self.slots if self._device.type == "cuda" else 0
        with torch.no_grad():
            val_losses, clamped = (part.tolist() for part in models.map(self._validation_loss, room))
            started = time.perf_counter()
            choices = models.map(partial(self._stacking.decode, examples=self._validation, room=room)).cpu()
        decoding_ms = 1000 * (time.perf_counter() - started) / len(self._validation) / len(trainers)
        measured = []
        for slot in range(len(trainers)):
            outputs = self._stacking.texts(choices[slot])
            score = float(self._task.scores("val", self._validation, outputs).mean())
            rate = float(rates[:, slot].mean())
            measured.append(
                _Measured(train_losses[slot], val_losses[slot], score, rate, clamped[slot], decoding_ms, outputs)
            )
        return measured

    def _train(self, members: Sequence[Trainer], rates: np.ndarray) -> Generator[None, None, list[float]]:
        """All updates are queued on the stream of this stack's graphs, where they overlap with other stacks'."""
        update, graphs = self._update, self._update.graphs
        keys = torch.tensor([list(map(member.dropout_key, member.next_steps)) for member in members])
        keys, factors = keys.T.contiguous().to(self._device), update.schedule(rates)
        examples = list(zip(*(member.next_examples() for member in members), strict=True))
        batches = self._stacking.batches(update.models.template.train(), examples, few_shapes=bool(graphs))
        losses = []
        if graphs:
            graphs.stream.wait_stream(torch.cuda.current_stream(self._device))
        try:
            for step in range(len(rates)):
                with torch.cuda.stream(graphs.stream) if graphs else nullcontext():
                    losses.append(update(next(batches), keys[step], factors[step]))
                yield
        finally:
            if graphs:
                torch.cuda.current_stream(self._device).wait_stream(graphs.stream)
        return torch.stack(losses).double().mean(0).tolist()

    def _validation_loss(self, model: Model, room: float) -> tuple[Tensor, Tensor]:
        """And the share of cells that the clamp cut."""
        with model.core.clamp.counting() as tally:
            loss = self._stacking.validation_loss(model, self._validation, room)
        return loss, torch.as_tensor(tally.clamped).double() / max(tally.cells, 1)

    def _finish(self, slot: int, trainer: Trainer, measured: _Measured, times: dict[str, float]) -> Epoch | Diverged:
        if not math.isfinite(measured.train_loss + measured.val_loss):
            return trainer.divergence()
        self._update.write_back(slot, trainer.update)
        fields = measured._asdict()
        trainer.outputs = fields.pop("outputs")
        record = Epoch(
            epoch=len(trainer.history) + 1,
            learned=trainer.model.core.learned_rules() or None,
            graphed=replayed(self._update.graphs, self._device),
            **(fields | times),
        )
        trainer.history.append(record)
        return record


def run_epochs(members: Mapping[Stack, Sequence[Trainer]]) -> list[Outcomes | Exception]:
    """Trains the next epoch of each trainer, which need not be the same one. The stacks take their updates in turn.

    A trainer does not change if it diverges, or if its stack raises an error, which then stands for that stack's
    outcomes. All members record an equal share of the time.
    """
    started, cpu_started, timestamp = time.perf_counter(), time.process_time(), time.time()
    running = {stack: stack._epoch(trainers) for stack, trainers in members.items()}
    ended: dict[Stack, list[_Measured] | Exception] = {}
    with fast_arithmetic(next(iter(members))._device):
        while len(ended) < len(running):
            for stack in [stack for stack in running if stack not in ended]:
                try:
                    next(running[stack])
                except StopIteration as end:
                    ended[stack] = end.value
                except Halt:
                    raise
                except Exception as error:
                    ended[stack] = error
    count = sum(map(len, members.values()))
    times = {
        "seconds": (time.perf_counter() - started) / count,
        "cpu_seconds": (time.process_time() - cpu_started) / count,
        "started": timestamp,
        "ended": time.time(),
    }
    outcomes: list[Outcomes | Exception] = []
    for stack, trainers in members.items():
        measured = ended[stack]
        if isinstance(measured, Exception):
            outcomes.append(measured)
        else:
            outcomes.append([stack._finish(slot, trainers[slot], one, times) for slot, one in enumerate(measured)])
    return outcomes


def _rates(trainer: Trainer) -> list[float]:
    training = trainer.config.training
    return [schedules.learning_rate(training, step, trainer.steps_per_epoch) for step in trainer.next_steps]
