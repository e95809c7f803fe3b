"""What a sweep will cost, from compiling it and timing a few steps."""

import functools
import math
import time
from collections import Counter
from dataclasses import dataclass

import psutil

from jaxpriv.compute.devices import on_cpu
from jaxpriv.compute.trees import count_bytes, shapes
from jaxpriv.errors import require
from jaxpriv.sweep.plan import Sweep
from jaxpriv.sweep.schedule import blank_group, time_in_threads, time_training
from jaxpriv.sweep.work import Work, prepare_work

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


def estimate_sweep(sweep: Sweep, *, subjects: int, targets: int, attacks: int, queries: int) -> Estimate:
    """Each of the `subjects` has as many `targets`, `attacks` and `queries`."""
    require(
        all(stage.recipe.steps is not None for stage in sweep.programs),
        "a training function of your own cannot be timed without running it.",
    )
    records, models = len(sweep.examples), len({sweep.name(request.job, request.stage) for request in sweep.requests})
    began = time.perf_counter()
    work = prepare_work(sweep)
    attack_scores = subjects * targets * records * attacks
    seconds = time.perf_counter() - began + subjects * _REPORT_SECONDS + _SECONDS_PER_SCORE * attack_scores
    memory = psutil.Process().memory_info().rss
    attacking = (
        _REPORT_BYTES
        + 8 * attack_scores
        + records * (targets * _SORTING_BYTES_PER_GUESS + models / subjects * queries * _ATTACK_BYTES_PER_SIGNAL)
    )
    disk = 8 * attack_scores + 20 * subjects * records * attacks
    if work is None:
        return Estimate(models, 0, seconds, int(memory + attacking), None, disk)

    data = shapes((sweep.examples.x, sweep.examples.y))
    for actions, jobs in Counter(group.actions for group in work.groups for _ in group.jobs).items():
        for action in actions:
            rows = sum(each.row_bytes(action.stage.shapes, data) for each in action.measurements if action.stage.shapes)
            disk += jobs * (records * rows + action.store * count_bytes(action.stage.shapes))
    training = work.working_bytes * work.layout.mesh.size * work.threads if on_cpu() else 0
    device = None if on_cpu() else work.working_bytes + work.data_bytes
    seconds += _time_work(sweep, work)
    return Estimate(models, work.models_to_train, seconds, int(memory + training + attacking), device, disk)


def _time_work(sweep: Sweep, work: Work) -> float:
    jobs, timed, seconds = work.groups[0].jobs[:1] * work.layout.size, {}, 0.0
    for actions, groups in Counter(group.actions for group in work.groups).items():
        for action in actions:
            program, recipe = sweep.programs[action.stage], action.stage.recipe
            if action.run and program not in timed:
                start, step = time_training(work.trainers[program], recipe, jobs, work.threads)
                timed[program] = start + step * (recipe.steps or 0)
            for name in {sweep.meters[each] for each in action.measurements} - timed.keys():
                weights = work.layout.spread(blank_group(action.stage.shapes, work.layout.size))
                call = functools.partial(work.meters[name].run_call, weights, 0)
                timed[name] = min(time_in_threads(call, work.threads) for _ in range(2)) * len(work.meters[name].rows)
            parts = [program] * action.run + [sweep.meters[each] for each in action.measurements]
            seconds += math.ceil(groups / work.threads) * sum(timed[part] for part in parts)
    return seconds
