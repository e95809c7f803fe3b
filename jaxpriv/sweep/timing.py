"""Timing compiled work on stand-in arrays, to choose a layout or to estimate a sweep."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxpriv.compute.model import PyTree
from jaxpriv.sweep.threads import run_in_threads
from jaxpriv.training.recipe import Job, Recipe, Trainer

_SECONDS_TO_TIME = 1.5


class TrainingTime(NamedTuple):
    """In seconds, for a whole group."""

    start: float
    per_step: float


def time_training(trainer: Trainer, recipe: Recipe, jobs: Sequence[Job], threads: int) -> TrainingTime:
    """Times the group `jobs`, while so many `threads` each run one like it."""
    inputs = zeros_for_group(recipe.takes, len(jobs))

    def seconds_for(steps: int) -> float:
        def train() -> None:
            jax.block_until_ready(trainer.train(jobs, inputs, lambda _: None, steps=steps))

        return time_in_threads(train, threads)

    seconds_for(1)  # The first call pays for loading the program.
    start = seconds_for(0)
    if not recipe.steps:
        return TrainingTime(start, 0.0)
    steps = 2
    while (seconds := seconds_for(steps) - start) < _SECONDS_TO_TIME:
        steps = math.ceil(steps * min(1.5 * _SECONDS_TO_TIME / max(seconds, 1e-6), 16))
    return TrainingTime(start, seconds / steps)


def time_in_threads(function: Callable[[], object], threads: int) -> float:
    """The seconds that it takes to call `function` in each of the `threads` at once."""
    began = time.perf_counter()
    run_in_threads(lambda _, check_stop: function(), range(threads), threads)
    return time.perf_counter() - began


def zeros_for_group(shapes: PyTree, models: int) -> PyTree:
    """Arrays of one model's `shapes`, with a first axis of `models`."""
    return jax.tree.map(lambda leaf: np.zeros((models, *leaf.shape), leaf.dtype), shapes)
