"""Replacing the operations that XLA runs slowly on a CPU, in any traced function.

It is done after differentiation, and after a recipe's fingerprint is taken, so no model needs to know of it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
from jax.extend import core

from jaxpriv.compute.cpu import convolutions, threefry

_CONVOLUTION = core.primitives.conv_general_dilated_p


def has_convolution(jaxpr: core.Jaxpr, *, grouped: bool = False) -> bool:
    found = (eqn.params for eqn in _equations(jaxpr) if eqn.primitive is _CONVOLUTION)
    return any(not grouped or each["feature_group_count"] * each["batch_group_count"] > 1 for each in found)


def for_cpu(function: Callable[..., Any], if_convolution: Callable[[], None] = lambda: None) -> Callable[..., Any]:
    """Wraps a function of pytrees. Tracing it calls `if_convolution` if it has one."""

    def rewritten(*arguments: Any) -> Any:
        traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        if has_convolution(traced.jaxpr):
            if_convolution()
        leaves = jax.core.eval_jaxpr(_rewrite(traced.jaxpr), traced.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return rewritten


def _replacement(eqn: core.JaxprEqn) -> Callable[..., jax.Array] | None:
    if eqn.primitive is _CONVOLUTION:
        return partial(convolutions.convolve, params=eqn.params)
    if eqn.primitive is core.primitives.random_bits_p:
        form = {name: eqn.params[name] for name in ("bit_width", "shape")}
        return partial(threefry.random_bits, **form) if threefry.applies(eqn.invars[0].aval, **form) else None
    return None


def _rewrite(jaxpr: core.Jaxpr) -> core.Jaxpr:
    def rewrite_param(value: Any) -> Any:
        if isinstance(value, core.Jaxpr):
            return _rewrite(value)
        if isinstance(value, core.ClosedJaxpr):
            return value.replace(jaxpr=_rewrite(value.jaxpr))
        return tuple(map(rewrite_param, value)) if type(value) is tuple else value

    def rewrite(eqn: core.JaxprEqn) -> core.JaxprEqn:
        if not (replacement := _replacement(eqn)):
            return eqn.replace(params={name: rewrite_param(value) for name, value in eqn.params.items()})
        (call,) = jax.make_jaxpr(jax.jit(replacement))(*(var.aval for var in eqn.invars)).jaxpr.eqns
        return call.replace(invars=eqn.invars, outvars=eqn.outvars)

    changes = any(map(_replacement, _equations(jaxpr)))
    return jaxpr.replace(eqns=[rewrite(eqn) for eqn in jaxpr.eqns]) if changes else jaxpr


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for eqn in jaxpr.eqns:
        yield eqn
        for value in jax.tree.leaves(eqn.params):
            if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
                yield from _equations(value if isinstance(value, core.Jaxpr) else value.jaxpr)
