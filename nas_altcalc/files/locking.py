"""Locks that a killed process does not keep, also where `flock` is missing, as on some Lustre and NFS mounts."""

import errno
import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from nas_altcalc.messages import InputError, note

LEASE_SECONDS = 30  # that a lease must go unrenewed before another host takes it over
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


def file_lock(path: Path) -> filelock.BaseFileLock:
    """The system's lock, or else a marker that its holder keeps renewing."""
    if has_flock(path.parent):
        return filelock.FileLock(path)
    return filelock.SoftFileLease(_lease(path), lease_duration=LEASE_SECONDS)


def has_flock(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_FLOCK
    return True


@contextmanager
def holding(folder: Path, activity: str) -> Iterator[None]:
    """Refuses at once if `folder` is held, unless only time can tell whether its holder is alive."""
    lock = file_lock(path := folder / ".lock")
    try:
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            if isinstance(lock, filelock.FileLock):
                raise
            note(f"{_lease(path)} is held. Waiting {LEASE_SECONDS} s, to see whether that {activity} is still alive.")
            lock.acquire(timeout=1.2 * LEASE_SECONDS)
    except filelock.Timeout:
        raise InputError(
            f"Another {activity} is running in {folder}. Wait for it to end, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _lease(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")
