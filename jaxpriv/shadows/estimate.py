"""What a sweep will cost, from compiling it and timing a few steps."""

import math
import time
from dataclasses import dataclass

import jax
import psutil

from jaxpriv.core.devices import on_cpu
from jaxpriv.core.trees import count_bytes, shapes
from jaxpriv.errors import require
from jaxpriv.shadows.schedule import fill, time_in_lanes, time_training
from jaxpriv.shadows.sweep import Sweep, Work, prepare_work

# Attacks and the report run on one core of the host. These are round figures for a current server core.
_REPORT_SECONDS, _SECONDS_PER_SCORE = 3.0, 4e-7
_REPORT_BYTES, _SORTING_BYTES_PER_GUESS, _ATTACK_BYTES_PER_SIGNAL = 60e6, 110, 25


@dataclass(frozen=True)
class Estimate:
    """The cost of what is left of an audit. `device_bytes` is per accelerator, and None on a CPU."""

    models: int
    models_to_train: int
    seconds: float
    memory_bytes: int
    device_bytes: int | None
    disk_bytes: int


def estimate_sweep(sweep: Sweep, *, targets: int, attacks: int, queries: int) -> Estimate:
    require(sweep.recipe.steps is not None, "a training function of your own cannot be timed without running it.")
    records = len(sweep.examples)
    began = time.perf_counter()
    work = prepare_work(sweep)
    seconds = time.perf_counter() - began + _REPORT_SECONDS + _SECONDS_PER_SCORE * targets * records * attacks
    memory = psutil.Process().memory_info().rss
    scores = 8 * targets * records * attacks
    attacking = (
        _REPORT_BYTES
        + scores
        + records * (targets * _SORTING_BYTES_PER_GUESS + len(sweep.entries) * queries * _ATTACK_BYTES_PER_SIGNAL)
    )
    disk = scores + 20 * records * attacks
    if work is None:
        return Estimate(len(sweep.entries), 0, seconds, int(memory + attacking), None, disk)

    data = shapes((sweep.examples.x, sweep.examples.y))
    piece = {name: records * sweep.measurements[name].row_bytes(sweep.shapes, data) for name in work.meters}
    trained = sum(len(group.jobs) for group in work.groups)
    disk += sum(len(group.entries) * piece[name] for group in work.groups for name in group.measurements)
    disk += trained * count_bytes(sweep.shapes) * sweep.settings.keep_weights
    training = work.working_bytes * work.layout.devices * work.lanes if on_cpu() else 0
    device = None if on_cpu() else work.working_bytes + count_bytes(data)
    return Estimate(
        len(sweep.entries), trained, seconds + _time_work(sweep, work), int(memory + training + attacking), device, disk
    )


def _time_work(sweep: Sweep, work: Work) -> float:
    size, lanes = work.layout.size, work.lanes
    seconds = 0.0
    if training := [group for group in work.groups if group.jobs]:
        assert work.trainer is not None
        start, step = time_training(work.trainer, fill(training[0].jobs, size), lanes)
        seconds += math.ceil(len(training) / lanes) * (start + step * (sweep.recipe.steps or 0))
    weights = work.layout.spread(
        jax.tree.map(lambda leaf: jax.numpy.ones((size, *leaf.shape), leaf.dtype), sweep.shapes)
    )
    for name, meter in work.meters.items():
        call = min(time_in_lanes(lambda meter=meter: meter.run_call(weights, 0), lanes) for _ in range(2))  # type: ignore[misc]
        seconds += math.ceil(sum(name in group.measurements for group in work.groups) / lanes) * call * len(meter.rows)
    return seconds
