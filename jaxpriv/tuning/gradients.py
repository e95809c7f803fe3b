"""An update's gradient, summed over its micro-batches: plain, or clipped by unit and with noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxpriv.compute.model import PyTree
from jaxpriv.compute.rows import take
from jaxpriv.defenses.dp_sgd import noisy_mean
from jaxpriv.language import lora
from jaxpriv.tuning.batches import Pool
from jaxpriv.tuning.losses import Network, cross_entropy
from jaxpriv.tuning.trainable import merge_variables

Loss = Callable[[Network, lora.Variables, Pool], jax.Array]


class Noise(NamedTuple):
    """`expected` is the mean number of units in an update."""

    clip: float
    multiplier: float
    expected: float


class Update(NamedTuple):
    """`parts` lists the micro-batches of `pool` that are in use, followed by -1."""

    pool: Pool
    parts: Any
    dropout: float
    key: jax.Array


def plain_gradient(
    network: Network, trained: PyTree, fixed: PyTree, update: Update, loss: Loss = cross_entropy
) -> tuple[jax.Array, PyTree]:
    def add(index: jax.Array, totals: PyTree) -> PyTree:
        part, dropout = take(update.pool, update.parts[index]), _dropout(network, fixed, update, index)
        found = jax.value_and_grad(lambda own: loss(network, merge_variables(fixed, dropout, own), part))(trained)
        return optax.tree.add(totals, found)

    return jax.lax.fori_loop(0, (update.parts >= 0).sum(), add, (jnp.float32(0), optax.tree.zeros_like(trained)))


def private_gradient(
    network: Network, trained: PyTree, fixed: PyTree, update: Update, noise: Noise
) -> tuple[jax.Array, PyTree]:
    """For LoRA. The loss is the units' mean, which has no noise and only serves to notice divergence."""
    batch_key, noise_key = jax.random.split(update.key)
    loss, total = clipped_sum(network, trained, fixed, update._replace(key=batch_key), noise.clip)
    grads = noisy_mean(total, noise_key, noise.clip * noise.multiplier, noise.expected)
    return loss / jnp.maximum(update.pool.weights.sum(), 1), grads


def clipped_sum(network: Network, trained: PyTree, fixed: PyTree, update: Update, clip: float) -> PyTree:
    """The sums of the units' losses and of their clipped gradients. A unit that spans micro-batches is carried on."""

    def over_slots(weights: jax.Array, leaf: jax.Array) -> jax.Array:
        # An accelerator's default rounding could carry a clipped gradient past its bound.
        return jnp.tensordot(weights, leaf, 1, precision="highest")

    def add(index: jax.Array, totals: PyTree) -> PyTree:
        (loss, total, carried), part = totals, take(update.pool, update.parts[index])
        value, by_record = _by_record(
            network, trained, merge_variables(fixed, _dropout(network, fixed, update, index)), part
        )
        owners = jax.nn.one_hot(part.units, len(part.units), axis=0)
        by_unit = jax.tree.map(lambda leaf, open_: over_slots(owners, leaf).at[0].add(open_), by_record, carried)
        norms = jnp.sqrt(sum(jnp.square(leaf).sum(range(1, leaf.ndim)) for leaf in jax.tree.leaves(by_unit)))
        factors = jnp.where(part.goes_on, 0, clip / jnp.maximum(norms, clip))
        clipped = jax.tree.map(lambda leaf: over_slots(factors, leaf), by_unit)
        carried = jax.tree.map(lambda leaf: over_slots(part.goes_on.astype(jnp.float32), leaf), by_unit)
        return loss + value, optax.tree.add(total, clipped), carried

    zeros = optax.tree.zeros_like(trained)
    return jax.lax.fori_loop(0, (update.parts >= 0).sum(), add, (jnp.float32(0), zeros, zeros))[:2]


def _by_record(network: Network, trained: PyTree, fixed: PyTree, part: Pool) -> tuple[jax.Array, PyTree]:
    """The loss, and each slot's gradient on a new first axis."""
    rows, factors = len(part.ids), lora.modules(trained["lora"])
    slots = len(part.units) // rows
    owner = jax.nn.one_hot(part.segments - 1, slots)

    def loss(taps: PyTree) -> jax.Array:
        extra = {
            module: {f"{name}_by_record": tap for name, tap in own.items()}
            | {"owner": jnp.broadcast_to(owner, (*factors[module]["up"].shape[:-2], *owner.shape))}
            for module, own in lora.modules(taps["lora"]).items()
        }
        return cross_entropy(network, merge_variables(fixed, trained, {"lora": lora.nested(extra)}), part)

    taps = jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape[:-2], rows, slots, *leaf.shape[-2:])), trained)
    value, found = jax.value_and_grad(loss)(taps)
    return value, jax.tree.map(
        lambda leaf: jnp.moveaxis(leaf.reshape(*leaf.shape[:-4], rows * slots, *leaf.shape[-2:]), -3, 0), found
    )


def _dropout(network: Network, fixed: PyTree, update: Update, part: jax.Array) -> PyTree:
    """A rate and a key for each adapted module in each layer."""
    if not network.dropout:
        return {}
    scales = {module: own["scale"] for module, own in lora.modules(fixed["lora"]).items()}
    keys = jax.random.split(jax.random.fold_in(update.key, part), len(scales))
    extra = {
        module: {
            "dropout": jnp.full(scale.shape, update.dropout),
            "key": jax.random.key_data(jax.random.split(key, scale.shape)),
        }
        for key, (module, scale) in zip(keys, scales.items(), strict=True)
    }
    return {"lora": lora.nested(extra)}
