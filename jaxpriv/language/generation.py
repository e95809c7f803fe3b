"""Continuing prompts in batches, with a cache of keys and values."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.compute import devices
from jaxpriv.compute.workers import Workers
from jaxpriv.errors import require
from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.sampling import GREEDY, Sampling, pick
from jaxpriv.language.scoring.packing import padded_length
from jaxpriv.language.transformer import Architecture, Past, Transformer
from jaxpriv.progress import Advance

_SHORTEST_PROMPT = 16
_CACHE_BYTES = 2**29


class Frame(NamedTuple):
    """A batch's shape: its rows, and the tokens of its prompts and of any opening. Calls that share it compile once."""

    rows: int
    prompt: int
    opening: int = 0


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
    opening: Sequence[int] = (),
    frame: Frame | None = None,
    advance: Advance = lambda amount: None,
) -> list[np.ndarray]:
    """Each prompt's next tokens: up to `most`, and up to but without the first of `ends`.

    The tokens of `opening` come before every prompt, and are read once for a batch. A result depends on `key` and its
    prompt's number, and not on the other prompts. Calls to `advance` add up to 1.
    """
    shape, longest = model.architecture, max(map(len, prompts), default=1)
    require(min(map(len, prompts), default=1) > 0, "a prompt has no tokens, so there is nothing to continue.")
    read = len(opening) + longest
    require(
        read + most <= model.context,
        f"a prompt of {read:,} tokens and {most:,} new ones do not fit the context of {model.context:,}.",
    )
    length = padded_length(longest, _SHORTEST_PROMPT)
    keys = np.asarray(jax.random.key_data(jax.random.key(0) if key is None else key))
    rows, length, room = frame or Frame(batch_rows(shape, len(prompts), length + most), length, len(opening))
    stops, shared = np.array([*ends, -1]), _padded(opening, room if len(opening) else 0)

    def run(variables: lora.Variables, first: int) -> jax.Array:
        # Spare rows repeat a prompt, so that they end when it does.
        numbers = np.minimum(np.arange(first, first + rows), len(prompts) - 1)
        ids = np.array([_padded(prompts[each], length) for each in numbers])
        return _continue(shape, sampling, most, variables, shared, ids, stops, keys, numbers)

    starts, found = range(0, len(prompts), rows), []
    for tokens in Workers(model.variables).map(run, starts):
        found += [row[row >= 0] for row in tokens]
        advance(1 / len(starts))
    return found[: len(prompts)]


def _padded(ids: Sequence[int] | np.ndarray, length: int) -> np.ndarray:
    return np.pad(np.array(ids, np.int32), (length - len(ids), 0), constant_values=-1)


def batch_rows(shape: Architecture, prompts: int, tokens: int) -> int:
    """Batches of one size, small enough that every worker gets some."""
    row_bytes = 8 * shape.depth * shape.key_heads * shape.head_width * tokens
    room, most = (_CACHE_BYTES, 128) if devices.on_cpu() else (devices.free_device_bytes() // 4, 1024)
    batches = math.ceil(prompts / np.clip(room // row_bytes, 1, most))
    # Every batch reads all weights at each step, and one batch alone can use all of a CPU's cores.
    workers = Workers.count() if prompts >= (64 if devices.on_cpu() else 16) * Workers.count() else 1
    return max(math.ceil(prompts / max(workers * math.ceil(batches / workers), 1)), 1)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _continue(
    shape: Architecture,
    sampling: Sampling,
    most: int,
    variables: lora.Variables,
    opening: jax.Array,
    ids: jax.Array,
    ends: jax.Array,
    key_data: jax.Array,
    numbers: jax.Array,
) -> jax.Array:
    model, rows = Transformer(shape, remat=False), jnp.arange(len(ids))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.wrap_key_data(key_data), numbers)

    def embedded(ids: jax.Array) -> Any:
        return model.apply(variables, jnp.maximum(ids, 0), method="look_up")

    def read(x: jax.Array, positions: jax.Array, *pasts: Past) -> tuple[jax.Array, Past]:
        found: Any = model.apply(variables, x, jnp.maximum(positions, 0), positions >= 0, *pasts, method="read")
        return found[0].reshape(*positions.shape, -1)[:, -1], found[1]._replace(positions=positions)

    def write(now: _Progress, hidden: jax.Array) -> _Progress:
        logits = shape.head(variables).logits(hidden)
        token = pick(logits, now.seen, jax.vmap(jax.random.fold_in, (0, None))(keys, now.written), sampling)
        ended = now.ended | jnp.isin(token, ends)
        tokens = now.tokens.at[:, now.written].set(jnp.where(ended, -1, token))
        return _Progress(now.written + 1, tokens, ended, now.seen.at[rows, token].set(True), now.past)

    def places(real: jax.Array, first: jax.Array | int) -> jax.Array:
        return jnp.where(real, first + jnp.cumsum(real, axis=1) - 1, -1)

    lead, in_lead = embedded(opening), opening >= 0
    if prompt := variables.get("prompt"):
        lead = jnp.concatenate([prompt["vectors"], lead])
        in_lead = jnp.pad(in_lead, (len(prompt["vectors"]), 0), constant_values=True)
    shared = [read(lead, places(in_lead[None], 0))[1]] if len(lead) else []
    hidden, past = read(embedded(ids), places(ids >= 0, in_lead.sum()), *shared)

    def step(now: _Progress) -> _Progress:
        token, place = now.tokens[:, now.written - 1], ids.shape[1] + now.written - 1
        hidden, added = read(embedded(token), last + now.written, *shared, now.past)
        past = Past(*map(jax.lax.dynamic_update_slice_in_dim, now.past, added, [place] * 3, (3, 3, 1)))
        return write(now._replace(past=past), hidden)

    last, room = past.positions[:, -1:], ((0, 0), (0, 0), (0, 0), (0, most), (0, 0))
    positions = jnp.pad(past.positions, ((0, 0), (0, most)), constant_values=-1)
    seen = jnp.zeros((len(ids), shape.vocabulary), bool).at[rows[:, None], jnp.maximum(ids, 0)].max(ids >= 0)
    seen = seen.at[:, jnp.maximum(opening, 0)].max(opening[None] >= 0)
    start = _Progress(
        jnp.int32(0),
        jnp.full((len(ids), most), -1),
        jnp.zeros(len(ids), bool),
        seen,
        Past(jnp.pad(past.keys, room), jnp.pad(past.values, room), positions),
    )
    return jax.lax.while_loop(lambda now: (now.written < most) & ~now.ended.all(), step, write(start, hidden)).tokens
