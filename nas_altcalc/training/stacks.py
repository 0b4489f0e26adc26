"""Stacks: several trainings as one batched model, an epoch at a time. Between epochs each is an ordinary `Trainer`.

This file says which trainings can share a stack and how many a GPU holds, and runs one stack or several side by side.
"""

import math
import time
from collections.abc import Generator, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.messages import Halt
from nas_altcalc.routing import Config, count_parameters, wiring_of
from nas_altcalc.routing.rules import is_learned
from nas_altcalc.space.recipes import MEMBER_SETTINGS
from nas_altcalc.training.records import Epoch
from nas_altcalc.training.runtime import fast_arithmetic, gpu_room
from nas_altcalc.training.schedules import sampling_probability
from nas_altcalc.training.task import Model, Task, fixed_subset, stacking_of
from nas_altcalc.training.trainer import Diverged, Stopwatch, Trainer
from nas_altcalc.training.update import StackedUpdater

# The sizes that a stack with graphs can have. With few of them it is used again, and with many it has few empty slots.
SLOTS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_SHARE_FOR_STACKS = 0.5  # of a worker's memory; the features may take the rest
_WEIGHT_COPIES = 12  # weights and moments, in the stack and in the member's trainer, with gradients and temporaries
_ACTIVATION_COPIES = 3  # a graph and the updates outside it have a pool each, and the backward pass needs room
_SAMPLE = 8  # examples
_ROOM_TO_VALIDATE = 1 / 3  # of what is left of the GPU

Outcomes = list[Epoch | Diverged]  # by member


def stack_key(config: Config, task: Task) -> Hashable | None:
    """Returns a key that trainings share if they differ only in tensors' values, or None if this one cannot stack."""
    training, stacking = config.training, stacking_of(task)
    samples = training.self_critical or sampling_probability(training, training.epochs - 1)
    if samples or not (stacking and stacking.accepts(config)):
        return None
    wiring = wiring_of(config)
    structure = wiring.structure
    learned = [sum(map(is_learned, wiring.rows(kind, layer))) for layer in structure.layers for kind in structure.kinds]
    # Parts with heads drop at fixed rates, which any dropout above 0 switches on.
    heads_drop = bool(training.dropout) if structure.parts.attention_heads else None
    return (
        config.architecture.model_dump_json(exclude={"output_scale"}),
        "linear" if structure.layout.linear else structure.merge,
        structure.gates == "none",
        tuple(learned),
        training.model_dump_json(exclude=MEMBER_SETTINGS),
        heads_drop,
    )


def slots_for(members: int, capacity: int) -> int:
    """Returns the size of the stack for so many members. `capacity` is the maximum stack size."""
    return min(next((slots for slots in SLOTS if slots >= members), members), capacity)


def trainings_that_fit(config: Config, task: Task, gpu_memory: float) -> int:
    """Estimates the maximum stack size, from the weights and a forward pass on the CPU. It may be 0 where a few fit."""
    room, weights = _SHARE_FOR_STACKS * gpu_memory, _WEIGHT_COPIES * 4 * count_parameters(config, task.dimensions)
    if SLOTS[0] * weights > room:  # too large to be built for the purpose
        return 0
    batch_size = min(config.training.batch_size, task.sizes["train"])
    try:
        activations = _saved_bytes(config, task) * batch_size
    except Exception:  # its training will fail too, and say why
        return 0
    return int(room // (weights + _ACTIVATION_COPIES * activations))


def _saved_bytes(config: Config, task: Task) -> float:
    """Returns the bytes that a forward pass keeps for the backward pass, for each example."""
    examples, saved = fixed_subset(task, "train", _SAMPLE), {}

    def keep(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    plain = config.model_copy(update={"training": config.training.model_copy(update={"backend": "plain"})})
    with torch.random.fork_rng(devices=[]), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model = task.empty_model(plain).train()
        batch = next(task.batches(model, [examples]))
        (batch.padded() or batch).loss(model, 0.0)
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(storage.nbytes() for address, storage in saved.items() if address not in weights) / len(examples)


class _Measured(NamedTuple):
    """One member's results in an epoch."""

    fields: dict[str, float]  # of its `Epoch`
    outputs: list[str]


class Stack:
    """Trains up to `slots` trainers that have the `stack_key` of `template`.

    On a GPU it is costly to make, because its graphs must be captured. So it belongs to no training: its members are
    copied in for each epoch, and it can be kept for whichever come next.
    """

    def __init__(self, template: Trainer, slots: int) -> None:
        stacking = stacking_of(template.task)
        assert stacking
        self.slots, self._stacking = slots, stacking
        self._device, self._validation = template.device, template.validation
        self._update = StackedUpdater(template.update, slots)

    def run_epoch(self, trainers: Sequence[Trainer]) -> Outcomes:
        (outcomes,) = run_epochs({self: trainers})
        if isinstance(outcomes, Exception):
            raise outcomes
        return outcomes

    def _epoch(self, trainers: Sequence[Trainer]) -> Generator[None, None, list[_Measured]]:
        """Yields after each update. It changes no trainer."""
        members = [*trainers, *[trainers[0]] * (self.slots - len(trainers))]  # an empty slot repeats the first
        self._update.load([member.update for member in members])
        by_member = [[member.learning_rate(step) for step in member.next_steps] for member in members]
        rates = np.array(by_member).T  # [updates, slots]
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
        for slot, trainer in enumerate(trainers):
            outputs = self._stacking.texts(choices[slot])
            fields = {
                "train_loss": train_losses[slot],
                "val_loss": val_losses[slot],
                "score": trainer.score(outputs),
                "learning_rate": float(rates[:, slot].mean()),
                "clamped": clamped[slot],
                "decoding_ms": decoding_ms,
            }
            measured.append(_Measured(fields, outputs))
        return measured

    def _train(self, members: Sequence[Trainer], rates: np.ndarray) -> Generator[None, None, list[float]]:
        """Queues all updates on the stream of this stack's graphs, where they overlap with those of other stacks."""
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
        """Returns the loss, and the share of cells that the clamp cut."""
        with model.core.clamp.counting() as counter:
            loss = self._stacking.validation_loss(model, self._validation, room)
        return loss, counter.share

    def _finish(self, trainers: Sequence[Trainer], measured: list[_Measured], times: dict[str, float]) -> Outcomes:
        """Copies each member that has not diverged back into its trainer, and records its epoch."""
        outcomes: Outcomes = []
        for slot, (trainer, (fields, outputs)) in enumerate(zip(trainers, measured, strict=True)):
            if math.isfinite(fields["train_loss"] + fields["val_loss"]):
                self._update.write_back(slot, trainer.update)
                trainer.outputs = outputs
                outcomes.append(trainer.record_epoch(self._update.graphs, **fields, **times))
            else:
                outcomes.append(trainer.divergence())
        return outcomes


def run_epochs(members: Mapping[Stack, Sequence[Trainer]]) -> list[Outcomes | Exception]:
    """Trains the next epoch of each trainer, which need not be the same one. The stacks take their updates in turn.

    A trainer does not change if it diverges, or if its stack raises an error, which then stands for that stack's
    outcomes. All members record an equal share of the time.
    """
    stopwatch = Stopwatch()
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
    times = stopwatch.times(members=sum(map(len, members.values())))
    outcomes: list[Outcomes | Exception] = []
    for stack, trainers in members.items():
        measured = ended[stack]
        outcomes.append(measured if isinstance(measured, Exception) else stack._finish(trainers, measured, times))
    return outcomes
