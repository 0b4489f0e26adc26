"""Guards for HDF5 data files.

libhdf5 crashes after a failed write, and can hang on a damaged file. A data file is large, so a slow check of it should
run only once. It is also mapped into memory, so a write to it would change the data under a running training.
"""

import hashlib
import io
import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
from filelock import FileLock

from nas_altcalc.messages import Halt

CPU_SECONDS_FOR_STRINGS = 10
_READ_STRINGS = """
import resource, sys, h5py
resource.setrlimit(resource.RLIMIT_CPU, [int(sys.argv[1])] * 2)
file = h5py.File(sys.argv[2], locking=False)
dict(file.attrs), [file[name][()] for name in sys.argv[3:] if name in file]
"""


class _DeferredErrorFile(io.FileIO):
    """Reports every write as done, and keeps the first failure for `raise_failure`."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except BaseException as error:  # Ctrl-C must not surface inside libhdf5 either
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def new_hdf5(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yield a new file, and a function that raises if a write has failed. Leaving the block calls it too."""
    with _DeferredErrorFile(path, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file, stream.raise_failure
        finally:
            stream.raise_failure()


def require_sound_strings(path: Path, *entries: str) -> None:
    """Read the file's attributes and these entries in a child process, and raise if that process is killed.

    On damaged variable-length strings libhdf5 can loop for ever and ignore Ctrl-C. An ordinary error is left for the
    caller's reading to raise.
    """
    command = [sys.executable, "-P", "-c", _READ_STRINGS, str(CPU_SECONDS_FOR_STRINGS), str(path), *entries]
    if subprocess.run(command, capture_output=True).returncode < 0:
        raise ValueError("its strings cannot be read")


def check_once(path: Path, name: str, check: Callable[[], None]) -> None:
    """Run `check`, which raises for a damaged file, unless it has passed here since the file last changed."""
    stamp = _stamp(path, name)
    if stamp is None:
        check()
    elif not stamp.exists():
        with ExitStack() as stack:
            with suppress(OSError):  # a node's workers start together, and one reads for all
                stack.enter_context(FileLock(f"{stamp}.lock"))
            if not stamp.exists():
                check()
                mark_checked(path, name)


def mark_checked(path: Path, name: str) -> None:
    """Record that the file has passed the check `name`, as one that was just written and read back has."""
    stamp = _stamp(path, name)
    if stamp:
        with suppress(OSError):
            stamp.touch()


def _stamp(path: Path, name: str) -> Path | None:
    """Return the empty file that records a passed check, or None if another user could have forged it."""
    try:
        folder = Path(tempfile.gettempdir(), f"nas-altcalc-checked-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        folder_status = folder.lstat()
    except OSError:
        return None
    if folder_status.st_uid != os.getuid() or folder_status.st_mode & 0o022:  # a link's mode lets everyone write
        return None
    status = path.stat()  # any write changes a file's ctime, which no copying tool can set back
    identity = f"{name} {status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return folder / hashlib.sha256(identity.encode()).hexdigest()[:32]


class Watch:
    """Notices that a file is written to while it is read, as by `cp` onto it.

    A new file that is renamed to the same path is no change, since readers keep the old one.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self._seen = os.fstat(self._file)

    def require_unchanged(self) -> None:
        seen, now = self._seen, os.fstat(self._file)
        written = (now.st_size, now.st_mtime_ns) != (seen.st_size, seen.st_mtime_ns)
        # A writer can put mtime back, but not ctime. That also moves with the mode, the owner and the links.
        if written or (now.st_ctime_ns != seen.st_ctime_ns and _attributes(now) == _attributes(seen)):
            raise Halt(
                f"{self._path} changed while it was in use, so the work since the last finished epoch is dropped. "
                "With the same data in its place, the same command goes on."
            )
        self._seen = now


def _attributes(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink
