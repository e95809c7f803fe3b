"""Forward passes over packed texts."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxpriv.compute import devices
from jaxpriv.compute.workers import Workers
from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.scoring.packing import Batch, pack
from jaxpriv.language.scoring.vocabulary import predict
from jaxpriv.language.transformer import Architecture, Transformer
from jaxpriv.progress import Advance
from jaxpriv.signals.tokens import Predictions, TokenSignals

PREDICTIONS = ("log_prob", "mean", "variance", "correct")


def token_signals(
    target: LanguageModel, base: LanguageModel, texts: Sequence[np.ndarray], advance: Advance
) -> Iterator[tuple[int, TokenSignals]]:
    """Yields the number and signals of each text of two tokens or more. Calls to `advance` add up to 1."""
    for text, (own, based) in run_models((target, base), texts, (*PREDICTIONS, "divergence"), advance):
        tuned, untuned = (Predictions(*(each[name] for name in PREDICTIONS)) for each in (own, based))
        yield text, TokenSignals(tuned, untuned, based["divergence"])


def mean_losses(
    model: LanguageModel,
    texts: Sequence[np.ndarray],
    scored: Sequence[np.ndarray],
    advance: Advance,
    at_most: int | None = None,
) -> np.ndarray:
    """[views, texts], from each text's [views, n] choice of tokens. NaN where it chooses none. See `pack`."""
    losses = np.full((len(scored[0]), len(texts)), np.nan)
    for text, (found,) in run_models((model,), texts, ("log_prob",), advance, at_most):
        for view, chosen in enumerate(scored[text]):
            if chosen.any():
                losses[view, text] = -found["log_prob"][chosen].mean()
    return losses


def run_models(
    models: Sequence[LanguageModel],
    texts: Sequence[np.ndarray],
    wanted: tuple[str, ...],
    advance: Advance,
    at_most: int | None = None,
) -> Iterator[tuple[int, list[dict[str, np.ndarray]]]]:
    """Yields each text's number and, for each model, what is `wanted` of `predict` or its input `hidden`."""
    # A text's last token is only predicted, and takes no place in a row.
    inputs, targets = [ids[:-1] for ids in texts], [ids[1:] for ids in texts]
    shapes, tile = tuple(model.architecture for model in models), 512 if devices.on_cpu() else 8192

    def run(variables: list[lora.Variables], batch: Batch) -> list[dict[str, jax.Array]]:
        return _predict(shapes, wanted, tile, variables, batch.fill(inputs), batch.fill(targets), *batch.places())

    batches = pack([len(ids) for ids in inputs], at_most)
    results = Workers([model.variables for model in models]).map(run, batches)
    for batch, found in zip(batches, results, strict=True):
        found = jax.tree.map(lambda each: each if each.dtype == bool or each.ndim > 1 else each.astype(float), found)
        for text, slot in batch.slots.items():
            yield text, [{name: values[slot] for name, values in each.items()} for each in found]
        advance(1 / len(batches))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _predict(
    shapes: tuple[Architecture, ...],
    wanted: tuple[str, ...],
    tile: int,
    models: list[lora.Variables],
    ids: jax.Array,
    targets: jax.Array,
    positions: jax.Array,
    segments: jax.Array,
) -> list[dict[str, jax.Array]]:
    hidden: list[Any] = [
        Transformer(shape).apply(variables, ids, positions, segments)
        for shape, variables in zip(shapes, models, strict=True)
    ]
    heads = [shape.head(variables) for shape, variables in zip(shapes, models, strict=True)]
    return [{name: getattr(each, name) for name in wanted} for each in predict(heads, hidden, targets.ravel(), tile)]
