"""jaxpriv's training steps alone, compiled as a sweep compiles them."""

from collections.abc import Callable
from typing import Any

import jax

from jaxpriv.shadows.schedule import fill, time_in_lanes
from jaxpriv.shadows.work import prepare_work
from jaxpriv.workflows.inputs import Objects, load_inputs
from jaxpriv.workflows.study import prepare_audit


def training_steps(config: dict[str, Any], data: Any, steps: int) -> tuple[Callable[[], None], Callable[[], Any], int]:
    """A function that trains one model, one that trains as many at once as a sweep would, and that number."""
    inputs = load_inputs(config, {"attacks.names": ["loss"]}, Objects(data=data))
    work = prepare_work(prepare_audit(inputs, None).sweep)
    (trainer,), jobs = work.trainers.values(), fill(work.groups[0].jobs, work.layout.size)

    def train() -> None:
        jax.block_until_ready(trainer.train(jobs, (), lambda _: None, steps=steps))

    return train, lambda: time_in_lanes(train, work.lanes), work.lanes
