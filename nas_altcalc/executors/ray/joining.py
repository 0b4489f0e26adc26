"""Joining a user's Ray cluster. Its network settings are its owner's, so the embedded Ray's guards do not apply."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nas_altcalc.messages import InputError, note

_CONNECT_SECONDS = 10
_JOIN_SECONDS = 45
_STUCK = (
    f"Ray has not let the search join in {_JOIN_SECONDS} s. The usual cause is that workers crash as they start on "
    "this node: see raylet.err among Ray's logs, by default in /tmp/ray/session_latest/logs."
)


def cluster_address(address: str | None) -> str | None:
    """Return the cluster to join, or None for the embedded Ray. `ray job submit` sets RAY_ADDRESS."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        return None
    if address != "auto":
        _require_listener(address)
    return address


def _require_listener(address: str) -> None:
    """Ray itself would go on trying for minutes, in silence."""
    if "://" in address:
        raise InputError(
            f"The search must run on a node of the cluster, so it cannot use `{address}`. Start it with "
            "`ray job submit`, or on a node with --address HOST:PORT, the address that `ray start --head` printed."
        )
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host, port = None, None
    if not host or not port:
        raise InputError(f"`{address}` is not a Ray address. Write HOST:PORT, `auto`, or `local` for a private Ray.")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. "
            "Check --address and RAY_ADDRESS, or write `--address local` for a private Ray."
        ) from error


def in_job_copy(path: Path) -> bool:
    """`ray job submit --working-dir` runs its command in a copy, which Ray deletes."""
    return {"runtime_resources", "working_dir_files"} <= set(path.resolve().parts)


def refuse_job_copy(folder: Path) -> None:
    if in_job_copy(folder):
        raise InputError(
            f"{folder} lies in Ray's temporary copy of the working directory, and would be lost with it. "
            "Give --out an absolute path on shared storage."
        )


@contextmanager
def outside_job_copy() -> Iterator[None]:
    """Leave the job's copy meanwhile: a node that shares the driver's disk deletes it, to unpack it again."""
    here = Path.cwd()
    if not in_job_copy(here):
        yield
        return
    os.chdir(here.anchor)
    try:
        yield
    finally:
        with suppress(OSError):
            os.chdir(here)


@contextmanager
def joined_ray(address: str) -> Iterator[Path]:
    """Join the cluster, and yield the folder of Ray's logs on this node."""
    import ray

    if ray.is_initialized():
        raise InputError("Ray is already running in this process. Call `ray.shutdown()` first.")
    # `ray.init` has no time limit, and a cluster's first driver waits in it until the node has started workers.
    stuck = threading.Timer(_JOIN_SECONDS, note, [_STUCK])
    stuck.start()
    try:
        try:
            context: Any = ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:  # a wrong token or version, or not on a node
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        finally:
            stuck.cancel()
        yield Path(context.address_info["session_dir"], "logs")
    finally:
        ray.shutdown()  # ends this search's workers, and leaves the cluster running
