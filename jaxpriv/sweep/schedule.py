"""Choosing how models share the hardware, and running groups of them side by side."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np

from jaxpriv.compute.devices import Layout, free_device_bytes, on_cpu
from jaxpriv.compute.model import PyTree
from jaxpriv.compute.rows import OnHost
from jaxpriv.compute.trees import count_bytes, shapes
from jaxpriv.stopping import held_back
from jaxpriv.sweep.settings import ShadowSettings
from jaxpriv.threads import core_count
from jaxpriv.training.recipe import Job, Recipe, Trainer

T = TypeVar("T")

_MOST_PER_DEVICE = 64
_SECONDS_TO_TIME = 1.5


def place_records(x: np.ndarray, y: np.ndarray, settings: ShadowSettings) -> PyTree:
    """They stay on the host if they would take over half of a device."""
    too_big = count_bytes((x, y)) > free_device_bytes() // 2 and settings.devices_per_model in ("auto", 1)
    return OnHost(x) if settings.records_on == "host" or (settings.records_on == "auto" and too_big) else x, y


def choose_layout(recipes: Sequence[Recipe], data: PyTree, job: Job, models: int, settings: ShadowSettings) -> Layout:
    """Lays out `models` like `job` over all local devices, to go through `recipes`.

    On a CPU, `vmap` gains little for dense models and loses much for convolutions, so each core takes one model
    at a time. On an accelerator the faster way is found by trying both.
    """
    timed, count = [recipe for recipe in recipes if recipe.steps], jax.local_device_count()
    if isinstance(settings.devices_per_model, int):
        shared = min(settings.devices_per_model, count)
    else:
        shared = 1 if on_cpu() or not timed or isinstance(data[0], OnHost) else _data_axis(timed, data, models)
    devices = min(count // shared, models)
    most = math.ceil(models / devices)
    if isinstance(settings.per_device, int):
        return Layout(devices, min(settings.per_device, most), shared)
    single = Layout(devices, 1, shared)
    return single if on_cpu() or not timed or most == 1 else race_layouts(timed, data, job, single, most)


def _data_axis(recipes: Sequence[Recipe], data: PyTree, models: int) -> int:
    """Devices that would have no model join another's, and more do if a model's step does not fit."""
    count = jax.local_device_count()
    shared, room = max(count // models, 1), free_device_bytes() - count_bytes(data)
    while (
        shared < count
        and max(each.prepare(Layout(1, 1, shared), shapes(data)).working_bytes for each in recipes) > room
    ):
        shared = min(2 * shared, count)
    return shared


def race_layouts(recipes: Sequence[Recipe], data: PyTree, job: Job, single: Layout, most: int) -> Layout:
    """Times one model per device against as many as fit half its memory, and returns the faster per model.

    Every recipe must fit, and the longest is timed.
    """
    recipes, shared = sorted(recipes, key=lambda recipe: -recipe.records_seen), single.share(data)
    trainers = [recipe.prepare(single, shared) for recipe in recipes]
    fit = min(most, _MOST_PER_DEVICE, free_device_bytes() // 2 // max(1, *(each.working_bytes for each in trainers)))
    if fit < 2:
        return single
    wide = replace(single, per_device=math.ceil(most / math.ceil(most / fit)))  # Even groups waste no padding.
    alone = time_training(trainers[0], recipes[0], [job] * single.size, threads=1)[1]
    together = time_training(recipes[0].prepare(wide, shared), recipes[0], [job] * wide.size, threads=1)[1]
    return wide if together / wide.per_device < alone else single


def blank_group(shapes: PyTree, size: int) -> PyTree:
    """Stand-in arrays for timing."""
    return jax.tree.map(lambda leaf: np.zeros((size, *leaf.shape), leaf.dtype), shapes)


def fill(items: list[T], size: int) -> list[T]:
    """Repeats the last item, since a compiled program takes only full groups."""
    return items + items[-1:] * (size - len(items))


def count_threads(layout: Layout, groups: int, working_bytes: int) -> int:
    """How many groups run at once. One model per core beats many cores per model."""
    # Two programs that exchange data over the same devices could wait for each other.
    if not on_cpu() or layout.data > 1:
        return 1
    return max(min(core_count() // layout.devices, groups, free_device_bytes() // 2 // max(working_bytes, 1)), 1)


def time_training(trainer: Trainer, recipe: Recipe, jobs: Sequence[Job], threads: int) -> tuple[float, float]:
    """Seconds to start a group, and seconds per step, while `lanes` groups run at once."""
    given = blank_group(recipe.takes, len(jobs))

    def seconds(steps: int) -> float:
        def train() -> None:
            jax.block_until_ready(trainer.train(jobs, given, lambda _: None, steps=steps))

        return time_in_threads(train, threads)

    seconds(1)  # The first call pays for loading the program.
    start, steps = seconds(0), 2
    if not recipe.steps:
        return start, 0.0
    while (taken := seconds(steps) - start) < _SECONDS_TO_TIME:
        steps = math.ceil(steps * min(1.5 * _SECONDS_TO_TIME / max(taken, 1e-6), 16))
    return start, taken / steps


def time_in_threads(work: Callable[[], object], threads: int) -> float:
    began = time.perf_counter()
    run_in_threads(lambda _, check: work(), range(threads), threads)
    return time.perf_counter() - began


def run_in_threads(work: Callable[[T, Callable[[], None]], object], items: Sequence[T], threads: int) -> None:
    """Calls `work(item, check)` in threads. After an error or a signal, `check()` cancels the work that is left."""
    failed, pool = threading.Event(), ThreadPoolExecutor(threads)
    with held_back() as signalled:

        def check() -> None:
            if failed.is_set() or signalled():
                raise CancelledError

        try:
            for finished in as_completed([pool.submit(work, item, check) for item in items]):
                finished.result()
        finally:
            failed.set()
            pool.shutdown(cancel_futures=True)
