"""Finding out whether nodes can start a worker at all, and why not. Import this only once Ray has been started.

A worker that dies before it registers raises nothing: Ray starts another, for ever, and only its log has the cause.
"""

import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nas_altcalc.messages import InputError

SLOW_SECONDS = 35  # without a worker, before the search says so
HOPELESS_SECONDS = 300
_CRASH = re.compile(r"^[\w.]*(?:Error|Exception|Exit): .*|^.*error while loading shared libraries.*", re.MULTILINE)


class RollCall:
    """An empty task on each node. It needs no free CPU, so a busy node answers too."""

    def __init__(self, node_ids: dict[str, str], logs: Path) -> None:
        """`node_ids` are by name."""
        task = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
        self._answers = {
            name: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
            for name, node in node_ids.items()
        }
        self._logs, self._began = logs, time.monotonic()

    def wait(self, notify: Callable[[str], None]) -> None:
        while not self.is_answered(notify):
            ray.wait(list(self._answers.values()), num_returns=len(self._answers), timeout=1)

    def is_answered(self, notify: Callable[[str], None]) -> bool:
        """Raises `InputError` once it is clear that it never will be."""
        absent = [name for name in self._answers if not self._has_answered(name)]
        waited = time.monotonic() - self._began
        if absent and waited >= SLOW_SECONDS:
            here = any(name.partition("/")[0] == socket.gethostname() for name in absent)
            nodes, log = ", ".join(absent), f"Ray's log there is {self._logs / 'raylet.err'}."
            if crash := here and _last_crash(self._logs, since=time.time() - waited - 2 * SLOW_SECONDS):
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
    """One line, where Ray's errors have pages."""
    text = str(error.cause if isinstance(error, RayTaskError) else error)
    return (_CRASH.findall(text) or text.strip().splitlines() or [type(error).__name__])[-1].strip()


def _last_crash(logs: Path, since: float) -> str | None:
    for log in logs.glob("raylet*.err"):
        with suppress(OSError):
            if log.stat().st_mtime >= since and (found := _CRASH.findall(log.read_text(errors="replace")[-10_000:])):
                return found[-1]
    return None
