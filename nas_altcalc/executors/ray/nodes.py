"""A cluster's nodes: what fits on them, whether they can start workers, and why no trial is running.

Ray waits for ever, and in silence, on a request that no node can meet. A worker that dies before it registers raises
nothing either: Ray starts another, and only its log has the cause. Import this only once Ray has been started.
"""

import logging
import math
import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nas_altcalc.executors.hardware import trials_that_fit
from nas_altcalc.executors.ray.access import Access, node_name, unfit_nodes
from nas_altcalc.messages import InputError
from nas_altcalc.space.settings import Resources

Node = dict[str, Any]  # as `ray.nodes` gives it
Bundle = dict[str, float]  # one trial's CPUs, and GPUs if any
Notify = Callable[[str], None]
Answer = TypeVar("Answer")

ANSWER_SECONDS = 120  # for a node to open the data
FIRST_DEMAND = 8  # trials that an autoscaler is asked to make room for while the cluster is smaller
ROLL_CALL_SECONDS = 15  # without a running trial, before the nodes are asked whether they can start a worker
SLOW_SECONDS = 35  # without an answer, before the search says so
HOPELESS_SECONDS = 300  # without an answer, before it stops
QUIET_SECONDS = 55  # without a running trial, before the search says what it is waiting for
PATIENCE_SECONDS = 600  # for lost nodes to come back
_REFRESH_SECONDS = 2
_CRASH = re.compile(r"^[\w.]*(?:Error|Exception|Exit): .*|^.*error while loading shared libraries.*", re.MULTILINE)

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
        """Return the nodes that fit a trial, by name."""
        fitting = [node for node in self.live() if slots_on(node, self.bundle)]
        return {node_name(node["NodeManagerHostname"], node["NodeID"]): node for node in fitting}

    def slots(self) -> int:
        """Return how many trials fit at once."""
        return sum(slots_on(node, self.bundle) for node in self.live())

    def gpus(self) -> int:
        """Return how many GPUs the trials can be on at once. Ray fills one with shares before it uses the next."""
        if "GPU" not in self.bundle:
            return 0
        return sum(math.ceil(slots_on(node, self.bundle) / int(1 / self.bundle["GPU"])) for node in self.live())

    def room_for_workers(self, running: int) -> int:
        """Return how many more workers to ask for. An autoscaler sees only these, so its cluster can double."""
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
        whole_gpus = sum(slots_on(node, self.bundle | {"GPU": 1}) for node in self.live())
        if "GPU" in self.bundle and self.gpus() < whole_gpus:
            notify(
                f"The CPUs allow {self.slots()} workers, which Ray packs onto {self.gpus()} GPUs. "
                f"`resources.gpus_per_trial: auto` would use {whole_gpus}."
            )
        if self.may_grow and self._resources.gpus_per_trial == "auto" and "GPU" not in self.bundle:
            notify("No node has a GPU yet, so trials ask for none. Set `resources.gpus_per_trial` to wait for GPUs.")


def slots_on(node: Node, bundle: Bundle) -> int:
    offers = node["Resources"]
    return trials_that_fit(offers.get("CPU", 0), offers.get("GPU", 0), bundle["CPU"], bundle.get("GPU", 0))


def amounts(resources: Bundle) -> str:
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"


def _start_on_each(nodes: dict[str, Node], function: Callable[[], object], **options: Any) -> dict[str, Any]:
    """Return a future for each node. The task needs no free CPU, so a busy node answers too."""
    task: Any = ray.remote(num_cpus=0, max_retries=0, **options)(lambda: function())  # Ray takes no `partial`
    return {
        name: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for name, node in nodes.items()
    }


def ask_each(
    nodes: dict[str, Node], question: Callable[[], Answer], seconds: float
) -> tuple[dict[str, Answer], dict[str, str]]:
    """Run `question` on all `nodes` at once. Return the answers and what went wrong, each by node."""
    # A process that has started CUDA keeps the GPUs that it saw then, so it must not go on to become a worker.
    futures = _start_on_each(nodes, question, max_calls=1)
    deadline = time.monotonic() + seconds
    answers, problems = {}, {}
    for name, future in futures.items():
        try:
            answers[name] = ray.get(future, timeout=max(deadline - time.monotonic(), 0))
        except RayTaskError as error:
            problems[name] = str(error.cause) if isinstance(error.cause, InputError) else cause_of(error)
        except TimeoutError:
            problems[name] = f"It did not answer within {seconds:g} s."
        except RayError as error:
            _log.info("Node %s was lost while it was asked: %s", name, error)
    return answers, problems


def check_access(access: Access, nodes: Nodes, notify: Notify) -> None:
    """Name every node that lacks the code or the data. The workers of a node that comes later check themselves."""

    def inspect() -> bool:
        access.open_data()
        return access.can_write()

    answers, problems = ask_each(nodes.usable(), inspect, ANSWER_SECONDS)
    if problems:
        raise unfit_nodes(problems)
    for name, can_write in answers.items():
        if not can_write:
            notify(access.unwritable(name))


class RollCall:
    """Finds out whether each node can start a worker, by running an empty task on it."""

    def __init__(self, nodes: Nodes) -> None:
        self._answers = _start_on_each(nodes.usable(), lambda: None)
        self._logs, self._began = nodes.logs, time.monotonic()

    def wait(self, notify: Notify) -> None:
        while not self.is_answered(notify):
            ray.wait(list(self._answers.values()), num_returns=len(self._answers), timeout=1)

    def is_answered(self, notify: Notify) -> bool:
        """Return whether all nodes have answered. Raise `InputError` once it is clear that one never will."""
        absent = [name for name in self._answers if not self._has_answered(name)]
        waited = time.monotonic() - self._began
        if absent and waited >= SLOW_SECONDS:
            is_local = any(name.partition("/")[0] == socket.gethostname() for name in absent)
            nodes, log = ", ".join(absent), f"Ray's log there is {self._logs / 'raylet.err'}."
            crash = is_local and _last_crash(self._logs, since=time.time() - waited - 2 * SLOW_SECONDS)
            if crash:
                raise InputError(f"Workers cannot start on node {nodes}: {crash}")
            if waited >= HOPELESS_SECONDS:
                raise InputError(f"No worker has started on node {nodes} in {HOPELESS_SECONDS} s. {log}")
            notify(f"No worker has started on node {nodes} in {SLOW_SECONDS} s: it is very slow, or they crash. {log}")
        return not absent

    def _has_answered(self, name: str) -> bool:
        try:
            ray.get(self._answers[name], timeout=0)
        except TimeoutError:
            return False
        except RuntimeEnvSetupError as error:
            raise InputError(f"Workers cannot start on node {name}: {cause_of(error)}") from None
        except RayError:
            pass  # the node was lost, or one worker was; a trial's own worker will tell
        return True


def cause_of(error: Exception | None) -> str:
    """Return the one telling line of Ray's error, which may have pages."""
    text = str(error.cause if isinstance(error, RayTaskError) else error)
    return (_CRASH.findall(text) or text.strip().splitlines() or [type(error).__name__])[-1].strip()


def _last_crash(logs: Path, since: float) -> str | None:
    for log in logs.glob("raylet*.err"):
        with suppress(OSError):
            if log.stat().st_mtime >= since:
                crashes = _CRASH.findall(log.read_text(errors="replace")[-10_000:])
                if crashes:
                    return crashes[-1]
    return None


class Watchdog:
    """Gives up on a cluster whose workers cannot start, or that has lost every node that could run a trial."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._roll_call: RollCall | None
        self._reset()

    def __call__(self, running: bool) -> None:
        now = time.monotonic()
        if running:
            self._reset()
        elif not self._nodes.slots():
            self._roll_call = None
            self._wait_for_a_node(now)
        else:
            self._last_had_slots = now
            if now - self._last_running >= ROLL_CALL_SECONDS:
                self._roll_call = self._roll_call or RollCall(self._nodes)
                if self._roll_call.is_answered(self._say) and now - self._last_running >= QUIET_SECONDS:
                    asked = amounts(self._nodes.bundle)
                    self._say(f"Waiting for a worker with {asked}: the nodes are busy, or slow to open the data.")

    def _wait_for_a_node(self, now: float) -> None:
        if now - self._last_had_slots >= PATIENCE_SECONDS and not self._nodes.may_grow:
            raise InputError(
                f"{self._nodes.shortage()} The nodes that ran trials have not come back. "
                "Run the same command when they have, or add --wait."
            )
        if now - self._last_running >= QUIET_SECONDS:
            self._say(f"{self._nodes.shortage()} Waiting for a node.")

    def _reset(self) -> None:
        self._last_running = self._last_had_slots = time.monotonic()
        self._roll_call = None
        self._said = ""

    def _say(self, reason: str) -> None:
        if reason != self._said:
            self._said = reason
            _log.warning(reason)
