"""Telling the user what was left out, or decided on their behalf."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath

_log = logging.getLogger("nas_altcalc")
_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(text: str) -> None:
    """Log a warning, or inside `collecting_notes` add to its list."""
    if (notes := _collected.get()) is None:
        _log.warning("%s", text)
    elif text not in notes:
        notes.append(text)


def with_noun(count: int, noun: str) -> str:
    """`1 trial`, or `1,200 trials`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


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
