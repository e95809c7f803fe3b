"""Keeps convolutions on XLA's fast CPU kernels, in any model.

XLA turns a convolution into channels-last form only outside loops. Inside one, any other form, such as that of
every gradient, falls to a kernel ten to twenty times slower. So the traced program is rewritten here.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

_CONVOLUTION = core.primitives.conv_general_dilated_p


def has_convolution(jaxpr: core.Jaxpr) -> bool:
    return any(eqn.primitive is _CONVOLUTION or any(map(has_convolution, _inner(eqn))) for eqn in jaxpr.eqns)


def with_channels_last(function: Callable[..., Any], if_any: Callable[[], None] = lambda: None) -> Callable[..., Any]:
    """Wraps a function of pytrees in `channels_last`. Tracing it calls `if_any` if there is a convolution."""

    def rewritten(*arguments: Any) -> Any:
        traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        if has_convolution(traced.jaxpr):
            if_any()
        leaves = jax.core.eval_jaxpr(channels_last(traced.jaxpr), traced.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return rewritten


def channels_last(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """The same computation, with every convolution in NHWC form between transposes."""

    def rewrite_param(value: Any) -> Any:
        if isinstance(value, core.Jaxpr):
            return channels_last(value)
        if isinstance(value, core.ClosedJaxpr):
            return value.replace(jaxpr=channels_last(value.jaxpr))
        return tuple(map(rewrite_param, value)) if type(value) is tuple else value

    def rewrite(eqn: core.JaxprEqn) -> core.JaxprEqn:
        if eqn.primitive is not _CONVOLUTION:
            return eqn.replace(params={name: rewrite_param(value) for name, value in eqn.params.items()})
        convolve = jax.jit(functools.partial(_convolve, params=eqn.params))
        (call,) = jax.make_jaxpr(convolve)(*(var.aval for var in eqn.invars)).jaxpr.eqns
        return call.replace(invars=eqn.invars, outvars=eqn.outvars)

    return jaxpr.replace(eqns=[rewrite(eqn) for eqn in jaxpr.eqns]) if has_convolution(jaxpr) else jaxpr


def _inner(eqn: core.JaxprEqn) -> Iterator[core.Jaxpr]:
    for value in jax.tree.leaves(eqn.params):
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            yield value if isinstance(value, core.Jaxpr) else value.jaxpr


def _convolve(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    # Each spec lists the axes as (batch or output features, features, spatial...).
    x_spec, kernel_spec, out_spec = params["dimension_numbers"]
    last = x.ndim - 1
    plain = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(plain, (last, last - 1, *range(last - 1)), plain)
    out = _CONVOLUTION.bind(
        x.transpose(x_spec[0], *x_spec[2:], x_spec[1]),
        kernel.transpose(*kernel_spec[2:], kernel_spec[1], kernel_spec[0]),
        **params | {"dimension_numbers": numbers, "out_sharding": None},
    )
    return out.transpose(np.argsort((out_spec[0], *out_spec[2:], out_spec[1])).tolist())
