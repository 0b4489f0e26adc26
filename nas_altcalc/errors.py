"""The one exception that callers are meant to catch, and what words its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix; commands exit with 2."""


class Halt(InputError):
    """A fault that is met during a training and is not its own. The command stops, and no training counts as failed."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them when none is near."""
    known = list(known)
    if nearest := get_close_matches(word.lower(), known, n=1):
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
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(map(str(error).count, phrases)))
