"""SIGTERM and Ctrl-C, held back until training has saved its state."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def exit_by_unwinding(number: int, _: object = None) -> NoReturn:
    """A handler that, unlike the default action, lets a file that is being written be cleared away."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


@contextmanager
def held_back() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether a signal has come. It takes effect on leaving, or at a second Ctrl-C."""
    came: list[int] = []
    # Only the main thread gets signals. None is a handler that Python did not install, and cannot put back.
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {
        kind: installed for kind in numbers if (installed := signal.getsignal(kind)) not in (None, signal.SIG_IGN)
    }

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in came:
            raise KeyboardInterrupt
        came.append(number)

    for number in before:
        signal.signal(number, note)
    try:
        yield lambda: bool(came)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if came:
            signal.raise_signal(came[0])
