"""Gradients of single records."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxpriv.core.model import PyTree

ExampleLoss = Callable[[PyTree, PyTree], jax.Array]


def per_example_grads(loss: ExampleLoss) -> Callable[[PyTree, PyTree], PyTree]:
    """Turns `loss(params, one_example)` into a function of `(params, batch)` that gives each example's gradient.

    Every leaf of the result gains a leading axis of examples. It works under `jit` and `vmap`.

    >>> squared_error = lambda w, example: (w * example[0] - example[1]) ** 2
    >>> per_example_grads(squared_error)(2.0, (jnp.array([1.0, 3.0]), jnp.array([0.0, 5.0]))).tolist()
    [4.0, 6.0]
    """
    return jax.vmap(jax.grad(loss), in_axes=(None, 0))


def per_example_grad_norms(loss: ExampleLoss, params: PyTree, batch: PyTree) -> jax.Array:
    """The length of each of `per_example_grads`, all leaves as one vector.

    A dense layer's gradient for one example is an outer product, whose length is the product of its factors'
    lengths. Such leaves are found in the traced computation, and never formed.
    """
    traced = jax.make_jaxpr(per_example_grads(loss))(params, batch)
    makers = {var: eqn for eqn in traced.jaxpr.eqns for var in eqn.outvars}
    factors = [_outer_factors(leaf, makers) or [(leaf, 0)] for leaf in traced.jaxpr.outvars]
    wanted = [var for leaf in factors for var, _ in leaf]
    jaxpr = traced.jaxpr.replace(outvars=wanted, debug_info=traced.jaxpr.debug_info.with_unknown_names())
    values = iter(jax.core.eval_jaxpr(jaxpr, traced.consts, *jax.tree.leaves((params, batch))))

    def squared_length(value: jax.Array, axis: int) -> jax.Array:
        return jnp.square(value.astype(jnp.float32)).sum([other for other in range(value.ndim) if other != axis])

    return jnp.sqrt(sum(math.prod(squared_length(next(values), axis) for _, axis in leaf) for leaf in factors))


def _outer_factors(var: Any, makers: dict[Any, core.JaxprEqn]) -> list[tuple[Any, int]] | None:
    """If `var` is one outer product per example: its two factors, each with its axis of examples."""
    axis = 0
    while isinstance(var, core.Var) and (eqn := makers.get(var)):
        if eqn.primitive is core.primitives.transpose_p:
            var, axis = eqn.invars[0], eqn.params["permutation"][axis]
            continue
        if eqn.primitive is core.primitives.dot_general_p:
            (summed, _), (left, right) = eqn.params["dimension_numbers"]
            first: Any = eqn.invars[0].aval
            if axis == 0 and len(left) == 1 and all(first.shape[each] == 1 for each in summed):
                return [(eqn.invars[0], left[0]), (eqn.invars[1], right[0])]
        break
    return None
