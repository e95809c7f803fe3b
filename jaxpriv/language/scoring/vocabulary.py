"""Sums over the vocabulary, a tile at a time, so that the logits are never formed whole."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxpriv.language import lora

Statistics = dict[str, jax.Array]

# Finite, so that its weight of 0 times itself is 0.
_NEVER = -1e9


def head_weight(variables: lora.Variables) -> jax.Array:
    params = variables["params"]
    return params.get("head", params["embed"])["weight"]


def predict(
    models: Sequence[lora.Variables], hidden: Sequence[jax.Array], targets: jax.Array, tile: int
) -> list[Statistics]:
    """The fields of `Predictions` for each model, from its head's input [tokens, width].

    Each also has `divergence`, the KL divergence from its predictions to the first model's. The first has `mean_row`,
    its head's rows averaged under its predictions. The compiler drops whatever is not used.
    """
    vocabulary = len(head_weight(models[0]))
    tile = min(tile, vocabulary)

    @jax.checkpoint
    def add_tile(running: Statistics, start: jax.Array) -> tuple[Statistics, list[Statistics]]:
        # The last tile reaches back into the one before it, and leaves those columns out.
        first = jnp.minimum(start, vocabulary - tile)
        fresh = (first + jnp.arange(tile) >= start)[None]
        logits = [jnp.where(fresh, _logits(*each, first, tile), _NEVER) for each in zip(models, hidden, strict=True)]
        rows = jax.lax.dynamic_slice_in_dim(head_weight(models[0]), first, tile)
        running = add_rows(running, jax.lax.stop_gradient(logits[0]), jax.lax.stop_gradient(rows).astype(jnp.float32))
        return running, [_sums(each, logits[0], targets - first) for each in logits]

    running, tiles = jax.lax.scan(add_tile, no_rows(hidden[0]), jnp.arange(0, vocabulary, tile))
    found = [_combine(each, targets // tile) for each in tiles]
    found[0]["mean_row"] = running["rows"] / running["total"]
    return [each | {"divergence": each["lead"] - each["log_total"] + found[0]["log_total"]} for each in found]


def no_rows(hidden: jax.Array) -> Statistics:
    column = jnp.zeros((len(hidden), 1))
    return {"top": column - jnp.inf, "total": column, "rows": jnp.zeros(hidden.shape)}


def add_rows(running: Statistics, logits: jax.Array, rows: jax.Array) -> Statistics:
    """Adds a tile to the sums of exp(logit - top), and of the head's rows under those weights."""
    top = jnp.maximum(running["top"], logits.max(axis=1, keepdims=True))
    shares, fade = jnp.exp(logits - top), jnp.exp(running["top"] - top)
    return {
        "top": top,
        "total": fade * running["total"] + shares.sum(axis=1, keepdims=True),
        "rows": fade * running["rows"]
        + jnp.matmul(shares.astype(rows.dtype), rows, preferred_element_type=jnp.float32),
    }


def _logits(variables: lora.Variables, hidden: jax.Array, first: jax.Array, tile: int) -> jax.Array:
    def rows(values: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(values, first, tile)

    factors = variables["lora"].get("head", {})
    factors = {name: values if name in ("down", "scale") else rows(values) for name, values in factors.items()}
    return lora.linear(hidden, rows(head_weight(variables)), None, factors)


def _sums(logits: jax.Array, first_logits: jax.Array, columns: jax.Array) -> Statistics:
    """Moments about the tile's own top logit, where a sure prediction's tiny variance keeps its digits."""
    top = jax.lax.stop_gradient(logits.max(axis=1))
    below = logits - top[:, None]
    weights = jnp.exp(below)
    return {
        "top": top,
        "true": jnp.take_along_axis(logits, columns[:, None], axis=1, mode="clip")[:, 0],
        "total": weights.sum(axis=1),
        "first": (weights * below).sum(axis=1),
        "second": (weights * below * below).sum(axis=1),
        "lead": (weights * (logits - first_logits)).sum(axis=1),
    }


def _combine(tiles: Statistics, home: jax.Array) -> Statistics:
    """From [tiles, tokens] sums. `home` is the tile of each true token."""
    top = tiles["top"].max(axis=0)
    offset = tiles["top"] - top[None]
    masses = jnp.exp(offset) * tiles["total"]
    total = masses.sum(axis=0)

    def average(per_tile: jax.Array) -> jax.Array:
        return (masses * per_tile).sum(axis=0) / total

    own_mean = tiles["first"] / tiles["total"]
    mean = average(offset + own_mean)
    true = jnp.take_along_axis(tiles["true"], home[None], axis=0)[0]
    return {
        "log_prob": true - top - jnp.log(total),
        "mean": mean - jnp.log(total),
        "variance": average(tiles["second"] / tiles["total"] - own_mean**2 + (offset + own_mean - mean[None]) ** 2),
        "correct": true >= top,
        "lead": average(tiles["lead"] / tiles["total"]),
        "log_total": top + jnp.log(total),
    }
