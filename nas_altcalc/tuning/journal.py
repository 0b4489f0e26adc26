"""The study's journal file. Unlike SQLite it works on network storage, and readers never block the search."""

import os
from pathlib import Path

from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.storages.journal._file import BaseJournalFileLock


def open_journal(path: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(path), _MendingLock(path)))


class _MendingLock(BaseJournalFileLock):
    """A lock that dies with its process, and first cuts off a line that a crash or a full disk left torn."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = FileLock(journal.with_name(f".{journal.name}.lock"))

    def acquire(self) -> bool:
        self._lock.acquire()
        with self._journal.open("r+b") as file:
            if file.seek(0, os.SEEK_END) and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self._lock.release()
