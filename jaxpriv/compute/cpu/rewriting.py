"""Replacing the operations that XLA runs slowly on a CPU, in any traced function.

It is done after differentiation, and after a recipe's fingerprint is taken, so no model needs to know of it.
`switch.py` turns it off, and `python -m benchmarks.rewrites` times what each rewrite gains.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
from jax.extend import core

from jaxpriv.compute.cpu import convolutions, threefry
from jaxpriv.compute.cpu.switch import Rewrite, is_on

_CONVOLUTION = core.primitives.conv_general_dilated_p


def for_cpu(function: Callable[..., Any], if_convolution: Callable[[], None] = lambda: None) -> Callable[..., Any]:
    """The same function of pytrees, with faster operations. Tracing it calls `if_convolution` if it has one."""

    def rewritten(*arguments: Any) -> Any:
        traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        if has_convolution(traced.jaxpr):
            if_convolution()
        leaves = jax.core.eval_jaxpr(_rewrite(traced.jaxpr), traced.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return rewritten


def has_convolution(jaxpr: core.Jaxpr, *, grouped: bool = False) -> bool:
    """With `grouped`, only one in several groups counts."""
    all_params = [equation.params for equation in equations(jaxpr) if equation.primitive is _CONVOLUTION]
    if grouped:
        return any(params["feature_group_count"] * params["batch_group_count"] > 1 for params in all_params)
    return bool(all_params)


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """All of a traced function's operations, also those inside its loops, branches and calls."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def _replacement(equation: core.JaxprEqn) -> Callable[..., jax.Array] | None:
    """A faster function of the operation's inputs, if there is one."""
    if equation.primitive is _CONVOLUTION and is_on(Rewrite.CHANNELS_LAST):
        return partial(convolutions.convolve, params=equation.params)
    if equation.primitive is core.primitives.random_bits_p and is_on(Rewrite.RANDOM_BITS):
        bit_width, shape = equation.params["bit_width"], equation.params["shape"]
        if threefry.applies(equation.invars[0].aval, bit_width, shape):
            return partial(threefry.random_bits, bit_width=bit_width, shape=shape)
    return None


def _rewrite(jaxpr: core.Jaxpr) -> core.Jaxpr:
    if not any(map(_replacement, equations(jaxpr))):
        return jaxpr
    return jaxpr.replace(eqns=[_rewrite_equation(equation) for equation in jaxpr.eqns])


def _rewrite_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    replacement = _replacement(equation)
    if replacement is None:
        return equation.replace(params={name: _rewrite_param(value) for name, value in equation.params.items()})
    # Under jit, the whole replacement is traced as a single call, which can take the operation's place.
    (call,) = jax.make_jaxpr(jax.jit(replacement))(*(var.aval for var in equation.invars)).jaxpr.eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _rewrite_param(value: Any) -> Any:
    """A loop's body, a call's function and a condition's branches are all parameters of their operation."""
    if isinstance(value, core.Jaxpr):
        return _rewrite(value)
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(value.jaxpr))
    if type(value) is tuple:
        return tuple(map(_rewrite_param, value))
    return value
