"""What a node must have: the user's code, the data, and if possible the run folder."""

import hashlib
import pickle
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import Registered, adopt, own_entries, package_of
from nas_altcalc.runs.folder import CheckpointStore
from nas_altcalc.tasks import open_task
from nas_altcalc.training.task import Task


@cache
def release_of_code() -> str:
    """Return the version with a hash of the source, since two checkouts of one version may differ."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes().replace(b"\r\n", b"\n") for source in sources))
    return f"{version('nas-altcalc')} (source {digest.hexdigest()[:8]})"


@dataclass(frozen=True)
class Access:
    """Made by the driver and sent to the nodes, where its other methods run."""

    data: str  # "demo" or an absolute path
    digest: str
    release: str  # of this package
    checkpoints: CheckpointStore
    user_classes: dict[str, bytes]  # pickled, by their names in a message. A worker has run no registration.

    @classmethod
    def to(cls, task: Task, checkpoints: CheckpointStore) -> "Access":
        classes = {f"{entry.kind} `{entry.name}`": _pickled(entry) for entry in own_entries()}
        access = cls(task.source, task.digest, release_of_code(), checkpoints, classes)
        access.marker.touch()
        return access

    @property
    def marker(self) -> Path:
        """A file that the driver made, which tells its run folder from a node's own of the same name."""
        return self.checkpoints.folder.with_name(".shared")

    def open_data(self) -> Task:
        release = release_of_code()
        if release != self.release:
            raise InputError(f"It has nas-altcalc {release}, and the search has {self.release}.")
        for name, pickled in self.user_classes.items():
            try:
                adopt(pickle.loads(pickled))  # it comes from the search's driver, and never from a file
            except ImportError as error:
                raise InputError(f"It lacks `{error.name}`, which the {name} imports. Install that there.") from error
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


def _pickled(entry: Registered) -> bytes:
    """Include the code that the class uses of its package, so that a node needs no copy and runs no older one."""
    from ray import cloudpickle

    assert entry.source_hash  # once computed it travels too, as a worker has no source to hash
    package = sys.modules.get(package_of(entry.module))
    by_value = package is not None and package.__name__ != "nas_altcalc"
    if by_value:
        cloudpickle.register_pickle_by_value(package)
    try:
        return cloudpickle.dumps(entry)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"The {entry.kind} `{entry.name}` cannot be sent to Ray's workers: {error}. "
            "Keep that out of its class and of the globals it uses, or set `resources.executor: in_process`."
        ) from error
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(package)


def unfit_nodes(problems: dict[str, str]) -> InputError:
    """`problems` holds what is wrong with each node, by its name."""
    lines = [f"Node {node} cannot run trials. {problem}" for node, problem in problems.items()]
    return InputError("\n".join([*lines, "Every node needs the same nas-altcalc, and the same data at the same path."]))


def node_name(host: str, node_id: str) -> str:
    """The host's name is not enough, since one host may run several nodes."""
    return f"{host}/{node_id[:6]}"
