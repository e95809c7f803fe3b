"""The one training loop. Methods differ in their objective, their optimizer and which rows they feed it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxpriv.core.model import PyTree, Weights

# (params, state, batch, key) to the loss and the next state.
Objective = Callable[[PyTree, PyTree, PyTree, jax.Array], tuple[jax.Array, PyTree]]


class TrainState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    key_data: jax.Array
    step: jax.Array
    loss: jax.Array


def initial_state(weights: Weights, optimizer: optax.GradientTransformation, key: jax.Array) -> TrainState:
    return TrainState(weights, optimizer.init(weights.params), jax.random.key_data(key), jnp.int32(0), jnp.float32(0))


def run_steps(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    data: PyTree,
    rows: jax.Array,
    count: jax.Array,
) -> TrainState:
    """Takes a step on each of the first `count` batches in `rows` [steps, batch size].

    `count` is traced, so one compiled program serves any number of steps, however they are split into calls.
    """

    def step(index: jax.Array, state: TrainState) -> TrainState:
        batch = jax.tree.map(lambda column: column.at[rows[index]].get(mode="promise_in_bounds"), data)
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key_data), state.step)
        params, model_state = state.weights
        (loss, model_state), grads = jax.value_and_grad(objective, has_aux=True)(params, model_state, batch, key)
        updates, optimizer_state = optimizer.update(grads, state.optimizer, params)
        weights = Weights(optax.apply_updates(params, updates), model_state)
        return TrainState(weights, optimizer_state, state.key_data, state.step + 1, loss.astype(jnp.float32))

    return jax.lax.fori_loop(0, count, step, state)


def shuffled_batches(members: np.ndarray, batch_size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless full batches from one shuffle of the members after another, so that none is padded or dropped."""
    waiting = members[:0]
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, random.permutation(members)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
