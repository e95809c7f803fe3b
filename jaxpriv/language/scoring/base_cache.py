"""The base's pass over the records, kept so that each further adapter costs one pass and not two.

KL(base || target) needs the base's whole prediction only through the target's mean logit under it. If both have the
same head, that is the target's hidden state times the head's mean row, so one vector a token is enough.
"""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.scoring.fingerprints import fingerprint_model
from jaxpriv.language.scoring.forward import PREDICTIONS, run_models
from jaxpriv.progress import Advance, part_of
from jaxpriv.runs.store import Store
from jaxpriv.signals.tokens import Predictions, TokenSignals


def shares_head(target: LanguageModel, base: LanguageModel) -> bool:
    """Whether both models' logits are their hidden states times one and the same matrix."""
    tuned, untuned = (model.architecture.head(model.variables) for model in (target, base))
    if not (tuned.is_plain and untuned.is_plain):
        return False
    return tuned.weight is untuned.weight or bool(jnp.array_equal(tuned.weight, untuned.weight))


def cached_token_signals(
    cache: Store, target: LanguageModel, base: LanguageModel, texts: Sequence[np.ndarray], advance: Advance
) -> Iterator[tuple[int, TokenSignals]]:
    """`token_signals`, for models that share their head."""
    sizes = [max(len(ids) - 1, 0) for ids in texts]
    if not any(sizes):
        return
    # Another kind of device rounds in another way, which would look like an effect of the tuning.
    name = f"{fingerprint(fingerprint_model(base), jax.local_devices()[0].device_kind, *texts)}/base"
    if cache.has(name):
        stored = cache.read(name)
    else:
        advance, wanted = part_of(advance, 0.5), (*PREDICTIONS, "mean_row")
        found = [each for _, (each,) in sorted(run_models((base,), texts, wanted, advance))]
        cache.write(name, stored := {key: np.concatenate([each[key] for each in found]) for key in wanted})
    ends = np.cumsum(sizes)
    for text, (own,) in run_models((target,), texts, (*PREDICTIONS, "hidden", "log_total"), advance):
        based = {key: values[ends[text] - sizes[text] : ends[text]] for key, values in stored.items()}
        expected = np.einsum("tw,tw->t", own["hidden"], based["mean_row"], dtype=float) - own["log_total"]
        tuned, untuned = (Predictions(*(each[key] for key in PREDICTIONS)) for each in (own, based))
        yield text, TokenSignals(tuned, untuned, based["mean"] - expected)
