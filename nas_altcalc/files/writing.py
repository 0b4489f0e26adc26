"""Atomic writes, so that a crash or a full disk leaves the old file whole, and locks that keep two writers apart.

A killed process keeps no lock. Where `flock` is missing, as on some Lustre and NFS mounts, a lease takes its place.
"""

import errno
import fcntl
import json
import os
import re
import socket
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import psutil

from nas_altcalc.messages import InputError, note

LEASE_SECONDS = 30  # another host takes over a lease that has not been renewed for this long
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which takes its place only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and (error.filename is None or temporary.name in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary files that killed processes of this machine have left in `folder`."""
    for file in folder.glob(".*.partial"):
        writer = re.match(rf"\.{_HOST}-(\d{{1,9}})-", file.name)
        if writer and not psutil.pid_exists(int(writer[1])):
            with suppress(OSError):
                file.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file that this package wrote."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error


@contextmanager
def claiming(folder: Path, activity: str) -> Iterator[None]:
    """Hold `folder` for one writer. The lock is freed however the process ends."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder to write into.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = file_lock(folder / ".lock")
    try:
        _acquire(lock, activity)
    except filelock.Timeout:
        raise InputError(
            f"Another {activity} is running in {folder}. Wait for it to end, or choose another folder."
        ) from None
    try:
        remove_abandoned(folder)
        yield
    finally:
        lock.release()


def _acquire(lock: filelock.BaseFileLock, activity: str) -> None:
    """Fail at once if the lock is held, unless it is a lease: then only time can tell whether its holder is alive."""
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        if isinstance(lock, filelock.FileLock):
            raise
        note(f"{lock.lock_file} is held. Waiting {LEASE_SECONDS} s, to see whether that {activity} is still alive.")
        lock.acquire(timeout=1.2 * LEASE_SECONDS)


def file_lock(path: Path) -> filelock.BaseFileLock:
    """Return the system's lock, or else a lease: a marker file that its holder keeps renewing."""
    if has_flock(path.parent):
        return filelock.FileLock(path)
    return filelock.SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)


def has_flock(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_FLOCK
    return True
