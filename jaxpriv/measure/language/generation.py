"""Continuing prompts in batches, with a cache of keys and values."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.core import devices
from jaxpriv.core.workers import Workers
from jaxpriv.errors import require
from jaxpriv.hf.checkpoint import LanguageModel
from jaxpriv.measure.language.packing import padded_length
from jaxpriv.measure.language.vocabulary import head_weight
from jaxpriv.models import lora
from jaxpriv.models.sampling import GREEDY, Sampling, pick
from jaxpriv.models.transformer import Architecture, Past, Transformer
from jaxpriv.progress import Advance

_SHORTEST_PROMPT = 16
_CACHE_BYTES = 2**29


class _Progress(NamedTuple):
    """`tokens` is [rows, most], of which `written` columns are filled, with -1 after a row's end."""

    written: jax.Array
    tokens: jax.Array
    ended: jax.Array
    seen: jax.Array
    past: Past


def generate(
    model: LanguageModel,
    prompts: Sequence[np.ndarray],
    most: int,
    *,
    ends: Sequence[int] = (),
    sampling: Sampling = GREEDY,
    key: jax.Array | None = None,
    advance: Advance = lambda amount: None,
) -> list[np.ndarray]:
    """Each prompt's next tokens: up to `most`, and up to but without the first of `ends`.

    A result depends on `key` and its prompt's number, and not on the other prompts. Calls to `advance` add up to 1.
    """
    shape, longest = model.architecture, max(map(len, prompts), default=1)
    require(min(map(len, prompts), default=1) > 0, "a prompt has no tokens, so there is nothing to continue.")
    require(
        longest + most <= model.context,
        f"a prompt of {longest:,} tokens and {most:,} new ones do not fit the context of {model.context:,}.",
    )
    length = padded_length(longest, _SHORTEST_PROMPT)
    keys = np.asarray(jax.random.key_data(jax.random.key(0) if key is None else key))
    rows, stops = _rows(shape, len(prompts), length + most), np.array([*ends, -1])

    def run(variables: lora.Variables, first: int) -> jax.Array:
        # Padding goes on the left, and spare rows repeat a prompt, so that they end when it does.
        numbers = np.minimum(np.arange(first, first + rows), len(prompts) - 1)
        ids = np.array(
            [np.pad(prompts[each], (length - len(prompts[each]), 0), constant_values=-1) for each in numbers]
        )
        return _continue(shape, sampling, most, variables, ids.astype(np.int32), stops, keys, numbers)

    starts, found = range(0, len(prompts), rows), []
    for tokens in Workers(model.variables).map(run, starts):
        found += [row[row >= 0] for row in tokens]
        advance(1 / len(starts))
    return found[: len(prompts)]


def _rows(shape: Architecture, prompts: int, tokens: int) -> int:
    """Batches of one size, small enough that every worker gets some."""
    row_bytes = 8 * shape.depth * shape.key_heads * shape.head_width * tokens
    room, most = (_CACHE_BYTES, 64) if devices.on_cpu() else (devices.free_device_bytes() // 4, 1024)
    batches = math.ceil(prompts / np.clip(room // row_bytes, 1, most))
    workers = Workers.count() if prompts >= 16 * Workers.count() else 1
    return max(math.ceil(prompts / max(workers * math.ceil(batches / workers), 1)), 1)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _continue(
    shape: Architecture,
    sampling: Sampling,
    most: int,
    variables: lora.Variables,
    ids: jax.Array,
    ends: jax.Array,
    key_data: jax.Array,
    numbers: jax.Array,
) -> jax.Array:
    model, rows = Transformer(shape, remat=False), jnp.arange(len(ids))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.wrap_key_data(key_data), numbers)

    def embedded(ids: jax.Array) -> Any:
        return model.apply(variables, jnp.maximum(ids, 0), method="look_up")

    def read(x: jax.Array, positions: jax.Array, past: Past | None) -> tuple[jax.Array, Past]:
        found: Any = model.apply(variables, x, jnp.maximum(positions, 0), positions >= 0, past, method="read")
        return found[0].reshape(*positions.shape, -1)[:, -1], found[1]._replace(positions=positions)

    def write(now: _Progress, hidden: jax.Array) -> _Progress:
        logits = lora.linear(hidden, head_weight(variables), None, variables["lora"].get("head"))
        token = pick(logits, now.seen, jax.vmap(jax.random.fold_in, (0, None))(keys, now.written), sampling)
        ended = now.ended | jnp.isin(token, ends)
        tokens = now.tokens.at[:, now.written].set(jnp.where(ended, -1, token))
        return _Progress(now.written + 1, tokens, ended, now.seen.at[rows, token].set(True), now.past)

    x, real = embedded(ids).reshape(*ids.shape, -1), ids >= 0
    if prompt := variables.get("prompt"):
        x = jnp.concatenate([jnp.tile(prompt["vectors"][None], (len(ids), 1, 1)), x], axis=1)
        real = jnp.pad(real, ((0, 0), (len(prompt["vectors"]), 0)), constant_values=True)
    hidden, past = read(x.reshape(real.size, -1), jnp.where(real, jnp.cumsum(real, axis=1) - 1, -1), None)

    def step(now: _Progress) -> _Progress:
        token, place = now.tokens[:, now.written - 1], real.shape[1] + now.written - 1
        hidden, added = read(embedded(token), real.sum(axis=1)[:, None] + now.written - 1, now.past)
        past = Past(*map(jax.lax.dynamic_update_slice_in_dim, now.past, added, [place] * 3, (3, 3, 1)))
        return write(now._replace(past=past), hidden)

    room = ((0, 0), (0, 0), (0, 0), (0, most), (0, 0))
    positions = jnp.pad(past.positions, ((0, 0), (0, most)), constant_values=-1)
    seen = jnp.zeros((len(ids), shape.vocabulary), bool).at[rows[:, None], jnp.maximum(ids, 0)].max(ids >= 0)
    start = _Progress(
        jnp.int32(0),
        jnp.full((len(ids), most), -1),
        jnp.zeros(len(ids), bool),
        seen,
        Past(jnp.pad(past.keys, room), jnp.pad(past.values, room), positions),
    )
    return jax.lax.while_loop(lambda now: (now.written < most) & ~now.ended.all(), step, write(start, hidden)).tokens
