"""MoPe (Li et al.): the loss under noisy weights."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.language import lora
from jaxpriv.language.measurements.setup import ScoringSetup, TextMeasurement
from jaxpriv.language.scoring.forward import mean_losses
from jaxpriv.progress import Advance, part_of
from jaxpriv.texts.tokens import Encoded

# Each draw is added and then subtracted, which cancels the loss's slope and leaves its curvature.
_PAIRS = 5


def noisy_losses(setup: ScoringSetup, role: str) -> TextMeasurement:
    """`role` is `target` or `base`. Both get the same noise."""
    model, probes = setup.models[role], setup.probes

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        ids, scored = [text.ids for text in texts], [setup.scored(text) for text in texts]

        def losses(key: jax.Array, spread: float) -> np.ndarray:
            variables = add_noise(model.variables, key, spread, tied=setup.base.architecture.tied)
            shape = replace(model.architecture, tied="head" not in variables["params"])
            noisy = replace(model, architecture=shape, variables=variables)
            return mean_losses(noisy, ids, scored, part_of(advance, 1 / (2 * _PAIRS)))

        keys = jax.random.split(jax.random.key(probes.seed), _PAIRS)
        drawn = [losses(key, sign * probes.mope_noise) for key in keys for sign in (1, -1)]
        return {f"{role}_noisy_loss": np.mean(drawn, axis=0)}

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
