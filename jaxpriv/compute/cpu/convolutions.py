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

# With fewer, Winograd's transforms cost more to run or to compile than they save.
_FEWEST_CHANNELS, _FEWEST_PRODUCTS = 32, 2**28
_LARGEST_WINDOW = 49
_SPACINGS = ("window_strides", "lhs_dilation", "rhs_dilation")


def convolve(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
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
    out = jax.eval_shape(partial(_direct, params=params), x, kernel)
    groups, padding = params["feature_group_count"], params["padding"]
    strided, spread, dilated = (max(params[name], default=1) > 1 for name in _SPACINGS)
    if x.ndim != 4 or strided or params["batch_group_count"] > 1 or {x.dtype, out.dtype} != {np.dtype(np.float32)}:
        return _direct(x, kernel, params)
    if spread:
        return _direct(x, kernel, params) if dilated else _by_phase(x, kernel, params, out)
    # In a kernel's gradient the records are the features, and the output is the size of that kernel.
    window = out.shape[1:3]
    if (groups > 1 or len(x) < 8) and math.prod(window) <= _LARGEST_WINDOW < math.prod(kernel.shape[:2]) * 4:
        return _by_group(x, kernel, params, out)
    if groups == 1 and not dilated and out.size * math.prod(kernel.shape[:3]) >= _FEWEST_PRODUCTS:
        if kernel.shape[:2] == (3, 3) and min(kernel.shape[2:]) >= _FEWEST_CHANNELS:
            return winograd.convolve(x, kernel, padding)
        if window == (3, 3) and min(len(x), kernel.shape[3]) >= _FEWEST_CHANNELS:
            found = winograd.kernel_gradient(x.transpose(3, 1, 2, 0), kernel.transpose(2, 0, 1, 3), padding)
            return found.transpose(2, 0, 1, 3)
    return _direct(x, kernel, params)


def _direct(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    return lax.conv_general_dilated_p.bind(x, kernel, **params)


def _by_phase(x: jax.Array, kernel: jax.Array, params: dict[str, Any], out: jax.ShapeDtypeStruct) -> jax.Array:
    """For an input spread out with zeros, as in a strided layer's gradient. No phase multiplies them."""
    steps = params["lhs_dilation"]
    counts = [math.ceil(size / step) for size, step in zip(out.shape[1:3], steps, strict=True)]

    def of_phase(phase: tuple[int, ...]) -> jax.Array:
        taps, padding = kernel, []
        for axis, (step, (low, _)) in enumerate(zip(steps, params["padding"], strict=True)):
            skipped, first = divmod(low - phase[axis], step)
            if first >= taps.shape[axis]:
                return jnp.zeros((len(x), *counts, out.shape[3]))
            taps = lax.slice_in_dim(taps, first, None, step, axis)
            padding.append((skipped, counts[axis] + taps.shape[axis] - 1 - x.shape[axis + 1] - skipped))
        return _direct(x, taps, params | {"lhs_dilation": (1, 1), "padding": tuple(padding)})

    rows = [jnp.stack([of_phase((row, column)) for column in range(steps[1])], 3) for row in range(steps[0])]
    return jnp.stack(rows, 2).reshape(len(x), counts[0] * steps[0], -1, out.shape[3])[:, : out.shape[1], : out.shape[2]]


def _by_group(x: jax.Array, kernel: jax.Array, params: dict[str, Any], out: jax.ShapeDtypeStruct) -> jax.Array:
    """For a small output in groups, as in each record's own gradient: one product of patches for each group."""
    groups, (down, across) = params["feature_group_count"], params["rhs_dilation"]
    rows, columns, inner, _ = kernel.shape
    x = x.reshape(*x.shape[:3], groups, inner).transpose(3, 0, 4, 1, 2)
    x = lax.pad(x, np.float32(0), [(low, high, 0) for low, high in ((0, 0), (0, 0), (0, 0), *params["padding"])])
    # Laid out once in the product's own order, so that each patch is a copy of whole rows.
    x = lax.optimization_barrier(x)
    patches = [
        x[..., row::down, column::across][..., :rows, :columns]
        for row, column in itertools.product(*map(range, out.shape[1:3]))
    ]
    change = kernel.reshape(rows, columns, inner, groups, -1).transpose(3, 2, 0, 1, 4)
    summed = inner * rows * columns
    found = jnp.concatenate(patches, 1).reshape(groups, -1, summed) @ change.reshape(groups, summed, -1)
    return found.reshape(groups, len(patches), out.shape[0], -1).transpose(2, 1, 0, 3).reshape(out.shape)
