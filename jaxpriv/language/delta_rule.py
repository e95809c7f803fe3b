"""The gated delta rule (Yang et al., arXiv 2412.06464) and its convolution, over rows that hold several texts.

Each head keeps a state S [key_width, value_width]. A token with query q, key k, value v and strength b does this:

    S = decay * S;    S = S + k (b * (v - k S));    output = q S

Every text starts from the same given memory, and not from what the text before it left. No sum holds terms of two
texts, so one text cannot change another's result or gradient, even by rounding. DP-SGD relies on that.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

_CHUNK = 64


class Tokens(NamedTuple):
    """Each array begins with [rows, length, heads], and the first three end with a width."""

    query: jax.Array
    key: jax.Array
    value: jax.Array
    log_decay: jax.Array
    strength: jax.Array


class _Chunk(NamedTuple):
    """What can be worked out for a chunk of tokens before its first state is known. Arrays begin with [rows, heads].

    Attributes:
        written: [tokens, value_width]. Each token's b * (v - k S), if its text entered the chunk with S = 0.
        erased: [tokens, key_width]. Times the true S, what must be taken off that.
        query: [tokens, key_width], decayed as that S is when the token reads it.
        weights: [tokens, tokens]. How much of each write a token reads.
        key: [tokens, key_width], decayed as the token's write is at the chunk's end.
        decay: [1, 1]. What is left of the last text's S at the chunk's end.
        goes_on: [tokens, 1], with one entry for all heads. Whether the token's text began before the chunk.
    """

    written: jax.Array
    erased: jax.Array
    query: jax.Array
    weights: jax.Array
    key: jax.Array
    decay: jax.Array
    goes_on: jax.Array


def text_starts(segments: jax.Array) -> jax.Array:
    """[rows, length]: whether a token is the first of its text. A text's tokens must lie side by side."""
    return jnp.pad(segments[:, 1:] != segments[:, :-1], ((0, 0), (1, 0)), constant_values=True)


def convolve(x: jax.Array, kernel: jax.Array, starts: jax.Array, recent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A causal convolution of each channel by itself. Also gives `recent` as each row's last token leaves it.

    Args:
        x: [rows, length, channels].
        kernel: [channels, size]. Its last column is for the token itself.
        starts: From `text_starts`.
        recent: [rows, size - 1, channels], the inputs before every text, with the newest first.
    """
    delayed = [x]
    for lag in range(recent.shape[1]):
        delayed.append(jnp.where(starts[:, :, None], recent[:, lag, None], jnp.roll(delayed[-1], 1, axis=1)))
    first, *rest = (inputs * kernel[None, None, :, -1 - lag] for lag, inputs in enumerate(delayed))
    return sum(rest, first), jnp.stack([inputs[:, -1] for inputs in delayed], axis=1)[:, :-1]


def delta_rule(tokens: Tokens, starts: jax.Array, initial: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The outputs [rows, length, heads, value_width], and the state after each row's last token.

    The tokens of a chunk are solved together by matrix products, so only the chunks follow one another.

    Args:
        tokens: What each token reads and writes.
        starts: From `text_starts`.
        initial: [rows, heads, key_width, value_width], the state before every text.
    """
    rows, length = starts.shape
    size = min(length, _CHUNK)

    def in_chunks(x: jax.Array) -> jax.Array:
        """[chunks, rows, heads, size, ...]. The zeros at the end leave the state as it is."""
        padded = jnp.pad(x, [(0, 0), (0, -length % size)] + [(0, 0)] * (x.ndim - 2))
        return jnp.moveaxis(padded.reshape(rows, -1, size, *x.shape[2:]), (1, 3), (0, 2))

    def step(state: jax.Array, chunk: _Chunk) -> tuple[jax.Array, jax.Array]:
        def times_first_state(x: jax.Array) -> jax.Array:
            return jnp.where(chunk.goes_on, x @ state, x @ initial)

        written = chunk.written - times_first_state(chunk.erased)
        outputs = times_first_state(chunk.query) + chunk.weights @ written
        kept = chunk.decay * jnp.where(chunk.goes_on[:, :, -1:], state, initial)
        return kept + chunk.key.mT @ written, outputs

    chunks = jax.vmap(_solve_chunk)(jax.tree.map(in_chunks, tokens), in_chunks(starts[:, :, None]))
    state, outputs = jax.lax.scan(step, initial, chunks)
    outputs = jnp.moveaxis(outputs, (0, 2), (1, 3))
    return outputs.reshape(rows, -1, *outputs.shape[3:])[:, :length], state


def _solve_chunk(tokens: Tokens, starts: jax.Array) -> _Chunk:
    """The arrays of `tokens` begin with [rows, heads, size] here, and `starts` is [rows, 1, size]."""
    query, key, value, log_decay, strength = tokens
    text = jnp.cumsum(starts, axis=-1)
    visible = jnp.tril(text[..., :, None] == text[..., None, :])
    # Each stretch is summed by itself. A difference of running sums would lose digits after a steep decay.
    between = jnp.cumsum(jnp.where(jnp.tril(visible, -1), log_decay[..., :, None], 0), axis=-2)
    decay_between = jnp.where(visible, jnp.exp(between), 0)
    decay_so_far = jnp.exp(jnp.where(visible, log_decay[..., None, :], 0).sum(axis=-1, keepdims=True))

    # A write depends on the earlier ones, through the overlap of its key with theirs.
    strong_key = strength[..., None] * key
    solution = _invert_one_plus(jnp.tril(strong_key @ key.mT * decay_between, -1))
    return _Chunk(
        written=solution @ (strength[..., None] * value),
        erased=solution @ (decay_so_far * strong_key),
        query=decay_so_far * query,
        weights=query @ key.mT * decay_between,
        key=decay_between[..., -1, :, None] * key,
        decay=decay_so_far[..., -1:, :],
        goes_on=(text == 0)[..., None],
    )


def _invert_one_plus(lower: jax.Array) -> jax.Array:
    """The inverse of I + `lower`, which is strictly lower triangular.

    Diagonal squares of the inverse are joined in pairs. That takes only products, which split over devices by rows.
    """
    size = lower.shape[-1]
    exact_product = partial(jnp.matmul, precision="highest")

    def join(inverse: jax.Array, level: jax.Array) -> tuple[jax.Array, None]:
        square = jnp.arange(size) >> level
        is_pair = (square[:, None] ^ square[None, :]) == 1
        corners = jnp.where(is_pair[None, None], lower, 0)
        return inverse - exact_product(exact_product(inverse, corners), inverse), None

    identity = jnp.broadcast_to(jnp.eye(size), lower.shape)
    return jax.lax.scan(join, identity, jnp.arange((size - 1).bit_length()))[0]
