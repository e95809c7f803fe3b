"""Any Flax module, linen or NNX, as a `Model`."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx

from jaxpriv.core.model import Model, PyTree, Weights

# The usual names of a module's mode switch, and the value of each in training.
_TRAINING_MODE = {
    "train": True,
    "training": True,
    "is_training": True,
    "is_train": True,
    "deterministic": False,
    "use_running_average": False,
}


def from_linen(module: nn.Module) -> Model:
    """The mode switch may be an argument of `__call__` or a field of the module."""
    arguments = inspect.signature(module.__call__).parameters
    fields = inspect.signature(type(module)).parameters

    def in_mode(training: bool) -> nn.Module:
        return module.clone(**_mode(set(fields) - set(arguments), training))

    def init(key: jax.Array, x: jax.Array) -> Weights:
        # Partitioning annotations name the axes of the user's mesh, and here a model lies whole on one device.
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            boxed = in_mode(False).init(key, x, **_mode(arguments, False))
            variables = dict(nn.meta.unbox(boxed))
        return Weights(variables.pop("params", {}), variables)

    def apply(weights: Weights, x: jax.Array, key: jax.Array | None) -> tuple[Any, PyTree]:
        variables = {"params": weights.params, **weights.state}
        if key is None:
            return in_mode(False).apply(variables, x, **_mode(arguments, False)), weights.state
        # Flax draws every stream that it is not given, such as dropout, from the one named params.
        outputs, state = in_mode(True).apply(
            variables, x, **_mode(arguments, True), rngs={"params": key}, mutable=list(weights.state)
        )
        return outputs, dict(state)

    return Model(init, apply)


def from_nnx(build: Callable[[nnx.Rngs], nnx.Module]) -> Model:
    """Random streams are no part of the weights: each training step seeds them anew from its key."""

    def unsharded(rngs: nnx.Rngs) -> nnx.Module:
        with nnx.use_eager_sharding(False):
            return build(rngs)

    outline = nnx.eval_shape(lambda: unsharded(nnx.Rngs(0)))
    graph, streams = nnx.graphdef(outline), nnx.state(outline, nnx.RngState)

    def init(key: jax.Array, x: jax.Array) -> Weights:
        return nnx_weights(unsharded(nnx.Rngs(key)))

    def apply(weights: Weights, x: jax.Array, key: jax.Array | None) -> tuple[Any, PyTree]:
        training = key is not None
        seed = jax.random.key(0) if key is None else key
        module: Any = nnx.merge(graph, weights.params, weights.state, _seeded(streams, seed), copy=True)
        module.train() if training else module.eval()
        arguments = inspect.signature(module.__call__).parameters
        rngs = {"rngs": nnx.Rngs(seed)} if "rngs" in arguments else {}
        return module(x, **_mode(arguments, training), **rngs), nnx_weights(module).state

    return Model(init, apply)


def nnx_weights(module: nnx.Module) -> Weights:
    params, state = nnx.state(module, nnx.Param), nnx.state(module, nnx.Not((nnx.Param, nnx.RngState)))
    return Weights(nnx.to_pure_dict(params), nnx.to_pure_dict(state))


def _mode(names: Iterable[str], training: bool) -> dict[str, Any]:
    return {name: _TRAINING_MODE[name] == training for name in names if name in _TRAINING_MODE}


def _seeded(streams: nnx.State, key: jax.Array) -> PyTree:
    leaves, structure = jax.tree.flatten(nnx.to_pure_dict(streams))
    return jax.tree.unflatten(
        structure,
        [
            jax.random.split(jax.random.fold_in(key, index), leaf.shape)
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            else jax.numpy.zeros(leaf.shape, leaf.dtype)
            for index, leaf in enumerate(leaves)
        ],
    )
