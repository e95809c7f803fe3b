"""Embeddings that were resized before a tuning, as `resize_token_embeddings` does it in transformers."""

import re
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.errors import located
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.hf.tensors import Tensors, open_checkpoint

# The whole embeddings or head, under any of the wrappers that PEFT puts around them.
_TABLE = re.compile(
    r"(.*\.)?(embed_tokens|embed_in|wte|word_embeddings|lm_head|embed_out)\.((token_adapter\.)?base_layer\.)?weight"
)
# Of a usual row's distance from the mean row. Rounding to 16 bits stays well below it.
_AT_THE_MEAN = 0.02
_ROWS_AT_ONCE = 4096


def stored_vocabulary(tensors: Tensors) -> int | None:
    """The rows of an adapter's own embeddings or head, if it has either."""
    return max((tensors.shape(key)[0] for key in _tables(tensors)), default=None)


def resized(model: LanguageModel, vocabulary: int) -> LanguageModel:
    """With its embeddings and head cut to so many rows, or filled up with their mean row."""

    def fitted(weight: jax.Array) -> jax.Array:
        mean = weight.mean(axis=0, dtype=jnp.float32).astype(weight.dtype)
        added = jnp.tile(mean, (max(vocabulary - len(weight), 0), 1))
        return jax.device_put(jnp.concatenate([weight[:vocabulary], added]), weight.sharding)

    params = model.variables["params"]
    tables = {name: {"weight": fitted(params[name]["weight"])} for name in ("embed", "head") if name in params}
    return replace(
        model,
        architecture=replace(model.architecture, vocabulary=vocabulary),
        variables=model.variables | {"params": params | tables},
        stored_rows=model.architecture.vocabulary,
    )


def learnt_rows(folder: Path, vocabulary: int) -> int:
    """Of a whole model's `vocabulary` rows, how many come before those that a resizing set to the mean row."""
    with located(folder):
        tensors = open_checkpoint(folder)
        keys = [key for key in _tables(tensors) if tensors.shape(key)[0] == vocabulary]
        if not keys:
            return vocabulary
        table = tensors.read(keys[0])
    blocks = np.split(table, range(_ROWS_AT_ONCE, vocabulary, _ROWS_AT_ONCE))
    mean = sum(block.astype(np.float64).sum(axis=0) for block in blocks) / vocabulary
    distances = np.concatenate([np.linalg.norm(block.astype(np.float32) - mean, axis=1) for block in blocks])
    return int(np.flatnonzero(distances >= _AT_THE_MEAN * distances.mean())[-1]) + 1


def _tables(tensors: Tensors) -> list[str]:
    return [key for key in tensors.names() if _TABLE.fullmatch(key) and len(tensors.shape(key)) == 2]
