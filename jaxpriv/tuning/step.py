"""One update on the one loop, with its rows spread over the devices of all processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from rich.filesize import decimal

from jaxpriv.compute import devices
from jaxpriv.compute.cpu.rewriting import for_cpu
from jaxpriv.compute.fingerprint import fingerprint_operations
from jaxpriv.compute.model import PyTree, Weights
from jaxpriv.compute.placement import devices_of, local_copies, place, put, shardings
from jaxpriv.compute.trees import count_entries
from jaxpriv.cwrf.masks import FrozenState, freeze
from jaxpriv.errors import InputError
from jaxpriv.language.hf.sizing import BYTES_PER_TRAINED_ENTRY
from jaxpriv.training.loop import Batch, Gradient, TrainState, initial_state, run_steps
from jaxpriv.tuning.batches import BatchShape, Pool, pack_update
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.gradients import Noise, Update, plain_gradient, private_gradient
from jaxpriv.tuning.losses import Network, cross_entropy, negative_preference
from jaxpriv.tuning.trainable import Trainable

_SMALLER = (
    "Lower train.batch_size and raise train.accumulation to match, lower train.max_tokens, set train.dtype to "
    "bfloat16, or tune LoRA of a lower rank."
)


class Hyperparameters(NamedTuple):
    """Traced, so that no change to them compiles anything."""

    learning_rate: float
    weight_decay: float
    max_grad_norm: float
    dropout: float
    noise: Noise | None


def shard_rows(pool: Pool, mesh: Mesh) -> Pool:
    return jax.tree.map(partial(put, sharding=NamedSharding(mesh, P(None, ("models", "data")))), pool)


def first_state(start: PyTree, frozen: PyTree, key: jax.Array, mesh: Mesh) -> TrainState:
    """A copy in float32, since steps overwrite their state. The optimizer's zeros are split as the weights are."""
    params = place(jax.tree.map(lambda leaf: np.array(leaf, np.float32), start), local_copies(mesh.shape["data"])[0])
    state = initial_state(Weights(params, {}), _optimizer(Hyperparameters(0, 0, 1, 0, None), frozen), key)
    return place(state, mesh)


def fitting_network(network: Network, *arguments: Any) -> Network:
    """`network`, with rematerialisation if only that fits. `arguments` are those of `take_step`."""
    for each in (network, replace(network, remat=True)):
        memory = take_step.lower(each, *arguments).compile().memory_analysis()
        needed = memory.temp_size_in_bytes if memory else 0
        if needed <= devices.free_device_bytes():
            return each
    raise too_big(needed)


def check_trainable(trained: PyTree, remedy: str) -> None:
    if (
        needed := BYTES_PER_TRAINED_ENTRY * count_entries(trained) // devices_of(trained)
    ) > devices.free_device_bytes():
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
    network: Network, state: TrainState, fixed: PyTree, pool: Pool, parts: jax.Array, hyperparameters: Hyperparameters
) -> TrainState:
    assert network.mesh
    gradient = _gradient(network, fixed, pool, hyperparameters)
    frozen = state.optimizer.mask if isinstance(state.optimizer, FrozenState) else None
    tuned = for_cpu(gradient) if devices.on_cpu() else gradient
    after = run_steps(tuned, _optimizer(hyperparameters, frozen), state, pool, parts[None], 1)
    return jax.lax.with_sharding_constraint(after, shardings(after, network.mesh))


def fingerprint_step(network: Network, trainable: Trainable, frozen: PyTree, *, private: bool) -> str:
    """The traced loss, gradient and optimizer, without what is chosen for the devices, so that any can resume."""
    anywhere = replace(network, remat=False, products="float32", mesh=None, tile=1024)
    # One size stands for all: the operations are the same for any geometry.
    pool, parts = pack_update([[Example(np.arange(2), np.ones(1, bool))]], BatchShape(1, 1, 8, 2), "tokens")
    hyperparameters = jax.tree.map(np.float32, Hyperparameters(0, 0, 0, 0, Noise(0, 0, 0) if private else None))
    return fingerprint_operations(
        _first_step, anywhere, trainable.start, trainable.fixed, frozen, pool, parts, hyperparameters
    )


def _first_step(
    network: Network,
    start: PyTree,
    fixed: PyTree,
    frozen: PyTree,
    pool: Pool,
    parts: jax.Array,
    hyperparameters: Hyperparameters,
) -> TrainState:
    optimizer = _optimizer(hyperparameters, frozen)
    state = initial_state(Weights(optax.tree.cast(start, np.float32), {}), optimizer, jax.random.key(0))
    return run_steps(_gradient(network, fixed, pool, hyperparameters), optimizer, state, pool, parts[None], 1)


def _gradient(network: Network, fixed: PyTree, pool: Pool, hyperparameters: Hyperparameters) -> Gradient:
    def gradient(state: TrainState, batch: Batch) -> tuple[tuple[jax.Array, PyTree], PyTree]:
        arguments = (
            network,
            state.weights.params,
            fixed,
            Update(pool, batch.rows, hyperparameters.dropout, state.step_key()),
        )
        plain = negative_preference if network.npo else cross_entropy
        loss, grads = (
            private_gradient(*arguments, hyperparameters.noise)
            if hyperparameters.noise
            else plain_gradient(*arguments, plain)
        )
        return (loss, {}), grads

    return gradient


def _optimizer(hyperparameters: Hyperparameters, frozen: PyTree) -> optax.GradientTransformation:
    optimizer = optax.chain(
        optax.clip_by_global_norm(hyperparameters.max_grad_norm),
        optax.adamw(hyperparameters.learning_rate, weight_decay=hyperparameters.weight_decay),
    )
    return optimizer if frozen is None else freeze(optimizer, frozen)
