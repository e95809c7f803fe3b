"""Names for work that change whenever its result would."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import jax
import numpy as np

from jaxpriv.core.model import PyTree
from jaxpriv.data.examples import hash_arrays


def fingerprint(*parts: str | int | np.ndarray) -> str:
    texts = [hash_arrays(part) if isinstance(part, np.ndarray) else part for part in parts]
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:24]


def fingerprint_computation(function: Callable[..., PyTree], *shapes: PyTree) -> str:
    """Covers the traced operations and their constants, so that editing a model or a loss makes old work stale."""
    traced = jax.jit(lambda *args: jax.tree.leaves(function(*args))).trace(*shapes)
    constants = [
        np.asarray(jax.random.key_data(value) if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else value)
        for value in traced.jaxpr.consts
    ]
    return fingerprint(traced.lower().as_text(), *constants)


@cache
def source_fingerprint() -> str:
    """For work that NumPy code has a part in, where tracing would not show every change."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return fingerprint(hashlib.sha256(b"".join(sources)).hexdigest(), jax.__version__)
