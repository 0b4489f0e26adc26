"""Saying why no trial is running. Import this only once Ray has been started."""

import logging
import time

from nas_altcalc.executors.ray.nodes import Nodes, amounts
from nas_altcalc.executors.ray.startup import RollCall
from nas_altcalc.messages import InputError

ROLL_CALL_SECONDS = 15  # without a running trial, before the nodes are asked whether they can start a worker
QUIET_SECONDS = 55  # and before the search says what it is waiting for
PATIENCE_SECONDS = 600  # for lost nodes to come back

_log = logging.getLogger(__name__)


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
            self._last_fit = now
            if now - self._last_seen >= ROLL_CALL_SECONDS:
                self._roll_call = self._roll_call or self._nodes.roll_call()
                if self._roll_call.is_answered(self._say) and now - self._last_seen >= QUIET_SECONDS:
                    asked = amounts(self._nodes.bundle)
                    self._say(f"Waiting for a worker with {asked}: the nodes are busy, or slow to open the data.")

    def _wait_for_a_node(self, now: float) -> None:
        if now - self._last_fit >= PATIENCE_SECONDS and not self._nodes.may_grow:
            raise InputError(
                f"{self._nodes.shortage()} The nodes that ran trials have not come back. "
                "Run the same command when they have, or add --wait."
            )
        if now - self._last_seen >= QUIET_SECONDS:
            self._say(f"{self._nodes.shortage()} Waiting for a node.")

    def _reset(self) -> None:
        self._last_seen = self._last_fit = time.monotonic()
        self._roll_call = None
        self._said = ""

    def _say(self, reason: str) -> None:
        if reason != self._said:
            self._said = reason
            _log.warning(reason)
