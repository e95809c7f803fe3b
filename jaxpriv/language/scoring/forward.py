"""The forward pass of one or more models over packed texts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpriv.compute import devices
from jaxpriv.compute.model import PyTree
from jaxpriv.compute.workers import Workers
from jaxpriv.language import lora
from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.scoring.packing import Batch, Rows, pack
from jaxpriv.language.scoring.vocabulary import Statistics, predict
from jaxpriv.language.transformer import Transformer
from jaxpriv.progress import Advance
from jaxpriv.signals.tokens import Predictions, TokenSignals

# Their module is free of JAX, and a compiled program returns them.
jax.tree_util.register_dataclass(Predictions)
jax.tree_util.register_dataclass(TokenSignals)


class Pass(NamedTuple):
    """All that decides which program is compiled, besides the shapes.

    Attributes:
        architectures: One for each model.
        keep: Takes each model's `Statistics`, and gives a pytree of arrays [tokens, ...]. Nothing else is computed.
        tile: How many of the vocabulary's tokens are multiplied at once.
    """

    architectures: tuple[Architecture, ...]
    keep: Callable[..., PyTree]
    tile: int


def run_models(
    models: Sequence[LanguageModel],
    texts: Sequence[np.ndarray],
    keep: Callable[..., PyTree],
    advance: Advance,
    *,
    longest: int | None = None,
) -> Iterator[tuple[int, PyTree]]:
    """Yields each text's number and its tokens' part of what `keep` gives. See `Pass`, and `pack` for `longest`."""
    # A text's last token is only predicted, and takes no place in a row.
    inputs = [ids[:-1] for ids in texts]
    targets = [ids[1:] for ids in texts]
    batches = pack([len(ids) for ids in inputs], longest)
    settings = Pass(tuple(model.architecture for model in models), keep, tile=512 if devices.on_cpu() else 8192)

    def arrays_of(batch: Batch) -> tuple[Rows, np.ndarray]:
        return batch.rows_of(inputs), batch.fill(targets)

    results = Workers([model.variables for model in models]).map(run_pass, settings, batches, arrays_of)
    for batch, result in zip(batches, results, strict=True):
        leaves, structure = jax.tree.flatten(jax.tree.map(_in_float64, result))
        for text, slot in batch.slots.items():
            yield text, jax.tree.unflatten(structure, [leaf[slot] for leaf in leaves])
        advance(1 / len(batches))


def run_pass(settings: Pass, models: Sequence[lora.Variables], batch: tuple[Rows, jax.Array]) -> PyTree:
    """The traced program. `batch` is the rows that the models read, and each token's successor [rows, length]."""
    rows, targets = batch
    pairs = list(zip(settings.architectures, models, strict=True))
    hidden: list[Any] = [Transformer(architecture).apply(variables, *rows) for architecture, variables in pairs]
    heads = [architecture.head(variables) for architecture, variables in pairs]
    return settings.keep(*predict(heads, hidden, targets.ravel(), settings.tile))


def keep_log_probs(model: Statistics) -> jax.Array:
    return model.log_prob


def keep_predictions(model: Statistics) -> Predictions:
    traced: PyTree = model  # The arrays are NumPy's only once they have left the program.
    return Predictions(traced.log_prob, traced.mean, traced.variance, traced.correct)


def keep_token_signals(target: Statistics, base: Statistics) -> TokenSignals:
    divergence: PyTree = base.divergence
    return TokenSignals(keep_predictions(target), keep_predictions(base), divergence)


def _in_float64(values: np.ndarray) -> np.ndarray:
    """For the attacks' sums. A vector for each token stays in float32, since it is large."""
    return values if values.dtype == bool or values.ndim > 1 else values.astype(np.float64)
