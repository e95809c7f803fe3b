"""A convolution in the form that is fastest on a CPU.

XLA turns a convolution into channels-last form only outside loops. Inside one, any other form, such as that of
every gradient, falls to a kernel ten to twenty times slower.
"""

from typing import Any

import jax
import numpy as np
from jax import lax


def convolve(x: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    # Each spec lists the axes as (batch or output features, features, spatial...).
    x_spec, kernel_spec, out_spec = params["dimension_numbers"]
    last = x.ndim - 1
    plain = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(plain, (last, last - 1, *range(last - 1)), plain)
    out = lax.conv_general_dilated_p.bind(
        x.transpose(x_spec[0], *x_spec[2:], x_spec[1]),
        kernel.transpose(*kernel_spec[2:], kernel_spec[1], kernel_spec[0]),
        **params | {"dimension_numbers": numbers, "out_sharding": None},
    )
    return out.transpose(np.argsort((out_spec[0], *out_spec[2:], out_spec[1])).tolist())
