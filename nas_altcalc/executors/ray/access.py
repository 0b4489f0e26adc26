"""What a node must have: the user's code, the data, and if it can, the run folder. This runs on the nodes."""

import hashlib
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from nas_altcalc.executors.ray.own_code import pack_own_code, unpack_own_code
from nas_altcalc.messages import InputError
from nas_altcalc.runs.checkpoint_store import CheckpointStore
from nas_altcalc.tasks import open_task
from nas_altcalc.training.task import Task


@cache
def release_of_code() -> str:
    """The version, and a hash of the source, since two checkouts of one version may compute different things."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes().replace(b"\r\n", b"\n") for source in sources))
    return f"{version('nas-altcalc')} (source {digest.hexdigest()[:8]})"


@dataclass(frozen=True)
class Access:
    data: str  # "demo" or an absolute path
    digest: str
    release: str  # of this package
    checkpoints: CheckpointStore
    own_code: dict[str, bytes]

    @classmethod
    def to(cls, task: Task, checkpoints: CheckpointStore) -> "Access":
        access = cls(task.source, task.digest, release_of_code(), checkpoints, pack_own_code())
        access.marker.touch()
        return access

    @property
    def marker(self) -> Path:
        """A file that the driver made, which tells its run folder from a node's own of the same name."""
        return self.checkpoints.folder.with_name(".shared")

    def open_data(self) -> Task:
        if (release := release_of_code()) != self.release:
            raise InputError(f"It has nas-altcalc {release}, and the search has {self.release}.")
        unpack_own_code(self.own_code)
        task = open_task(self.data)
        if task.digest != self.digest:
            raise InputError(f"Its {self.data} holds other data than the search's.")
        return task

    def can_write(self) -> bool:
        try:
            with tempfile.TemporaryFile(dir=self.marker.parent):
                return self.marker.exists()
        except OSError:
            return False

    def unwritable(self, node: str) -> str:
        return (
            f"Node {node} cannot write to {self.marker.parent}. Its trials keep no checkpoints or weights, "
            "so a retry starts from scratch, and so does a paused training. "
            "A run folder on shared storage avoids that."
        )


def unfit(problems: dict[str, str]) -> InputError:
    """Takes what is wrong, by node."""
    lines = [f"Node {node} cannot run trials. {problem}" for node, problem in problems.items()]
    return InputError("\n".join([*lines, "Every node needs the same nas-altcalc, and the same data at the same path."]))


def node_name(host: str, node_id: str) -> str:
    """One host may run several nodes."""
    return f"{host}/{node_id[:6]}"
