"""Trainings in the calling process. Nothing has to start, and a debugger can follow them."""

import os
import socket
from dataclasses import dataclass
from functools import cache

import torch

from nas_altcalc.executors.dispatch import Dispatcher
from nas_altcalc.executors.hardware import explain_unusable_gpus, gpu_memory, gpu_number
from nas_altcalc.executors.job import NOTHING_IS_SPENT, CudaError, DeviceFault, Runner
from nas_altcalc.executors.signals import uninterrupted
from nas_altcalc.messages import InputError, collecting_notes, note
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.runs.ledger import Details
from nas_altcalc.runs.loop import Loop
from nas_altcalc.space.settings import Resources
from nas_altcalc.training.runtime import choose_device
from nas_altcalc.training.task import Task

_WORKER = "this process"


@dataclass(frozen=True)
class InProcessExecutor:
    task: Task
    checkpoints: CheckpointStore
    resources: Resources

    def run(self, loop: Loop) -> None:
        device, notify = self._device(), cache(note)  # each notice once
        dispatcher = Dispatcher(loop, self.task, self.resources.stack, notify)
        details = Details(socket.gethostname(), os.getpid(), gpu_number(device), samples=[])
        runner = Runner(self.task, device, self.checkpoints, details)
        while True:
            with uninterrupted():
                groups = dispatcher.assign(_WORKER, gpu_memory(device))
            if not groups:
                break
            with collecting_notes() as notes:
                outcomes = runner.run_epoch(groups)
            for text in notes:
                notify(text)
            if isinstance(outcomes, DeviceFault):
                raise _cannot_train(device, outcomes)
            for outcome in outcomes:
                if isinstance(outcome, CudaError):  # only a new process could try again
                    raise _cannot_train(device, outcome)
            with uninterrupted():
                dispatcher.report(_WORKER, outcomes)
        runner.release()

    def _device(self) -> torch.device:
        if self.resources.gpus_per_trial == 0:
            return torch.device("cpu")
        explain_unusable_gpus(self.resources)
        return choose_device()


def _cannot_train(device: torch.device, cause: CudaError | DeviceFault) -> InputError:
    return InputError(f"The device `{device}` cannot train. {cause.reason}\n{NOTHING_IS_SPENT}")
