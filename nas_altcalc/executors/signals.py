"""Stopping in good order on Ctrl-C, on a scheduler's SIGTERM and on a closed terminal."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

_TERMINATIONS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exiting_on_termination() -> Iterator[None]:
    """Raise SystemExit, so that `finally` blocks run. Its code is the one that a shell gives for the signal."""
    codes: list[int] = []

    def leave(number: int, frame: FrameType | None) -> None:
        codes.append(128 + number)
        raise SystemExit(codes[0])

    try:
        with _handling(_TERMINATIONS, leave):
            yield
    except SystemExit as leaving:
        if codes:
            leaving.code = codes[0]  # one that passed through Ray's own waiting comes out as 1
        raise


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a signal back until the block ends, so that it cannot leave a record half written. A second one is not."""
    held: list[int] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if held:
            raise KeyboardInterrupt
        held.append(number)

    with _handling((signal.SIGINT, *_TERMINATIONS), hold):
        yield
    for number in held:
        signal.raise_signal(number)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Handle these signals, unless they are ignored, as under `nohup`. Only the main thread may handle any."""
    main = threading.current_thread() is threading.main_thread()
    heeded = [number for number in numbers if main and signal.getsignal(number) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
