"""The user's whole training function as a recipe."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import jax

from jaxpriv.compute.devices import Layout
from jaxpriv.compute.model import PyTree, Weights
from jaxpriv.compute.trees import stack
from jaxpriv.errors import blamed_on
from jaxpriv.inputs.labelled.examples import Examples
from jaxpriv.progress import Advance
from jaxpriv.training.recipe import Checkpointing, Job

TrainFunction = Callable[[jax.Array, jax.Array, jax.Array], PyTree]


@dataclass(frozen=True)
class UserRecipe:
    """Calls `function(key, x, y)` on each model's members, and `as_weights` on what it returns.

    `first_two` keeps the first two models, which show whether the function starts each from the same weights.
    """

    function: TrainFunction
    as_weights: Callable[[PyTree], Weights]
    examples: Examples
    takes: tuple[()] = ()
    steps: None = None
    working_bytes: int = 0
    first_two: dict[int, Weights] = field(default_factory=dict)
    # The user's code need not be safe to run in two threads.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def records_seen(self) -> int:
        return 100 * len(self.examples)

    def fingerprint(self, data: PyTree) -> None:
        return None

    def prepare(self, layout: Layout, data: PyTree) -> "UserRecipe":
        return self

    def train(
        self,
        jobs: Sequence[Job],
        inputs: PyTree,
        advance: Advance,
        *,
        steps: int | None = None,
        checkpointing: Checkpointing | None = None,
    ) -> Weights:
        distinct = {job.index: job for job in jobs}
        trained = {}
        for index, job in distinct.items():
            x, y = (jax.numpy.asarray(column[job.members]) for column in (self.examples.x, self.examples.y))
            blame = blamed_on("the training function failed", "It takes (key, x, y) and returns the weights.")
            with self._lock, _programs_not_kept(), blame:
                advance(0)
                trained[index] = self.as_weights(
                    self.function(jax.random.wrap_key_data(jax.numpy.asarray(job.random()[0])), x, y)
                )
                if len(self.first_two) < 2:
                    self.first_two[index] = trained[index]
            advance(1 / len(distinct))
        return stack([trained[job.index] for job in jobs])


@contextmanager
def _programs_not_kept() -> Iterator[None]:
    """A function that closes over its records compiles them in, and JAX's cache would write them to the disk."""
    setup = "jax_persistent_cache_min_compile_time_secs"
    before = getattr(jax.config, setup)
    jax.config.update(setup, math.inf)
    try:
        yield
    finally:
        jax.config.update(setup, before)
