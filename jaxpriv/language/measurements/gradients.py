"""GradNorm (Wang et al.): the length of each text's gradient, by its embeddings or by the weights."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from jaxpriv.compute.devices import UNSPLIT
from jaxpriv.compute.gradients import per_example_grads
from jaxpriv.compute.workers import Workers
from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.measurements.setup import ScoringSetup, TextMeasurement
from jaxpriv.language.scoring.packing import padded_length, tokens_per_batch
from jaxpriv.language.scoring.vocabulary import predict
from jaxpriv.language.transformer import Architecture, Transformer
from jaxpriv.progress import Advance
from jaxpriv.texts.tokens import Encoded

# A text's tokens [length + 1], and the weight of each prediction in its loss [length].
Example = tuple[jax.Array, jax.Array]
# For each tensor that was trained, by its path in the variables: which of its entries were.
Trained = dict[tuple[str, ...], Any]

_SHORTEST_ROW = 32
_GRADIENT_ENTRIES = 2**27
_LOGIT_ENTRIES = 2**24


def embedding_gradients(setup: ScoringSetup, role: str) -> TextMeasurement:
    measure = partial(_measure, setup, setup.models[role], None, f"{role}_gradient")
    return TextMeasurement(f"Taking the {role}'s gradients by embeddings", measure)


def weight_gradients(setup: ScoringSetup) -> TextMeasurement:
    """By all that the adapter holds, or for a whole model by all its weights."""
    model = setup.target
    paths = traverse_util.flatten_dict(model.variables)
    trained: Trained = {
        path: True
        for path in paths
        if model.saved is None or path[0] == "prompt" or (path[0] == "lora" and path[-1] in lora.TRAINED)
    }
    trained |= traverse_util.flatten_dict({"params": lora.nested(model.saved or {})})
    return TextMeasurement("Taking gradients by weights", partial(_measure, setup, model, trained, "weight_gradient"))


def _measure(
    setup: ScoringSetup,
    model: LanguageModel,
    trained: Trained | None,
    name: str,
    texts: Sequence[Encoded],
    advance: Advance,
) -> dict[str, np.ndarray]:
    scored = [setup.scored(text) for text in texts]
    by_length = defaultdict(list)
    for index, text in enumerate(texts):
        for view in np.flatnonzero(scored[index].any(axis=1)).tolist():
            by_length[padded_length(text.predicted, _SHORTEST_ROW)].append((view, index))
    leaves = traverse_util.flatten_dict(model.variables)
    most = _GRADIENT_ENTRIES // max(sum(leaves[path].size for path in trained or ()), 1)
    batches = []
    for length, examples in by_length.items():
        rows = max(min(tokens_per_batch() // (2 * length), most), 1)
        batches += [(rows, length, examples[first : first + rows]) for first in range(0, len(examples), rows)]

    def run(variables: lora.Variables, batch: tuple[int, int, list[tuple[int, int]]]) -> jax.Array:
        rows, length, examples = batch
        ids, weights = np.zeros((rows, length + 1), np.int32), np.zeros((rows, length), np.float32)
        for row, (view, index) in enumerate(examples):
            chosen = scored[index][view]
            ids[row, : len(chosen) + 1], weights[row, : len(chosen)] = texts[index].ids, chosen / chosen.sum()
        return _lengths(model.architecture, variables, trained, (ids, weights))

    lengths = np.full((len(setup.views), len(texts)), np.nan)
    for (_, _, examples), found in zip(batches, Workers(model.variables).map(run, batches), strict=True):
        lengths[tuple(zip(*examples, strict=True))] = found[: len(examples)]
        advance(1 / len(batches))
    return {name: lengths}


@partial(jax.jit, static_argnums=0, compiler_options=UNSPLIT)
def _lengths(shape: Architecture, variables: lora.Variables, trained: Trained | None, batch: Example) -> jax.Array:
    model, leaves = Transformer(shape), traverse_util.flatten_dict(variables)
    rows, length = batch[1].shape

    def loss(free: tuple[Trained, jax.Array | None], example: Example) -> jax.Array:
        (tuned, nudge), (ids, weights) = free, example
        own = {"lora": {}} | traverse_util.unflatten_dict(leaves | tuned)
        embedded: Any = model.apply(own, ids[None, :-1], method="look_up")
        # Padding follows the text, so no real token sees it. It must still have a row of positions.
        positions = jnp.arange(length)[None]
        segments, positions = positions >= shape.context, positions % shape.context
        embedded = embedded if nudge is None else embedded + nudge
        hidden: Any = model.apply(own, embedded, positions, segments, method="contextualise")
        return -weights @ predict([shape.head(own)], [hidden], ids[1:], _LOGIT_ENTRIES // (rows * length))[0].log_prob

    if trained is None:
        gradients = [per_example_grads(loss)(({}, jnp.zeros((length, shape.embedding_width))), batch)[1]]
    else:
        tuned = {path: leaves[path].astype(jnp.float32) for path in trained}
        found = per_example_grads(loss)((tuned, None), batch)[0]
        gradients = [found[path] * jnp.broadcast_to(chosen, found[path].shape) for path, chosen in trained.items()]
    return jnp.sqrt(sum(jnp.square(each).reshape(rows, -1).sum(axis=1) for each in gradients))
