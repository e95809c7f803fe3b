"""JAX's own random bits, in one pass over memory.

On a CPU, JAX runs Threefry (Salmon et al., SC 2011) as a loop that writes out every fourth round.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
# Fewer cost more to compile than to draw.
_FEWEST = 2**14


def applies(keys: Any, bit_width: int, shape: Sequence[int]) -> bool:
    """Whether the draw is by JAX's default generator, and large enough to gain."""
    usual = jax.threefry_partitionable.value and str(keys.dtype) == "key<fry>"
    return usual and bit_width <= 32 and _FEWEST <= math.prod((*keys.shape, *shape)) < 2**32


def random_bits(keys: jax.Array, bit_width: int, shape: Sequence[int]) -> jax.Array:
    """`jax.random.bits` for each of `keys`."""
    words = jax.random.key_data(keys).reshape(-1, 2)
    schedule = words[:, :1], words[:, 1:], words[:, :1] ^ words[:, 1:] ^ _PARITY
    # The cipher's input is the counter (0, position).
    first = schedule[0]
    second = jnp.arange(math.prod(shape), dtype=jnp.uint32)[None] + schedule[1]
    for block in range(1, 6):
        for turn in _ROTATIONS[(block - 1) % 2]:
            first = first + second
            second = first ^ (second << turn | second >> (32 - turn))
        first = first + schedule[block % 3]
        second = second + (schedule[(block + 1) % 3] + block)
    return (first ^ second).astype(f"uint{bit_width}").reshape(*keys.shape, *shape)
