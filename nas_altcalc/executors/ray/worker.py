"""The Ray Tune trainable. It lasts for many trainings, and each of its steps is an epoch of those it was assigned."""

import math
import os
import socket
import time
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import tune

from nas_altcalc.executors.hardware import cuda_problem, gpu_memory, gpu_number
from nas_altcalc.executors.job import DeviceFault, Group, Outcome, Runner, check_device
from nas_altcalc.executors.ray.access import Access, node_name, unfit_nodes
from nas_altcalc.executors.ray.embedded import restore_home
from nas_altcalc.messages import Halt, InputError, collecting_notes, note
from nas_altcalc.runs.ledger import Details
from nas_altcalc.training.runtime import share_gpu

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5  # seconds of a step without work


@dataclass(frozen=True)
class Allotment:
    """What the driver gives a new worker."""

    access: Access
    cpus: float
    gpus: float


@dataclass(frozen=True)
class StepResult:
    """What one step sends to the driver."""

    # One for each group; why the device can train nothing; why the search must stop; or, without work, None.
    outcomes: list[Outcome] | DeviceFault | InputError | None
    notices: list[str]
    device: str  # as messages name it
    gpu_memory: float  # its share, in bytes
    worker: Any  # the handle by which the driver calls `assign`


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        """No training has been assigned yet, so a death in here counts against none."""
        restore_home()
        self.allotment: Allotment = config["allotment"]
        self.node = node_name(socket.gethostname(), ray.get_runtime_context().get_node_id())
        self.gpu = gpu_number(torch.device("cuda:0" if self.allotment.gpus else "cpu"))
        self.groups: list[Group] = []
        self.runner: Runner | None = None  # stays None if there is a problem
        self.gpu_memory, self.pause = 0.0, 0.0
        torch.set_num_threads(max(math.floor(self.allotment.cpus), 1))
        share_gpu(self.allotment.gpus)
        with collecting_notes() as self.notices:
            try:
                self.problem: DeviceFault | InputError | None = self._prepare()
            except InputError as error:  # on a node that joined after the checks
                self.problem = unfit_nodes({self.node: str(error)})

    def assign(self, groups: list[Group]) -> None:
        """Ray runs one caller's calls in their order, so this comes before the step that Tune asks for next."""
        self.groups = groups

    def step(self) -> dict[str, Any]:
        with collecting_notes() as notes:
            outcomes = self._outcomes()
        notices, self.notices = self.notices + notes, []
        device = f"GPU {self.gpu} of node {self.node}" if self.gpu else f"Node {self.node}"
        handle = ray.get_runtime_context().current_actor
        return {"step": StepResult(outcomes, notices, device, self.gpu_memory, handle)}

    def _prepare(self) -> DeviceFault | None:
        access, gpus = self.allotment.access, self.allotment.gpus
        problem = cuda_problem() if gpus else None
        if problem:
            return DeviceFault(problem)
        task, can_write = access.open_data(), access.can_write()
        # Ray hides no GPU from a trial that asked for none, so that trial must keep off them itself.
        device = torch.device("cuda" if gpus and torch.cuda.is_available() else "cpu")
        if gpus and device.type == "cpu":
            note(f"torch finds no CUDA device on node {self.node}, so its trials train on the CPU.")
        if not can_write:
            note(access.unwritable(self.node))
        fault = check_device(task, device)
        if fault:
            return fault
        details = Details(self.node, os.getpid(), self.gpu, samples=[])
        self.runner = Runner(task, device, access.checkpoints if can_write else None, details, gpus)
        self.gpu_memory = gpus * gpu_memory(device)
        return None

    def _outcomes(self) -> list[Outcome] | DeviceFault | InputError | None:
        if self.problem:
            problem, self.problem = self.problem, None
            return problem
        if not (self.groups and self.runner):  # Tune asks for steps all the same
            if self.runner:
                self.runner.pause()
            time.sleep(self.pause)
            self.pause = min(max(2 * self.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            return None
        groups, self.groups, self.pause = self.groups, [], _FIRST_PAUSE
        try:
            return self.runner.run_epoch(groups)
        except Halt as error:
            return error
