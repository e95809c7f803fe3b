"""Training on the loop as a recipe, from fresh weights or from an earlier stage's."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxpriv.compute.devices import Layout, Program, compile_for_group
from jaxpriv.compute.fingerprint import fingerprint, fingerprint_computation
from jaxpriv.compute.model import Model, PyTree, Weights
from jaxpriv.compute.trees import by_path, from_paths, stack, unstack
from jaxpriv.errors import DivergedError, blamed_on
from jaxpriv.inputs.labelled.plan import model_name
from jaxpriv.progress import Advance
from jaxpriv.seeds import Purpose
from jaxpriv.training.loop import TrainState, initial_state, run_steps
from jaxpriv.training.method import Method
from jaxpriv.training.recipe import KEY_DATA, Job

DIVERGENCE_REMEDY = (
    "That says nothing about privacy. Lower train.learning_rate, or set data.scale to standard if the inputs are large."
)

# A call is long enough to hide its overhead, and short enough for progress and Ctrl-C to get through.
_MOST_STEPS_PER_CALL = 256
_SECONDS_PER_CALL = 1.0


def fresh_weights(model: Model, key_data: jax.Array, data: PyTree) -> tuple[Weights, jax.Array]:
    """Where a job starts, and the key that is left for its training."""
    init_key, train_key = jax.random.split(jax.random.wrap_key_data(key_data))
    # Zeros, so that no layer that initialises from its input can see a non-member.
    return model.init(init_key, jnp.zeros_like(data[0][:2])), train_key


@dataclass(frozen=True)
class Training:
    """`resume(key, *given)` makes the first state from what the recipe `takes`. Without it, the weights are fresh."""

    method: Method
    optimizer: optax.GradientTransformation
    takes: tuple[PyTree, ...] = ()
    resume: Callable[..., TrainState] | None = None

    @property
    def steps(self) -> int:
        return self.method.setup.steps

    @property
    def records_seen(self) -> int:
        return self.steps * self.method.setup.batch_size

    def fingerprint(self, data: PyTree) -> str:
        with blamed_on(
            "a training step failed", "Check your model, optimizer, loss(outputs, labels) and augment(key, batch)."
        ):
            start = fingerprint_computation(self._start, (KEY_DATA, self.takes), data)
            advance = fingerprint_computation(self._advance, *self._step_shapes(data))
        # The sampling rate acts on the host, so no trace holds it.
        return fingerprint(start, advance, self.steps, *[repr(dp.sampling_rate)] if (dp := self.method.dp) else [])

    def prepare(self, layout: Layout, data: PyTree) -> "LoopTrainer":
        with ThreadPoolExecutor(1) as background:
            start = background.submit(compile_for_group, self._start, (KEY_DATA, self.takes), data, layout, brief=True)
            advance = compile_for_group(self._advance, *self._step_shapes(data), layout, donate=True)
            return LoopTrainer(self, layout, data, start.result(), advance)

    def _start(self, own: PyTree, data: PyTree) -> TrainState:
        key_data, given = own
        if self.resume:
            return self.resume(jax.random.wrap_key_data(key_data), *given)
        weights, key = fresh_weights(self.method.setup.model, key_data, data)
        return initial_state(weights, self.optimizer, key)

    def _advance(self, own: PyTree, shared: PyTree) -> PyTree:
        (state, rows), (data, count) = own, shared
        return run_steps(self.method.gradient, self.optimizer, state, data, rows, count), rows

    def _step_shapes(self, data: PyTree) -> tuple[PyTree, PyTree]:
        state = jax.eval_shape(self._start, (KEY_DATA, self.takes), data)
        rows = jax.ShapeDtypeStruct((_MOST_STEPS_PER_CALL, self.method.width), np.int32)
        return (state, rows), (data, jax.ShapeDtypeStruct((), np.int32))


class States(Protocol):
    """Where a group's unfinished models are kept, as the arrays of their `TrainState`."""

    def load(self, job: Job) -> dict[str, np.ndarray] | None: ...
    def due(self) -> bool: ...
    def save(self, states: dict[Job, dict[str, np.ndarray]]) -> None: ...


@dataclass(frozen=True)
class LoopTrainer:
    """With `states`, it resumes from them, and saves when they are due or `advance` cancels the work."""

    recipe: Training
    layout: Layout
    data: PyTree
    start: Program
    advance: Program
    states: States | None = None

    @property
    def working_bytes(self) -> int:
        return self.advance.working_bytes

    def train(self, jobs: Sequence[Job], given: PyTree, advance: Advance, *, steps: int | None = None) -> Weights:
        method, purpose = self.recipe.method, Purpose.FINE_TUNING if self.recipe.resume else Purpose.MODEL
        keys, randoms = zip(*(job.random(purpose) for job in jobs), strict=True)
        state = self.start.run(self.layout.spread((np.stack(keys), given)), self.data)
        # Models that were saved at different steps wait, and each joins when the group reaches its step.
        waiting = {job: found for job in set(jobs) if self.states and (found := self.states.load(job))}
        done = min(int(waiting[job]["step"]) if job in waiting else 0 for job in jobs)
        streams = [
            itertools.islice(method.batches(job.members, random), done, None)
            for job, random in zip(jobs, randoms, strict=True)
        ]
        total, count = self.recipe.steps if steps is None else steps, 2
        advance(done / max(total, 1))
        while True:
            if joining := {job: waiting.pop(job) for job in list(waiting) if waiting[job]["step"] == done}:
                state = self._joined(state, jobs, joining)
            if done == total:
                return state.weights
            count = min(count, total - done, *(int(own["step"]) - done for own in waiting.values()))
            began = time.perf_counter()
            rows = np.zeros((len(jobs), _MOST_STEPS_PER_CALL, method.width), np.int32)
            rows[:, :count] = [list(itertools.islice(stream, count)) for stream in streams]
            state, _ = self.advance.run((state, self.layout.spread(rows)), (self.data, np.int32(count)))
            done += count
            running = {job: row for row, job in enumerate(jobs) if job not in waiting}
            _check_losses(np.asarray(state.loss), running, done)
            try:
                advance(count / total)
            except CancelledError:
                self._save(state, running)
                raise
            count = int(np.clip(count * _SECONDS_PER_CALL / (time.perf_counter() - began), 1, _MOST_STEPS_PER_CALL))
            if self.states and done < total and self.states.due():
                self._save(state, running)

    def _save(self, state: TrainState, rows: dict[Job, int]) -> None:
        if self.states:
            each = unstack(_keyless(state), self.layout.size)
            self.states.save({job: by_path(each[row]) for job, row in rows.items()})

    def _joined(self, state: TrainState, jobs: Sequence[Job], saved: dict[Job, dict[str, np.ndarray]]) -> TrainState:
        each = unstack(_keyless(state), len(jobs))
        each = [from_paths(saved[job], own) if job in saved else own for job, own in zip(jobs, each, strict=True)]
        return self.layout.spread(stack(each)._replace(key_data=state.key_data))


def _keyless(state: TrainState) -> PyTree:
    """A job draws its key again, and a secret one's would give its noise away."""
    return state._replace(key_data=None)  # type: ignore[arg-type]


def _check_losses(losses: np.ndarray, rows: dict[Job, int], step: int) -> None:
    for job, row in rows.items():
        if not np.isfinite(losses[row]):
            raise DivergedError(
                f"{model_name(job.index)} diverged: its loss was {losses[row]} by step {step}. {DIVERGENCE_REMEDY}"
            )
