"""One training in the processes that `torchrun` starts. Each takes a part of every batch, and all make one update."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from importlib import import_module

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_map_only

from nas_altcalc.messages import note
from nas_altcalc.training.records import Epoch
from nas_altcalc.training.runtime import choose_device
from nas_altcalc.training.task import Batch, Model
from nas_altcalc.training.trainer import Trainer, UpdateResult
from nas_altcalc.training.update import Updater

_TIMEOUT = timedelta(hours=1)  # the others wait while the leader writes its checkpoint


def under_torchrun() -> bool:
    """Whether this is one of several processes of `torchrun`. Other launchers set `WORLD_SIZE` too."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_leader() -> bool:
    """Whether this is the one process that writes files and prints."""
    return not under_torchrun() or os.environ["RANK"] == "0"


@contextmanager
def process_group(device_name: str | None) -> Iterator[torch.device]:
    """Yields this process's device: for `cuda`, the GPU with its number on its node."""
    # The first optimiser imports this, and its default arguments would then hold the group for good. The group's
    # threads would outlive it, and now and then abort the process as it exits.
    import_module("torch.distributed.nn")
    device = choose_device(device_name)
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield device
    finally:
        distributed.destroy_process_group()


class _ParallelUpdater(Updater):
    """Weights each process's gradient by its number of words, where `DistributedDataParallel` weights all alike."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, may_use_graphs=False)
        self.terms = 0  # in this process's next loss

    def backward(self, loss: Tensor) -> Tensor:
        loss.backward()
        trained = [parameter for parameter in self.parameters if parameter.requires_grad]
        gradients = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in trained]
        sums = torch.cat([tensor.flatten() for tensor in (*gradients, loss.detach(), loss.new_ones(()))])
        sums.mul_(self.terms)
        distributed.all_reduce(sums)
        *means, mean_loss = (sums[:-1] / sums[-1]).split([*(tensor.numel() for tensor in trained), 1])
        for parameter, mean in zip(trained, means, strict=True):
            parameter.grad = mean.view_as(parameter)
        return mean_loss.clone()[0]


class ParallelTrainer(Trainer):
    """`training.batch_size` is that of all processes together, so any number of them can resume a training."""

    update: _ParallelUpdater

    def follow_leader(self) -> None:
        """Takes on the leader's state, which may have come from a folder that only it can read."""
        states = [(self.model.state_dict(), self.update.optimizer.state_dict()) if is_leader() else None, self.history]
        states = tree_map_only(Tensor, Tensor.cpu, states)  # a pickled tensor would arrive on the leader's GPU
        distributed.broadcast_object_list(states)
        if not is_leader():
            (weights, moments), self.history = states
            self.model.load_state_dict(weights)
            self.update.optimizer.load_state_dict(moments)
        elif self.config.training.cuda_graphs is True and not self.between_stages:
            note("`training.cuda_graphs` has no effect under torchrun.")

    def run_epoch(self, on_step: Callable[[], None] = lambda: None) -> Epoch:
        if self.between_stages:
            self.follow_leader()  # which has gone back to its best epoch
        rank = distributed.get_rank()
        self._process_seeds = (rank,) if rank else ()
        self._sizes = dict(zip(self.next_steps, map(len, super().next_examples()), strict=True))
        records: list[Epoch] = [super().run_epoch(on_step)] * distributed.get_world_size()
        distributed.all_gather_object(records, records[0])
        # All go by the leader's scores, or rounding could stop one of them an epoch sooner.
        reward = None if records[0].reward is None else float(np.mean([record.reward or 0 for record in records]))
        self.history[-1] = replace(records[0], reward=reward, cpu_seconds=sum(record.cpu_seconds for record in records))
        return self.history[-1]

    def next_examples(self) -> list[np.ndarray]:
        """Where a batch is too short to reach this process, it gets an example that will not count."""
        rank, processes = distributed.get_rank(), distributed.get_world_size()
        return [batch[min(rank, len(batch) - 1) :: processes] for batch in super().next_examples()]

    def _new_updater(self) -> _ParallelUpdater:
        return _ParallelUpdater(self.model)

    def _take_step(self, step: int, examples: np.ndarray, batch: Batch) -> UpdateResult:
        terms = batch.terms if len(self.history) < self.first_stage else len(examples)
        self.update.terms = terms if distributed.get_rank() < self._sizes[step] else 0
        return super()._take_step(step, examples, batch)
