"""A cluster's nodes: what fits on them, and asking each a question. Import this only once Ray has been started.

Ray waits for ever, and in silence, on a request that no node can meet.
"""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nas_altcalc.executors.ray.access import Access, node_name, unfit
from nas_altcalc.executors.ray.startup import RollCall, cause_of
from nas_altcalc.messages import InputError
from nas_altcalc.space.settings import Resources

Node = dict[str, Any]  # as `ray.nodes` gives it
Bundle = dict[str, float]  # one trial's CPUs, and GPUs if any
Notify = Callable[[str], None]
Answer = TypeVar("Answer")

ANSWER_SECONDS = 120  # for a node to open the data
FIRST_DEMAND = 8  # trials that an autoscaler is asked to make room for while the cluster is smaller
_REFRESH_SECONDS = 2

_log = logging.getLogger(__name__)


class Nodes:
    """The live nodes, as a trial with these `resources` sees them."""

    def __init__(self, resources: Resources, logs: Path, *, may_grow: bool = False) -> None:
        self.logs, self.may_grow, self._resources = logs, may_grow, resources
        self._live: list[Node] = []
        self._stale_from = time.monotonic()
        gpus = resources.gpus_per_trial
        if gpus == "auto":
            gpus = float(any(node["Resources"].get("GPU") for node in self.live()))
        self.bundle: Bundle = {"CPU": resources.cpus_per_trial} | ({"GPU": min(gpus, 1.0)} if gpus else {})

    def live(self) -> list[Node]:
        if time.monotonic() >= self._stale_from:
            self._live = [node for node in ray.nodes() if node["Alive"]]
            self._stale_from = time.monotonic() + _REFRESH_SECONDS
        return self._live

    def usable(self) -> dict[str, Node]:
        """Those that fit a trial, by name."""
        return {name_of(node): node for node in self.live() if slots_on(node, self.bundle)}

    def slots(self) -> int:
        """How many trials fit at once."""
        return sum(slots_on(node, self.bundle) for node in self.live())

    def gpus(self) -> int:
        """How many different ones trials can be on at once. Ray fills one with shares before it starts on the next."""
        if "GPU" not in self.bundle:
            return 0
        return sum(math.ceil(slots_on(node, self.bundle) / int(1 / self.bundle["GPU"])) for node in self.live())

    def room_for_workers(self, running: int) -> int:
        """How many further ones to ask for. An autoscaler sees only these, so its cluster can double at a time."""
        growth = max(self.slots(), FIRST_DEMAND) if self.may_grow else 0
        return self.slots() - running + growth

    def shortage(self) -> str:
        offers = "; ".join(dict.fromkeys(amounts(node["Resources"]) for node in self.live()))
        return f"A trial asks for {amounts(self.bundle)}, but the nodes have: {offers}."

    def require_room(self, notify: Notify, *, joined: bool) -> None:
        if not self.slots() and not self.may_grow:
            growing = ", or add --wait if the cluster can grow" if joined else ""
            raise InputError(
                f"{self.shortage()} Lower `resources.cpus_per_trial` or `resources.gpus_per_trial`{growing}."
            )
        if not self.slots():
            notify(f"{self.shortage()} Waiting for a node.")
        whole = sum(slots_on(node, self.bundle | {"GPU": 1}) for node in self.live())
        if "GPU" in self.bundle and self.gpus() < whole:
            notify(
                f"The CPUs allow {self.slots()} workers, which Ray packs onto {self.gpus()} GPUs. "
                f"`resources.gpus_per_trial: auto` would use {whole}."
            )
        if self.may_grow and self._resources.gpus_per_trial == "auto" and "GPU" not in self.bundle:
            notify("No node has a GPU yet, so trials ask for none. Set `resources.gpus_per_trial` to wait for GPUs.")

    def roll_call(self) -> RollCall:
        return RollCall({name: node["NodeID"] for name, node in self.usable().items()}, self.logs)


def name_of(node: Node) -> str:
    return node_name(node["NodeManagerHostname"], node["NodeID"])


def slots_on(node: Node, bundle: Bundle) -> int:
    offers = node["Resources"]
    if "GPU" in bundle:  # a share cannot span two of them
        return min(int(offers.get("CPU", 0) / bundle["CPU"]), int(offers.get("GPU", 0)) * int(1 / bundle["GPU"]))
    return int(offers.get("CPU", 0) / bundle["CPU"])


def amounts(resources: Bundle) -> str:
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"


def ask_each(
    nodes: dict[str, Node], question: Callable[[], Answer], seconds: float, **options: Any
) -> tuple[dict[str, Answer], dict[str, str]]:
    """Runs `question` on all `nodes` at once. Gives the answers and what went wrong, each by node."""
    # A process that has started CUDA keeps the GPUs that it saw then, so it must not go on to become a worker.
    task: Any = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_call)
    asked: dict[str, Any] = {
        name: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False), **options
        ).remote(question)
        for name, node in nodes.items()
    }
    deadline = time.monotonic() + seconds
    answers, problems = {}, {}
    for name, answer in asked.items():
        try:
            answers[name] = ray.get(answer, timeout=max(deadline - time.monotonic(), 0))
        except RayTaskError as error:
            problems[name] = str(error.cause) if isinstance(error.cause, InputError) else cause_of(error)
        except TimeoutError:
            problems[name] = f"It did not answer within {seconds:g} s."
        except RayError as error:
            _log.info("Node %s was lost while it was asked: %s", name, error)
    return answers, problems


def _call(question: Callable[[], Answer]) -> Answer:
    return question()


def check_access(access: Access, nodes: Nodes, notify: Notify) -> None:
    """Reports every node that is unfit. The workers of one that is lost meanwhile check for themselves."""

    def inspect() -> bool:
        access.open_data()
        return access.can_write()

    answers, problems = ask_each(nodes.usable(), inspect, ANSWER_SECONDS)
    if problems:
        raise unfit(problems)
    for name, can_write in answers.items():
        if not can_write:
            notify(access.unwritable(name))
