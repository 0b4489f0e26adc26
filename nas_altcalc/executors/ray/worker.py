"""The Ray Tune trainable. A worker is reused from job to job, and so is the data that it has opened."""

import math
import os
import socket
import time
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import ray
import torch
from ray import tune

from nas_altcalc.errors import Halt, InputError
from nas_altcalc.executors.faults import Failure, Fault, control_training, diagnose, release_gpu_memory
from nas_altcalc.executors.hardware import cuda_problem
from nas_altcalc.executors.job import Job, Jobs, Report
from nas_altcalc.executors.ray.access import Access, node_name, unfit
from nas_altcalc.executors.ray.embedded import restore_home
from nas_altcalc.notes import collecting_notes, note
from nas_altcalc.runs.ledger import Details
from nas_altcalc.runs.loop import Request
from nas_altcalc.training.runtime import share_gpu
from nas_altcalc.training.task import Task


@dataclass(frozen=True)
class Assignment:
    requests: list[Request]  # several are a stack
    access: Access
    cpus: float
    gpus: float


# A report for each request; why the job or its device failed; why the search must stop; or,
# from a worker that is set aside or waits for another job, nothing.
Outcome = list[Report] | Failure | Fault | InputError | None
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0  # seconds of an idle step


@dataclass(frozen=True)
class StepResult:
    """What one step of a job sends to the driver."""

    outcome: Outcome
    device: str  # as messages name it
    notices: list[str]


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        """A death in here is not counted against the job."""
        restore_home()
        self.node = node_name(socket.gethostname(), ray.get_runtime_context().get_node_id())
        self.notices: list[str] = []
        self.unfit: Fault | InputError | None = None
        self.spent = False  # whether only a new process can use the device again
        self.reset_config(config)
        self.gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "") if self.assignment.gpus else ""
        try:
            problem = cuda_problem() if self.assignment.gpus else None
            self.unfit = Fault(problem) if problem else control_training(self._task, self._device)
        except InputError as error:  # on a node that joined after the checks
            self.unfit = unfit({self.node: str(error)})

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self.spent:
            raise RuntimeError("This worker has met a fault, and makes way for a new one.")
        self.assignment: Assignment = new_config["assignment"]
        self.jobs: Jobs | None = None
        self.idle, self.pause = False, _FIRST_PAUSE
        torch.set_num_threads(max(math.floor(self.assignment.cpus), 1))
        share_gpu(self.assignment.gpus)
        release_gpu_memory()  # trials that share the GPU need what the last job held
        return True

    def step(self) -> dict[str, Any]:
        with collecting_notes() as notes:
            outcome = self._outcome()
        notices, self.notices = self.notices + notes, []
        device = f"GPU {self.gpus} of node {self.node}" if self.gpus else f"Node {self.node}"
        return {"step": StepResult(outcome, device, notices)}

    def _outcome(self) -> Outcome:
        if self.idle:  # and the driver still asks for steps, to keep this worker or to keep other jobs off its device
            time.sleep(self.pause)
            self.pause = min(2 * self.pause, _LONGEST_PAUSE)
            return None
        outcome = self.unfit or self._train()
        if isinstance(outcome, Failure):
            self.jobs = None
            outcome = diagnose(outcome, self._task, self._device, self.assignment.gpus)
        self.idle = not (isinstance(outcome, list) and self.jobs and not self.jobs.finished)
        self.spent = isinstance(outcome, Fault) or (isinstance(outcome, Failure) and outcome.poisons)
        return outcome

    def _train(self) -> list[Report] | Failure | Halt:
        details = partial(Details, self.node, os.getpid(), self.gpus)
        self.jobs = self.jobs or Jobs(list(map(self._job, self.assignment.requests)), details)
        try:
            return self.jobs.step()
        except Halt as error:
            return error
        except Exception as error:
            return Failure.of(error)

    def _job(self, request: Request) -> Job:
        checkpoint = self.assignment.access.checkpoints.path(request.training) if self._can_write else None
        return Job(request, self._task, self._device, checkpoint, note)

    @cached_property
    def _task(self) -> Task:
        return self.assignment.access.open_data()

    @cached_property
    def _can_write(self) -> bool:
        if not (can := self.assignment.access.can_write()):
            self.notices.append(self.assignment.access.unwritable(self.node))
        return can

    @cached_property
    def _device(self) -> torch.device:
        """Ray hides no GPU from a trial that asked for none, so that trial must keep off them itself."""
        if self.assignment.gpus and torch.cuda.is_available():
            return torch.device("cuda")
        if self.assignment.gpus:
            self.notices.append(f"torch finds no CUDA device on node {self.node}, so its trials train on the CPU.")
        return torch.device("cpu")
