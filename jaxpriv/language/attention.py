"""Rotary positions, and attention over keys that lie in several arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.language.head import soft_cap


class Part(NamedTuple):
    """Some of the tokens that are attended to.

    Attributes:
        keys, values: [rows, key_heads, tokens, head_width]. A single row serves all rows.
        visible: [rows, length, tokens] booleans.
    """

    keys: jax.Array
    values: jax.Array
    visible: jax.Array


def rotate(
    x: jax.Array, positions: jax.Array, frequencies: tuple[float, ...] | jax.Array, scale: float | jax.Array
) -> jax.Array:
    """Entry i of each head pairs with entry i + len(frequencies). `x` is [rows, length, heads, head_width].

    `scale` multiplies the entries that are rotated.
    """
    angles = positions[:, :, None, None].astype(jnp.float32) * jnp.array(frequencies, jnp.float32)[None, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    if isinstance(scale, jax.Array) or scale != 1:
        cos, sin = scale * cos, scale * sin
    first, second, rest = jnp.split(x, [len(frequencies), 2 * len(frequencies)], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def within(positions: jax.Array, others: jax.Array, window: jax.Array) -> jax.Array:
    """[rows, length, others]: whether a token may look back at another. A negative position holds no token."""
    distance = positions[:, :, None] - others[:, None, :]
    return (distance >= 0) & (distance < window) & (others >= 0)[:, None, :]


def attend_in_parts(query: jax.Array, parts: Sequence[Part], *, cap: float | None = None) -> jax.Array:
    """One softmax over all parts, which spares copying a cache to join it to the newest token.

    `query` is already scaled. It and the result are [rows, length, heads, head_width]. `cap` soft-caps the logits.
    """
    rows, length, _, width = query.shape
    key_heads = parts[0].keys.shape[1]
    grouped = query.reshape(rows, length, key_heads, -1, width)

    # Axes: r rows, t tokens, k key heads, g query heads that share one, p the part's tokens, d a head's width.
    def product(x_axes: str, result_axes: str, x: jax.Array, stored: jax.Array) -> jax.Array:
        if len(stored) < rows:
            return jnp.einsum(f"{x_axes},kpd->{result_axes}", x, stored[0])
        return jnp.einsum(f"{x_axes},rkpd->{result_axes}", x, stored)

    def logits_of(part: Part) -> jax.Array:
        visible = part.visible[:, None, None]
        return jnp.where(visible, soft_cap(product("rtkgd", "rkgtp", grouped, part.keys), cap), -1e30)

    logits = [logits_of(part) for part in parts]
    ends = np.cumsum([part.keys.shape[2] for part in parts])
    weights = jnp.split(jax.nn.softmax(jnp.concatenate(logits, axis=-1)), ends[:-1], axis=-1)
    first, *rest = (product("rkgtp", "rtkgd", each, part.values) for each, part in zip(weights, parts, strict=True))
    return sum(rest, first).reshape(query.shape)
