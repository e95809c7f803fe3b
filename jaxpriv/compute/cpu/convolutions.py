"""A convolution in the form that is fastest on a CPU.

XLA turns a convolution into channels-last form only outside loops. Inside one, any other form, such as that of
every gradient, falls to a kernel ten to twenty times slower. Some kinds have a faster form still.
"""

import itertools
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpriv.compute.cpu import winograd
from jaxpriv.compute.cpu.switch import Rewrite, is_on

# With fewer, Winograd's transforms cost more to run or to compile than they save.
_FEWEST_CHANNELS = 32
_FEWEST_PRODUCTS = 2**28
# Patches pay for an output of up to 7 x 7, if it is in groups.
_LARGEST_WINDOW = 49
_SPACINGS = ("window_strides", "lhs_dilation", "rhs_dilation")


def convolve(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    """What `lax.conv_general_dilated_p` gives with these `params`."""
    # Each spec lists the axes as (batch or output features, features, spatial...).
    x_spec, kernel_spec, out_spec = params["dimension_numbers"]
    last = x.ndim - 1
    plain = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(plain, (last, last - 1, *range(last - 1)), plain)
    out = _channels_last(
        x.transpose(x_spec[0], *x_spec[2:], x_spec[1]),
        kernel.transpose(*kernel_spec[2:], kernel_spec[1], kernel_spec[0]),
        params | {"dimension_numbers": numbers, "out_sharding": None},
    )
    return out.transpose(np.argsort((out_spec[0], *out_spec[2:], out_spec[1])).tolist())


def _channels_last(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    """`x` is [batch, rows, columns, features] and `kernel` is [rows, columns, in, out], for an image."""
    out = jax.eval_shape(partial(_direct, params=params), x, kernel)
    strided, spread, dilated = (max(params[name], default=1) > 1 for name in _SPACINGS)
    in_float32 = x.dtype == out.dtype == np.float32
    if x.ndim != 4 or strided or spread or params["batch_group_count"] > 1 or not in_float32:
        return _direct(x, kernel, params)

    # In a kernel's gradient the records are the features, and the output is the size of that kernel.
    window = out.shape[1:3]
    grouped = params["feature_group_count"] > 1
    small_output = math.prod(window) <= _LARGEST_WINDOW < math.prod(kernel.shape[:2]) * 4
    if is_on(Rewrite.PATCHES) and small_output and grouped:
        return _by_group(x, kernel, params, out)

    if not grouped and not dilated and out.size * math.prod(kernel.shape[:3]) >= _FEWEST_PRODUCTS:
        padding = params["padding"]
        if is_on(Rewrite.WINOGRAD) and kernel.shape[:2] == (3, 3) and min(kernel.shape[2:]) >= _FEWEST_CHANNELS:
            return winograd.convolve(x, kernel, padding)
        if is_on(Rewrite.WINOGRAD_GRADIENT) and window == (3, 3) and min(len(x), kernel.shape[3]) >= _FEWEST_CHANNELS:
            gradient = winograd.kernel_gradient(x.transpose(3, 1, 2, 0), kernel.transpose(2, 0, 1, 3), padding)
            return gradient.transpose(2, 0, 1, 3)
    return _direct(x, kernel, params)


def _direct(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    return lax.conv_general_dilated_p.bind(x, kernel, **params)


def _by_group(x: jax.Array, kernel: jax.Array, params: dict[str, Any], out: jax.ShapeDtypeStruct) -> jax.Array:
    """For a small output in groups, as in each record's own gradient: one product of patches for each group."""
    groups = params["feature_group_count"]
    down, across = params["rhs_dilation"]
    rows, columns, inner, _ = kernel.shape
    x = x.reshape(*x.shape[:3], groups, inner).transpose(3, 0, 4, 1, 2)
    x = lax.pad(x, np.float32(0), [(low, high, 0) for low, high in ((0, 0), (0, 0), (0, 0), *params["padding"])])
    # Laid out once in the product's own order, so that each patch is a copy of whole rows.
    x = lax.optimization_barrier(x)
    patches = [
        x[..., row::down, column::across][..., :rows, :columns]
        for row, column in itertools.product(*map(range, out.shape[1:3]))
    ]
    by_group = kernel.reshape(rows, columns, inner, groups, -1).transpose(3, 2, 0, 1, 4)
    summed = inner * rows * columns
    products = jnp.concatenate(patches, 1).reshape(groups, -1, summed) @ by_group.reshape(groups, summed, -1)
    return products.reshape(groups, len(patches), out.shape[0], -1).transpose(2, 1, 0, 3).reshape(out.shape)
