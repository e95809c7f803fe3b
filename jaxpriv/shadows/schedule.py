"""Choosing how models share the hardware, and running groups of them side by side."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import TypeVar

import jax
import numpy as np

from jaxpriv.core.devices import Layout, core_count, free_device_bytes, on_cpu
from jaxpriv.core.model import PyTree
from jaxpriv.core.recipe import Job, Recipe, Trainer

T = TypeVar("T")

_MOST_PER_DEVICE = 64
_SECONDS_TO_TIME = 1.5


def choose_layout(recipes: Sequence[Recipe], data: PyTree, job: Job, models: int, per_device: int | str) -> Layout:
    """Lays out `models` like `job` over all local devices, to go through `recipes`.

    On a CPU, `vmap` gains little for dense models and loses much for convolutions, so each core takes one model
    at a time. On an accelerator the faster way is found by trying both.
    """
    devices = min(jax.local_device_count(), models)
    most = math.ceil(models / devices)
    if isinstance(per_device, int):
        return Layout(devices, min(per_device, most))
    timed = [recipe for recipe in recipes if recipe.steps]
    if on_cpu() or not timed:
        return Layout(devices, 1)
    return race_layouts(timed, data, job, devices, most)


def race_layouts(recipes: Sequence[Recipe], data: PyTree, job: Job, devices: int, most: int) -> Layout:
    """Times one model per device against as many as fit half its memory, and returns the faster per model.

    Every recipe must fit, and the longest is timed.
    """
    single, recipes = Layout(devices, 1), sorted(recipes, key=lambda recipe: -recipe.records_seen)
    shared = single.share(data)
    trainers = [recipe.prepare(single, shared) for recipe in recipes]
    fit = min(most, _MOST_PER_DEVICE, free_device_bytes() // 2 // max(1, *(each.working_bytes for each in trainers)))
    if fit < 2:
        return single
    wide = Layout(devices, math.ceil(most / math.ceil(most / fit)))  # Even groups waste no padding.
    alone = time_training(trainers[0], recipes[0], [job] * single.size, lanes=1)[1]
    together = time_training(recipes[0].prepare(wide, wide.share(data)), recipes[0], [job] * wide.size, lanes=1)[1]
    return wide if together / wide.per_device < alone else single


def blank_group(shapes: PyTree, size: int) -> PyTree:
    """Stand-in arrays for timing."""
    return jax.tree.map(lambda leaf: np.zeros((size, *leaf.shape), leaf.dtype), shapes)


def fill(items: list[T], size: int) -> list[T]:
    """Repeats the last item, since a compiled program takes only full groups."""
    return items + items[-1:] * (size - len(items))


def count_lanes(layout: Layout, groups: int, working_bytes: int) -> int:
    """How many groups run at once. One model per core beats many cores per model."""
    if not on_cpu():
        return 1
    return max(min(core_count() // layout.devices, groups, free_device_bytes() // 2 // max(working_bytes, 1)), 1)


def time_training(trainer: Trainer, recipe: Recipe, jobs: Sequence[Job], lanes: int) -> tuple[float, float]:
    """Seconds to start a group, and seconds per step, while `lanes` groups run at once."""
    given = blank_group(recipe.takes, len(jobs))

    def seconds(steps: int) -> float:
        def train() -> None:
            jax.block_until_ready(trainer.train(jobs, given, lambda _: None, steps=steps))

        return time_in_lanes(train, lanes)

    seconds(1)  # The first call pays for loading the program.
    start, steps = seconds(0), 2
    if not recipe.steps:
        return start, 0.0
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
