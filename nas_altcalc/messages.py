"""What the package tells its user: errors that they can fix, notes on what was decided for them, and progress."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import PurePath


class InputError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix; commands exit with 2."""


class Halt(InputError):
    """A fault that is met during a training and is not its own. The command stops, and no training counts as failed."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them when none is near."""
    known = list(known)
    nearest = get_close_matches(word.lower(), known, n=1)
    if nearest:
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(known)}."


def require_format(found: object, supported: int, what: object) -> None:
    """Refuse a stored file that a later release wrote, before anything in it can be misread."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what} has no valid format version: it is damaged, or nas-altcalc did not write it.")
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this release reads up to {supported}. Upgrade nas-altcalc."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain RuntimeError on a CPU, and a subclass of one on a GPU."""
    phrases = ("can't allocate memory", "out of memory")
    if isinstance(error, RuntimeError):
        return any(phrase in str(error) for phrase in phrases)
    return isinstance(error, MemoryError)


_log = logging.getLogger("nas_altcalc")
_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(text: str) -> None:
    """Log a warning, or inside `collecting_notes` add to its list."""
    notes = _collected.get()
    if notes is None:
        _log.warning("%s", text)
    elif text not in notes:
        notes.append(text)


def with_noun(count: int, noun: str) -> str:
    """`1 trial`, or `1,200 trials`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def in_series(words: Iterable[str]) -> str:
    """`a, b and c`."""
    *first, last = list(words) or [""]
    return f"{', '.join(first)} and {last}" if first else last


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """If the block fails, its notes are logged after all, since they often explain the failure."""
    notes: list[str] = []
    token = _collected.set(notes)
    try:
        yield notes
    except Exception:
        for text in notes:
            _log.warning("%s", text)
        raise
    finally:
        _collected.reset(token)


def examples(names: Iterable[object]) -> str:
    """The first few names, for a message. Text from a file may run on for pages, so all but a path is cut short."""
    shown = [str(name) if isinstance(name, PurePath) else str(name)[:80] for name in names]
    return ", ".join(shown[:3]) + (", ..." if len(shown) > 3 else "")


def counted(names: Iterable[object]) -> str:
    """As in "12 (a, b, c, ...)"."""
    names = list(names)
    return f"{len(names):,} ({examples(names)})"


Progress = Callable[[str, int, int | None], None]  # the stage, items done, items in all if that is known


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""
