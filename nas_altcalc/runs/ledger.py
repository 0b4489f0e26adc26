"""The ledger, which is the one record of a run: its trials, and every epoch and test score of its trainings.

It is a file of JSON lines that only grows. Unlike SQLite, that works on network storage, and a reader needs no lock.
A line is about a trial or about a training, which is a candidate with one seed:

    {"trial": 3, ...}                                                  fields that are new or have changed
    {"training": "c6d3cce8e573-0", "epochs": [...], "details": {...}}  the epochs since its last line
    {"training": "c6d3cce8e573-0", "test": {...}}
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock

from nas_altcalc.files.writing import file_lock
from nas_altcalc.messages import InputError
from nas_altcalc.training.records import Epoch

Entry = dict[str, Any]  # one line


@dataclass(frozen=True)
class Details:
    """Where a training last ran, and its outputs for a few validation examples."""

    node: str
    process: int
    gpus: str  # the worker's CUDA_VISIBLE_DEVICES
    samples: list[dict[str, str]]  # each with an `image`, the model's `caption` and one `reference`
    gpu_bytes: int = 0  # the worker's peak


class TestResult(NamedTuple):
    scores: list[float]  # by example
    samples: list[str]  # the outputs for the examples that a verdict shows


class Journal:
    """A file of JSON lines, to which several processes may append.

    A crash or a full disk can leave the last line torn. Readers skip it, and the next writer cuts it off.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # It is written after the journal, so a journal that is shorter than it says was cut by something else.
        self.length_file = path.with_name(f".{path.name}.length")
        self._offset = 0  # of the first unread line
        self._require_full_length()

    def unread(self) -> Iterator[Entry]:
        """Yield the entries that were added since the last call."""
        for entry, end in self._whole_lines():
            yield entry
            self._offset = end

    def append(self, entries: Sequence[Entry]) -> None:
        text = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        with self._lock:
            self._require_full_length()
            with self.path.open("ab") as file:
                file.truncate(max((end for _, end in self._whole_lines()), default=self._offset))
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
                self._store_length(file.seek(0, os.SEEK_END))

    def damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} is damaged before its last line ({cause}). Restore it from a backup, "
            f"or delete {self.length_file.name} beside it, the damaged line and all after that."
        )

    @cached_property
    def _lock(self) -> BaseFileLock:
        """The writers' lock. It is made on first use, since a reader may have no right to write in the folder."""
        return file_lock(self.path.with_name(f".{self.path.name}.lock"))

    def _whole_lines(self) -> Iterator[tuple[Entry, int]]:
        """Yield each unread entry with the offset at which its line ends."""
        if not self.path.exists():
            return
        end = self._offset
        with self.path.open("rb") as file:
            file.seek(end)
            *lines, unfinished = file.read().split(b"\n")
        for count, line in enumerate(lines, start=1):
            try:
                entry = json.loads(line)
            except ValueError as error:
                if count == len(lines) and not unfinished:  # a power cut can leave zeros in the last line
                    return
                raise self.damaged(error) from error
            end += len(line) + 1
            yield entry, end

    def _store_length(self, length: int) -> None:
        """Write it in place and at a fixed width, which a full disk allows. A length that lags behind does no harm."""
        with suppress(OSError), os.fdopen(os.open(self.length_file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(b"%20d\n" % length)

    def _require_full_length(self) -> None:
        expected, found = self._offset, 0
        with suppress(FileNotFoundError, ValueError):
            expected = max(expected, int(self.length_file.read_bytes()))
        with suppress(FileNotFoundError), self.path.open("rb") as file:  # network storage may cache a `stat`
            found = file.seek(0, os.SEEK_END)
        if found < expected:
            raise InputError(
                f"{self.path} has lost its later lines: it has {found:,} bytes, and once had {expected:,}. Restore it "
                f"from a backup. Or delete {self.length_file} and run `search` again, which redoes what was lost and "
                "may choose other trials."
            )


class Ledger:
    def __init__(self, journal: Journal | None = None) -> None:
        """Without a journal, the ledger lives in memory."""
        self.trials: dict[int, Entry] = {}  # by number; `TrialLog` knows their fields
        self.details: dict[str, Details] = {}
        self.tests: dict[str, TestResult] = {}
        self._epochs: dict[str, tuple[Epoch, ...]] = {}
        self._journal = journal
        self.refresh()

    def epochs(self, training: str) -> tuple[Epoch, ...]:
        return self._epochs.get(training, ())

    def histories(self) -> dict[str, tuple[Epoch, ...]]:
        """Return the epochs of every training, by its name."""
        return dict(self._epochs)

    def record(self, training: str, epochs: Sequence[Epoch], details: Details | None = None) -> None:
        """Take all of a training's epochs so far. An epoch that was trained again keeps its first record."""
        new = epochs[len(self.epochs(training)) :]
        entry: Entry = {"training": training, "epochs": [vars(epoch) for epoch in new]}
        if details:
            entry["details"] = asdict(details)
        self.append([entry])

    def record_test(self, training: str, result: TestResult) -> None:
        self.append([{"training": training, "test": result._asdict()}])

    def append(self, entries: Sequence[Entry]) -> None:
        if not self._journal:
            for entry in entries:
                self._apply(entry)
        elif entries:
            self._journal.append(entries)
            self.refresh()

    def refresh(self) -> None:
        """Read the new lines, which other processes may have added."""
        if not self._journal:
            return
        changed = set()
        try:
            for entry in self._journal.unread():
                self._apply(entry)
                changed.add(entry.get("training", ""))
        except (LookupError, TypeError) as error:
            raise self._journal.damaged(error) from error
        for training in changed:
            history = self.epochs(training)
            if history and history[-1].epoch != len(history):
                raise self._journal.damaged(f"an epoch of {training} is missing")

    def _apply(self, entry: Entry) -> None:
        """Take in a line. Doing so twice changes nothing."""
        if "trial" in entry:
            if entry["trial"] not in self.trials and "config" not in entry:
                raise LookupError(f"the first line of trial {entry['trial']} is missing")
            self.trials.setdefault(entry["trial"], {}).update(entry)
            return
        training = entry["training"]
        by_number = {epoch.epoch: epoch for epoch in self.epochs(training)}
        for epoch in entry.get("epochs", ()):
            by_number.setdefault(epoch["epoch"], Epoch(**epoch))
        self._epochs[training] = tuple(by_number[number] for number in sorted(by_number))
        if "details" in entry:
            self.details[training] = Details(**entry["details"])
        if "test" in entry:
            self.tests[training] = TestResult(**entry["test"])
