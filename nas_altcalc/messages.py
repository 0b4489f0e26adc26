"""What the package tells its user: errors that they can fix, notes on what was decided for them, and progress."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import PurePath

Progress = Callable[[str, int, int | None], None]  # the stage, the items done, and their total if it is known

_log = logging.getLogger("nas_altcalc")
_collected_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


class InputError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix; commands exit with 2."""


class Halt(InputError):
    """A fault outside the model, such as a changed data file. The command stops, and no training counts as failed."""


def require_format(found: object, supported: int, what: object) -> None:
    """Refuse a stored file that a later release wrote, before anything in it can be misread."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what} has no valid format version: it is damaged, or nas-altcalc did not write it.")
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this release reads up to {supported}. Upgrade nas-altcalc."
        )


def note(text: str) -> None:
    """Log a warning or, inside `collecting_notes`, add it to that list."""
    notes = _collected_notes.get()
    if notes is None:
        _log.warning("%s", text)
    elif text not in notes:
        notes.append(text)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """Collect the block's notes in a list. If the block fails they are logged, since they often explain the failure."""
    notes: list[str] = []
    token = _collected_notes.set(notes)
    try:
        yield notes
    except Exception:
        for text in notes:
            _log.warning("%s", text)
        raise
    finally:
        _collected_notes.reset(token)


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or all of them when none is near."""
    known = list(known)
    nearest = get_close_matches(word.lower(), known, n=1)
    if nearest:
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(known)}."


def pluralise(count: int, noun: str) -> str:
    """Return "1 trial" or "1,200 trials"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_with_and(words: Iterable[str]) -> str:
    """Return "a, b and c"."""
    *first, last = list(words) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def first_few(names: Iterable[object]) -> str:
    """Return "a, b, c, ...". Text from a file may run on for pages, so any name but a path is cut short."""
    shown = [str(name) if isinstance(name, PurePath) else str(name)[:80] for name in names]
    return ", ".join(shown[:3]) + (", ..." if len(shown) > 3 else "")


def count_and_list(names: Iterable[object]) -> str:
    """Return "12 (a, b, c, ...)"."""
    names = list(names)
    return f"{len(names):,} ({first_few(names)})"
