"""NumPy's work on several cores. Its sorts and sums on large arrays release Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds its own arrays, and more would wait for memory.
_MOST_THREADS = 4


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return min(core_count(), _MOST_THREADS)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order. It reads only a few items ahead, so they need not all fit in memory."""
    pool, running = ThreadPoolExecutor(threads := thread_count()), deque[Future[Result]]()
    try:
        for item in items:
            running.append(pool.submit(copy_context().run, function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
