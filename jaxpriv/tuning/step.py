"""One update on the one loop, with its rows spread over the local devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from rich.filesize import decimal

from jaxpriv.core import devices
from jaxpriv.core.model import PyTree, Weights
from jaxpriv.core.trees import count_entries
from jaxpriv.cwrf.masks import FrozenState, freeze
from jaxpriv.errors import InputError
from jaxpriv.training.loop import Batch, TrainState, initial_state, run_steps
from jaxpriv.tuning.batches import Pool
from jaxpriv.tuning.gradients import Noise, Update, plain_gradient, private_gradient
from jaxpriv.tuning.losses import Network, cross_entropy, negative_preference

# Weights, two moments, a gradient and its sum, in float32.
_BYTES_PER_TRAINED_ENTRY = 20
_SMALLER = (
    "Lower train.batch_size and raise train.accumulation to match, lower train.max_tokens, set train.dtype to "
    "bfloat16, or tune LoRA of a lower rank."
)


class Knobs(NamedTuple):
    """Traced, so that no change to them compiles anything."""

    learning_rate: float
    weight_decay: float
    max_grad_norm: float
    dropout: float
    noise: Noise | None


def everywhere(tree: PyTree) -> PyTree:
    """A whole copy on each device. An array that is there already is not copied."""
    return jax.device_put(tree, NamedSharding(_mesh(), P()))


def by_rows(pool: Pool) -> Pool:
    return jax.device_put(pool, NamedSharding(_mesh(), P(None, "data")))


def first_state(start: PyTree, frozen: PyTree, key: jax.Array) -> TrainState:
    """A copy in float32, since steps overwrite their state."""
    params = jax.tree.map(lambda leaf: np.array(leaf, np.float32), start)
    return everywhere(initial_state(Weights(params, {}), _optimizer(Knobs(0, 0, 1, 0, None), frozen), key))


def fitting_network(network: Network, *arguments: Any) -> Network:
    """`network`, with rematerialisation if only that fits. `arguments` are those of `take_step`."""
    for each in (network, replace(network, remat=True)):
        memory = take_step.lower(each, *arguments).compile().memory_analysis()
        needed = memory.temp_size_in_bytes if memory else 0
        if needed <= devices.free_device_bytes():
            return each
    raise too_big(needed)


def check_base_fits(size: int) -> None:
    if size > devices.free_device_bytes():
        raise too_big(size, "That is for the base alone. Choose a smaller one, or a copy in bfloat16.")


def check_trainable(trained: PyTree, remedy: str) -> None:
    if (needed := _BYTES_PER_TRAINED_ENTRY * count_entries(trained)) > devices.free_device_bytes():
        raise too_big(needed, remedy)


def too_big(needed: int, remedy: str = _SMALLER) -> InputError:
    free = decimal(devices.free_device_bytes())
    return InputError(f"this tuning needs about {decimal(needed)} of memory on a device, and {free} is free. {remedy}")


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
            raise InputError(f"the tuning ran out of memory. Set train.remat to true. {_SMALLER}") from error
        raise


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def take_step(
    network: Network, state: TrainState, fixed: PyTree, pool: Pool, parts: jax.Array, knobs: Knobs
) -> TrainState:
    def gradient(state: TrainState, batch: Batch) -> tuple[tuple[jax.Array, PyTree], PyTree]:
        arguments = network, state.weights.params, fixed, Update(pool, batch.rows, knobs.dropout, state.step_key())
        plain = negative_preference if network.npo else cross_entropy
        loss, grads = private_gradient(*arguments, knobs.noise) if knobs.noise else plain_gradient(*arguments, plain)
        return (loss, {}), grads

    frozen = state.optimizer.mask if isinstance(state.optimizer, FrozenState) else None
    after = run_steps(gradient, _optimizer(knobs, frozen), state, pool, parts[None], 1)
    return jax.lax.with_sharding_constraint(after, NamedSharding(_mesh(), P()))


def _optimizer(knobs: Knobs, frozen: PyTree) -> optax.GradientTransformation:
    optimizer = optax.chain(
        optax.clip_by_global_norm(knobs.max_grad_norm),
        optax.adamw(knobs.learning_rate, weight_decay=knobs.weight_decay),
    )
    return optimizer if frozen is None else freeze(optimizer, frozen)


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices())[None], ("models", "data"))
