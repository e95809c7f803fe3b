"""Rotary positions, and attention over keys that lie in several arrays."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np


def rotate(x: jax.Array, positions: jax.Array, frequencies: tuple[float, ...]) -> jax.Array:
    """Entry i of each head pairs with entry i + len(frequencies). `x` is [rows, length, heads, head_width]."""
    angles = positions[:, :, None, None].astype(jnp.float32) * jnp.array(frequencies, jnp.float32)[None, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(x, [len(frequencies), 2 * len(frequencies)], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def within(positions: jax.Array, others: jax.Array, window: jax.Array) -> jax.Array:
    """[rows, length, others]: whether a token may look back at another. A negative position holds no token."""
    distance = positions[:, :, None] - others[:, None, :]
    return (distance >= 0) & (distance < window) & (others >= 0)[:, None, :]


def attend_in_parts(query: jax.Array, parts: Sequence[tuple[jax.Array, jax.Array, jax.Array]]) -> jax.Array:
    """One softmax over all parts, which spares copying a cache to join it to the newest token.

    Args:
        query: [rows, length, heads, head_width], already scaled.
        parts: Keys and values [rows or 1, key_heads, tokens, head_width], and which are visible [rows, length, tokens].
    """
    rows, length, _, width = query.shape
    grouped = query.reshape(rows, length, parts[0][0].shape[1], -1, width)

    def product(first: str, result: str, x: jax.Array, stored: jax.Array) -> jax.Array:
        shared = len(stored) < rows
        return jnp.einsum(f"{first},{'kpd' if shared else 'rkpd'}->{result}", x, stored[0] if shared else stored)

    logits = [
        jnp.where(visible[:, None, None], product("rtkgd", "rkgtp", grouped, keys), -1e30) for keys, _, visible in parts
    ]
    ends = np.cumsum([each.shape[-1] for each in logits])
    shares = jnp.split(jax.nn.softmax(jnp.concatenate(logits, axis=-1)), ends[:-1], axis=-1)
    mixed = [product("rkgtp", "rtkgd", own, values) for own, (_, values, _) in zip(shares, parts, strict=True)]
    return sum(mixed[1:], mixed[0]).reshape(query.shape)
