"""Running groups of models side by side, so that an error or a signal stops them all."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import TypeVar

from jaxpriv.stopping import held_back

T = TypeVar("T")

# Raises `CancelledError` once the work is to stop.
CheckStop = Callable[[], None]


def run_in_threads(function: Callable[[T, CheckStop], object], items: Sequence[T], threads: int) -> None:
    """Calls `function(item, check_stop)` for each item. A signal takes effect once all calls have ended."""
    failed = threading.Event()
    pool = ThreadPoolExecutor(threads)
    with held_back() as signalled:

        def check_stop() -> None:
            if failed.is_set() or signalled():
                raise CancelledError

        try:
            for finished in as_completed([pool.submit(function, item, check_stop) for item in items]):
                finished.result()
        finally:
            failed.set()
            pool.shutdown(cancel_futures=True)
