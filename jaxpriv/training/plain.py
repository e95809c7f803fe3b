"""The plain recipe: initialise, then minimise a loss over shuffled batches."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxpriv.core.devices import Layout, Program, compile_for_group
from jaxpriv.core.fingerprint import fingerprint, fingerprint_computation
from jaxpriv.core.model import Model, PyTree, Weights, as_logits
from jaxpriv.core.recipe import Job
from jaxpriv.errors import DivergedError, blamed_on, require
from jaxpriv.progress import Advance
from jaxpriv.training.augment import Augment
from jaxpriv.training.loop import TrainState, initial_state, run_steps, shuffled_batches

Loss = Callable[[jax.Array, jax.Array], jax.Array]

DIVERGENCE_REMEDY = (
    "That says nothing about privacy. Lower train.learning_rate, or set data.scale to standard if the inputs are large."
)

_KEY_DATA = jax.ShapeDtypeStruct((2,), np.uint32)
# A call is long enough to hide its overhead, and short enough for progress and Ctrl-C to get through.
_MOST_STEPS_PER_CALL = 256
_SECONDS_PER_CALL = 1.0


def cross_entropy(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    logits = as_logits(outputs)
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[1]))


@dataclass(frozen=True)
class PlainRecipe:
    model: Model
    optimizer: optax.GradientTransformation
    loss: Loss
    augment: Augment
    steps: int
    batch_size: int

    @property
    def records_seen(self) -> int:
        return self.steps * self.batch_size

    def fingerprint(self, data: PyTree) -> str:
        with blamed_on(
            "a training step failed", "Check your model, optimizer, loss(outputs, labels) and augment(key, batch)."
        ):
            start = fingerprint_computation(self._start, _KEY_DATA, data)
            return fingerprint(start, fingerprint_computation(self._advance, *self._step_shapes(data)), self.steps)

    def prepare(self, layout: Layout, data: PyTree) -> "_PlainTrainer":
        with ThreadPoolExecutor(1) as background:
            start = background.submit(compile_for_group, self._start, _KEY_DATA, data, layout, brief=True)
            advance = compile_for_group(self._advance, *self._step_shapes(data), layout, donate=True)
            return _PlainTrainer(self, layout, data, start.result(), advance)

    def _start(self, key_data: jax.Array, data: PyTree) -> TrainState:
        init_key, train_key = jax.random.split(jax.random.wrap_key_data(key_data))
        # Zeros, so that no layer that initialises from its input can see a non-member.
        weights = self.model.init(init_key, jnp.zeros_like(data[0][:2]))
        return initial_state(weights, self.optimizer, train_key)

    def _advance(self, own: PyTree, shared: PyTree) -> PyTree:
        (state, rows), (data, count) = own, shared
        return run_steps(self._objective, self.optimizer, state, data, rows, count), rows

    def _objective(self, params: PyTree, state: PyTree, batch: PyTree, key: jax.Array) -> tuple[jax.Array, PyTree]:
        x, y = batch
        augment_key, model_key = jax.random.split(key)
        augmented = self.augment(augment_key, x)
        require(
            augmented.shape == x.shape,
            f"the augmentation turns shape {list(x.shape)} into {list(augmented.shape)}. It must keep it.",
        )
        outputs, state = self.model.apply(Weights(params, state), augmented, model_key)
        return jnp.mean(self.loss(outputs, y)), state

    def _step_shapes(self, data: PyTree) -> tuple[PyTree, PyTree]:
        rows = jax.ShapeDtypeStruct((_MOST_STEPS_PER_CALL, self.batch_size), np.int32)
        return (jax.eval_shape(self._start, _KEY_DATA, data), rows), (data, jax.ShapeDtypeStruct((), np.int32))


@dataclass(frozen=True)
class _PlainTrainer:
    recipe: PlainRecipe
    layout: Layout
    data: PyTree
    start: Program
    advance: Program

    @property
    def working_bytes(self) -> int:
        return self.advance.working_bytes

    def train(self, jobs: Sequence[Job], advance: Advance, *, steps: int | None = None) -> Weights:
        keys, randoms = zip(*(job.random() for job in jobs), strict=True)
        batch_size = self.recipe.batch_size
        streams = [shuffled_batches(job.members, batch_size, random) for job, random in zip(jobs, randoms, strict=True)]
        state = self.start.run(self.layout.spread(np.stack(keys)), self.data)
        done, total, count = 0, self.recipe.steps if steps is None else steps, 2
        while count := min(count, total - done):
            began = time.perf_counter()
            rows = np.zeros((len(jobs), _MOST_STEPS_PER_CALL, batch_size), np.int32)
            rows[:, :count] = [list(itertools.islice(stream, count)) for stream in streams]
            state, _ = self.advance.run((state, self.layout.spread(rows)), (self.data, np.int32(count)))
            done += count
            for job, loss in zip(jobs, np.asarray(state.loss), strict=True):
                if not np.isfinite(loss):
                    raise DivergedError(
                        f"model {job.index} diverged: its loss was {loss} by step {done}. {DIVERGENCE_REMEDY}"
                    )
            advance(count / total)
            count = int(np.clip(count * _SECONDS_PER_CALL / (time.perf_counter() - began), 1, _MOST_STEPS_PER_CALL))
        return state.weights
