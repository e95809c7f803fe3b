"""The base's pass over the records, kept so that each further adapter costs one pass and not two.

KL(base || target) needs the base's whole prediction only through the target's mean logit under it. If both have the
same plain head, that is the target's hidden state times the head's mean row, so one vector a token is enough.
"""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.scoring.fingerprints import fingerprint_model
from jaxpriv.language.scoring.forward import keep_predictions, run_models
from jaxpriv.language.scoring.vocabulary import Statistics
from jaxpriv.progress import Advance, part_of
from jaxpriv.runs.store import Store
from jaxpriv.signals.tokens import Predictions, TokenSignals


def obstacle(target: LanguageModel, base: LanguageModel) -> str | None:
    """Why these models cannot use the cache, or None if they can."""
    tuned, untuned = (model.architecture.head(model.variables) for model in (target, base))
    if not untuned.is_plain:
        return "this model's logits are not a plain product"
    same_weight = tuned.weight is untuned.weight or jnp.array_equal(tuned.weight, untuned.weight)
    return None if tuned.is_plain and same_weight else "the tuning changed the model's head"


def token_signals(
    cache: Store, target: LanguageModel, base: LanguageModel, texts: Sequence[np.ndarray], advance: Advance
) -> Iterator[tuple[int, TokenSignals]]:
    """`Scorer.token_signals`, for models with no `obstacle`."""
    sizes = [max(len(ids) - 1, 0) for ids in texts]
    if not any(sizes):
        return
    # Another kind of device rounds in another way, which would look like an effect of the tuning.
    name = f"{fingerprint(fingerprint_model(base), jax.local_devices()[0].device_kind, *texts)}/base"
    if cache.has(name):
        stored = dict(cache.read(name))
    else:
        advance = part_of(advance, 0.5)
        stored = _run_base(base, texts, advance)
        cache.write(name, dict(stored))
    mean_rows = stored.pop("mean_row")
    of_base = Predictions(**stored)
    ends = np.cumsum(sizes)
    for text, (tuned, hidden, log_total) in run_models([target], texts, _keep_of_target, advance):
        tokens = slice(ends[text] - sizes[text], ends[text])
        untuned = of_base.at(tokens)
        expected_log_prob = np.einsum("tw,tw->t", hidden, mean_rows[tokens], dtype=float) - log_total
        yield text, TokenSignals(tuned, untuned, untuned.mean - expected_log_prob)


def _run_base(base: LanguageModel, texts: Sequence[np.ndarray], advance: Advance) -> dict[str, np.ndarray]:
    """The arrays that are stored, with the texts' tokens end to end."""
    by_text = dict(run_models([base], texts, _keep_of_base, advance))
    in_order = [by_text[text] for text in sorted(by_text)]
    predictions, mean_rows = jax.tree.map(lambda *parts: np.concatenate(parts), *in_order)
    return vars(predictions) | {"mean_row": mean_rows}


def _keep_of_base(base: Statistics) -> tuple[Predictions, jax.Array]:
    return keep_predictions(base), base.mean_row


def _keep_of_target(target: Statistics) -> tuple[Predictions, jax.Array, jax.Array]:
    return keep_predictions(target), target.hidden, target.log_total
