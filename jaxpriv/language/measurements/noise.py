"""MoPe (Li et al.): the loss under noisy weights."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.language import lora
from jaxpriv.language.measurements.setup import JaxSetup, Role, TextMeasurement
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.language.scoring.scorer import mean_losses
from jaxpriv.progress import Advance, part_of
from jaxpriv.texts.tokens import Encoded

# Each draw is added and then subtracted, which cancels the loss's slope and leaves its curvature.
PAIRS = 5


def noisy_losses(setup: JaxSetup, role: Role) -> TextMeasurement:
    """Each text's mean loss under noisy copies of a model. The target and the base get the same noise."""
    model = setup.scorer_of(role).target
    probes = setup.probes

    def noisy_copy(key: jax.Array, spread: float) -> JaxScorer:
        variables = add_noise(model.variables, key, spread, tied=setup.scorer.base.architecture.tied)
        architecture = replace(model.architecture, tied="head" not in variables["params"])
        return JaxScorer.of(replace(model, architecture=architecture, variables=variables))

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        ids = [text.ids for text in texts]
        scored = [setup.scored(text) for text in texts]
        losses = [
            mean_losses(noisy_copy(key, spread), ids, scored, part_of(advance, 1 / (2 * PAIRS)))
            for key in jax.random.split(jax.random.key(probes.seed), PAIRS)
            for spread in (probes.mope_noise, -probes.mope_noise)
        ]
        return {f"{role}_noisy_loss": np.mean(losses, axis=0)}

    return TextMeasurement(f"Scoring noisy copies of the {role}", measure, (probes.mope_noise, probes.seed))


@partial(jax.jit, static_argnames="tied")
def add_noise(variables: lora.Variables, key: jax.Array, spread: float, *, tied: bool) -> lora.Variables:
    """To the merged weights, in float32. If the base is `tied`, a head gets the noise of the embeddings."""
    merged = lora.merge(variables)

    def noisy(module: str, name: str, values: jax.Array) -> jax.Array:
        path = f"{'embed' if tied and module == 'head' else module}/{name}"
        noise = jax.random.normal(jax.random.fold_in(key, zlib.crc32(path.encode())), values.shape)
        return values.astype(jnp.float32) + spread * noise

    params = {
        module: {name: noisy(module, name, values) for name, values in leaves.items()}
        for module, leaves in lora.modules(merged["params"]).items()
    }
    return merged | {"params": lora.nested(params)}
