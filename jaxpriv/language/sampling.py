"""Picking the next token, by the rules and in the order of transformers' `generate`."""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp

_BLOCK = 256


@dataclass(frozen=True)
class Sampling:
    """A `temperature` of 0 is greedy. A `top_k` of 0 keeps every token."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0


GREEDY = Sampling()


def pick(logits: jax.Array, seen: jax.Array, keys: jax.Array, sampling: Sampling) -> jax.Array:
    """A token for each row. `logits` and the booleans `seen` are [rows, vocabulary], and each row has its own key."""
    chex.assert_equal_shape([logits, seen])
    if not sampling.temperature:
        return _first_highest(_penalised(logits, seen, sampling))
    return jax.vmap(_draw)(keys, chances(logits, seen, sampling))


def chances(logits: jax.Array, seen: jax.Array, sampling: Sampling) -> jax.Array:
    """[rows, vocabulary] probabilities, after the penalty, the temperature, `top_k` and `top_p`."""
    logits = _penalised(logits, seen, sampling) / sampling.temperature
    if 0 < sampling.top_k < logits.shape[1]:
        logits = jnp.where(logits < jax.lax.top_k(logits, sampling.top_k)[0][:, -1:], -jnp.inf, logits)
    probs = jax.nn.softmax(logits)
    if sampling.top_p < 1:
        probs = jnp.where(probs >= _least_kept(probs, sampling.top_p), probs, 0)
    return probs / probs.sum(axis=1, keepdims=True)


def _penalised(logits: jax.Array, seen: jax.Array, sampling: Sampling) -> jax.Array:
    penalty = sampling.repetition_penalty
    if penalty == 1:
        return logits
    return jnp.where(seen, jnp.where(logits < 0, logits * penalty, logits / penalty), logits)


def _first_highest(logits: jax.Array) -> jax.Array:
    """`argmax` as two plain reductions, which a CPU runs on vectors."""
    columns = jax.lax.broadcasted_iota(jnp.int32, logits.shape, 1)
    return jnp.where(logits < logits.max(axis=1, keepdims=True), logits.shape[1], columns).min(axis=1)


def _least_kept(probs: jax.Array, mass: float) -> jax.Array:
    """[rows, 1], the highest threshold that keeps `mass`. Finding it a bit at a time is far quicker than a sort."""

    # Positive floats are ordered as their bits are, and one below 2 has only the lower 30 set.
    def settle_bit(place: jax.Array, bits: jax.Array) -> jax.Array:
        higher = bits | (1 << (29 - place))
        kept = jnp.where(probs >= jax.lax.bitcast_convert_type(higher, jnp.float32), probs, 0)
        return jnp.where(kept.sum(axis=1, keepdims=True) >= mass, higher, bits)

    bits = jax.lax.fori_loop(0, 30, settle_bit, jnp.zeros((len(probs), 1), jnp.int32))
    return jax.lax.bitcast_convert_type(bits, jnp.float32)


def _draw(key: jax.Array, probs: jax.Array) -> jax.Array:
    """A block, and then a token in it, which takes hundreds of random numbers in place of one for every token."""
    blocks = jnp.pad(probs, (0, -len(probs) % _BLOCK)).reshape(-1, _BLOCK)
    block_key, token_key = jax.random.split(key)
    block = jax.random.categorical(block_key, jnp.log(blocks.sum(axis=1)))
    return block * _BLOCK + jax.random.categorical(token_key, jnp.log(blocks[block]))
