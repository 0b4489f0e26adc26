"""The study's journal file. Unlike SQLite it works on network storage, and readers never block the search."""

import json
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.storages.journal._file import BaseJournalFileLock

from nas_altcalc.errors import InputError


def open_journal(path: Path) -> JournalStorage:
    lock = _MendingLock(path)
    with suppress(ValueError):
        return JournalStorage(JournalFileBackend(str(path), lock))
    try:
        lock.acquire()  # a power cut can leave a last line of zeros, which readers do not pass over
        lock.release()
        return JournalStorage(JournalFileBackend(str(path), lock))
    except ValueError as error:
        raise InputError(
            f"{path} is damaged before its last line ({error}). Restore it from a backup, "
            "or delete the damaged line and all after it."
        ) from error


class _MendingLock(BaseJournalFileLock):
    """A lock that dies with its process, and first cuts off a line that a crash or a full disk left torn.

    Readers pass over a torn last line, but not over one that has been written after.
    """

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = FileLock(journal.with_name(".study.journal.lock"))

    def acquire(self) -> bool:
        self._lock.acquire()
        try:
            with self._journal.open("r+b") as file:
                _cut_torn_line(file)
        except OSError:
            self.release()
            raise
        return True

    def release(self) -> None:
        self._lock.release()


def _cut_torn_line(file: BinaryIO) -> None:
    if size := file.seek(0, os.SEEK_END):
        with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
            last = content[content.rfind(b"\n", 0, size - 1) + 1 :]
        if not _is_whole(last):
            file.truncate(size - len(last))


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")
