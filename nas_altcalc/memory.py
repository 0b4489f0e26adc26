"""Memory management that file readers, training and executors all need, and that therefore lies below them all."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. torch raises a plain RuntimeError on a CPU, and a subclass of one on a GPU."""
    if isinstance(error, RuntimeError):
        return "can't allocate memory" in str(error) or "out of memory" in str(error)
    return isinstance(error, MemoryError)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Switch the cyclic garbage collector off for a block or a function.

    Reading a large table makes millions of lists and no cycles, and the collector's passes would double its time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
