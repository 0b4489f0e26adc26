"""Trainings in the calling process, a stack at a time. Nothing has to start, and a debugger can follow them."""

import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch

from nas_altcalc.errors import Halt, InputError
from nas_altcalc.executors.faults import NOTHING_IS_SPENT, Failure, Fault, diagnose, release_gpu_memory
from nas_altcalc.executors.hardware import explain_unusable_gpus, gpu_memory
from nas_altcalc.executors.job import Job, Jobs
from nas_altcalc.executors.signals import uninterrupted
from nas_altcalc.executors.stacks import Stacks
from nas_altcalc.runs.checkpoint_store import CheckpointStore
from nas_altcalc.runs.ledger import Details
from nas_altcalc.runs.loop import Loop, Request
from nas_altcalc.space.settings import Resources
from nas_altcalc.training.runtime import choose_device
from nas_altcalc.training.task import Task


@dataclass(frozen=True)
class InProcessExecutor:
    task: Task
    checkpoints: CheckpointStore
    resources: Resources

    def run(self, loop: Loop) -> None:
        device = self._device()
        notify = cache(logging.getLogger(__name__).warning)  # each notice once
        stacks = Stacks(loop, self.task, self.resources.stack, gpu_memory() if device.type == "cuda" else 0, notify)
        while stack := uninterrupted()(stacks.next)():
            stacks.start(stack)
            if failure := self._train(stacks, stack, device, notify):
                trouble = diagnose(failure, self.task, device)
                if isinstance(trouble, Fault) or trouble.poisons:
                    raise InputError(f"The device `{device}` cannot train. {trouble.reason}\n{NOTHING_IS_SPENT}")
                with uninterrupted():
                    if len(stack) > 1:
                        stacks.split(stack, trouble)
                    else:
                        loop.on_failure(stack[0].training, trouble.reason)

    def _train(
        self, stacks: Stacks, stack: list[Request], device: torch.device, notify: Callable[[str], None]
    ) -> Failure | None:
        release_gpu_memory()  # of the last stack and its graphs
        jobs = [Job(request, self.task, device, self.checkpoints.path(request.training), notify) for request in stack]
        together = Jobs(jobs, partial(Details, socket.gethostname(), os.getpid(), ""))
        while True:
            try:
                reports = together.step()
            except Halt:
                raise
            except Exception as error:
                return Failure.of(error)
            with uninterrupted():
                if not stacks.report(stack, reports):
                    return None

    def _device(self) -> torch.device:
        if self.resources.gpus_per_trial == 0:
            return torch.device("cpu")
        explain_unusable_gpus(self.resources)
        return choose_device()
