"""Choosing how models share the hardware, and running groups of them side by side."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import TypeVar

import jax

from jaxpriv.core.devices import Layout, core_count, free_device_bytes, on_cpu
from jaxpriv.core.model import PyTree
from jaxpriv.core.recipe import Job, Recipe, Trainer

T = TypeVar("T")

_MOST_PER_DEVICE = 64
_SECONDS_TO_TIME = 1.5


def choose_layout(recipe: Recipe, data: PyTree, jobs: Sequence[Job], models: int, per_device: int | str) -> Layout:
    """Lays out `models` over all local devices. `jobs` are those of them that must be trained.

    On a CPU, `vmap` gains little for dense models and loses much for convolutions, so each core takes one model
    at a time. On an accelerator the faster way is found by trying both.
    """
    devices = min(jax.local_device_count(), models)
    most = math.ceil(models / devices)
    if isinstance(per_device, int):
        return Layout(devices, min(per_device, most))
    if on_cpu() or not jobs or not recipe.steps:
        return Layout(devices, 1)
    return race_layouts(recipe, data, jobs[0], devices, most)


def race_layouts(recipe: Recipe, data: PyTree, job: Job, devices: int, most: int) -> Layout:
    """Times one model per device against as many as fit half its memory, and returns the faster per model."""
    single = Layout(devices, 1)
    trainer = recipe.prepare(single, single.share(data))
    fit = min(most, _MOST_PER_DEVICE, free_device_bytes() // 2 // max(trainer.working_bytes, 1))
    if fit < 2:
        return single
    wide = Layout(devices, math.ceil(most / math.ceil(most / fit)))  # Even groups waste no padding.
    alone = time_training(trainer, [job] * single.size, lanes=1)[1]
    together = time_training(recipe.prepare(wide, wide.share(data)), [job] * wide.size, lanes=1)[1]
    return wide if together / wide.per_device < alone else single


def fill(items: list[T], size: int) -> list[T]:
    """Repeats the last item, since a compiled program takes only full groups."""
    return items + items[-1:] * (size - len(items))


def count_lanes(layout: Layout, groups: int, working_bytes: int) -> int:
    """How many groups run at once. One model per core beats many cores per model."""
    if not on_cpu():
        return 1
    return max(min(core_count() // layout.devices, groups, free_device_bytes() // 2 // max(working_bytes, 1)), 1)


def time_training(trainer: Trainer, jobs: Sequence[Job], lanes: int) -> tuple[float, float]:
    """Seconds to start a group, and seconds per step, while `lanes` groups run at once."""

    def seconds(steps: int) -> float:
        return time_in_lanes(lambda: jax.block_until_ready(trainer.train(jobs, lambda _: None, steps=steps)), lanes)

    seconds(1)  # The first call pays for loading the program.
    start, steps = seconds(0), 2
    while (taken := seconds(steps) - start) < _SECONDS_TO_TIME:
        steps = math.ceil(steps * min(1.5 * _SECONDS_TO_TIME / max(taken, 1e-6), 16))
    return start, taken / steps


def time_in_lanes(work: Callable[[], object], lanes: int) -> float:
    began = time.perf_counter()
    run_in_lanes(lambda _, check: work(), range(lanes), lanes)
    return time.perf_counter() - began


def run_in_lanes(work: Callable[[T, Callable[[], None]], object], items: Sequence[T], lanes: int) -> None:
    """Calls `work(item, check)` in threads. After an error or Ctrl-C, `check()` ends the work that is left."""
    stopping = threading.Event()

    def check() -> None:
        if stopping.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(lanes)
    try:
        for finished in as_completed([pool.submit(work, item, check) for item in items]):
            finished.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
