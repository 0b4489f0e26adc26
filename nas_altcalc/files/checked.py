"""Remembering that a file has passed a slow check, so that each machine runs it only once."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from filelock import FileLock


def check_once(path: Path, name: str, check: Callable[[], None]) -> None:
    """Run `check`, which raises for a damaged file, unless it has passed here since the file last changed."""
    if (stamp := _stamp(path, name)) and stamp.exists():
        return
    with ExitStack() as stack:
        with suppress(OSError):  # a node's workers start together, and one reads for all
            stack.enter_context(FileLock(f"{stamp}.lock") if stamp else nullcontext())
        if not (stamp and stamp.exists()):
            check()
            mark_checked(path, name)


def mark_checked(path: Path, name: str) -> None:
    """For a file that was just written and read back."""
    if stamp := _stamp(path, name):
        with suppress(OSError):
            stamp.touch()


def _stamp(path: Path, name: str) -> Path | None:
    """None without a folder that only this user can write in. Anyone may have made one of that name beforehand."""
    try:
        (folder := Path(tempfile.gettempdir(), f"nas-altcalc-checked-{os.getuid()}")).mkdir(0o700, exist_ok=True)
        made = folder.lstat()
    except OSError:
        return None
    if made.st_uid != os.getuid() or made.st_mode & 0o022:  # a link's mode lets everyone write
        return None
    status = path.stat()  # any write changes a file's ctime, which no copying tool can set back
    identity = f"{name} {status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return folder / hashlib.sha256(identity.encode()).hexdigest()[:32]
