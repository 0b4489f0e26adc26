"""Noticing that a file is written to while it is read, as by `cp` onto a file that is mapped into memory."""

import os
import weakref
from pathlib import Path

from nas_altcalc.messages import Halt


class Watch:
    """It holds the file open, so a new one that is renamed into its place is no change: readers keep the old one."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, os.open(path, os.O_RDONLY)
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
