"""Files of JSON lines that only grow. Unlike SQLite they work on network storage, and readers never block a writer."""

import json
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from filelock import BaseFileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from nas_altcalc.files.locking import file_lock
from nas_altcalc.messages import InputError

Content = TypeVar("Content")
_DAMAGE = (ValueError, LookupError, TypeError, AssertionError)  # the last three where Optuna replays a line


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._lines_read = path, _RepairingLock(path), 0
        _require_whole(path)

    def as_storage(self) -> JournalStorage:
        return self._read(lambda: JournalStorage(self._file))

    def append(self, entry: dict[str, Any]) -> None:
        self._file.append_logs([entry])

    def unread(self) -> list[dict[str, Any]]:
        entries = self._read(lambda: list(self._file.read_logs(self._lines_read))) if self._path.exists() else []
        self._lines_read += len(entries)
        return entries

    @cached_property
    def _file(self) -> JournalFileBackend:
        return JournalFileBackend(str(self._path), cast(Any, self._lock))  # Optuna keeps its locks' base class private

    def _read(self, read: Callable[[], Content]) -> Content:
        with suppress(*_DAMAGE):
            return read()
        try:
            self._lock.acquire()  # a power cut can leave a last line of zeros, which readers do not pass over
            self._lock.release()
            del self._file  # it remembers where each line began
            return read()
        except _DAMAGE as error:
            raise self.damaged(error) from error

    def damaged(self, cause: Exception) -> InputError:
        return InputError(
            f"{self._path} is damaged before its last line ({cause}). Restore it from a backup, "
            f"or delete {length_file(self._path).name} beside it, the damaged line and all after that."
        )


class _RepairingLock:
    """A lock that dies with its process, and first cuts off a line that a crash or a full disk left torn.

    Readers pass over a torn last line, but not over one that has been written after.
    """

    def __init__(self, journal: Path) -> None:
        self._journal = journal

    @cached_property
    def _lock(self) -> BaseFileLock:
        """Not made sooner, since a reader may have no right to write in the folder."""
        return file_lock(self._journal.with_name(f".{self._journal.name}.lock"))

    def acquire(self) -> bool:
        self._lock.acquire()
        try:
            _require_whole(self._journal)
            self._repair()
        except (OSError, InputError):
            self._lock.release()
            raise
        return True

    def release(self) -> None:
        with suppress(OSError):  # a length that lags behind only notices less
            _note_length(self._journal, self._repair())
        self._lock.release()

    def _repair(self) -> int:
        with self._journal.open("r+b") as file:
            _cut_torn_line(file)
            return file.seek(0, os.SEEK_END)


def length_file(journal: Path) -> Path:
    """It holds the journal's length, and is written after it. So no crash can leave the journal shorter than that."""
    return journal.with_name(f".{journal.name}.length")


def _note_length(journal: Path, length: int) -> None:
    with os.fdopen(os.open(length_file(journal), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(b"%20d\n" % length)  # in place and at one width, so that a full disk allows it


def _require_whole(journal: Path) -> None:
    known = found = 0
    with suppress(FileNotFoundError, ValueError):
        known = int(length_file(journal).read_bytes())
        with journal.open("rb") as file:  # unlike `stat`, this makes network storage look again
            found = file.seek(0, os.SEEK_END)
    if found < known:
        raise InputError(
            f"{journal} has lost its later lines: it has {found:,} bytes, and once had {known:,}. Restore it from a "
            f"backup. Or delete {length_file(journal)} and run `search` again, which redoes what was lost and may "
            "choose other trials."
        )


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
