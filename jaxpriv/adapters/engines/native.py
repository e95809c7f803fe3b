"""The `Engine` that runs jaxpriv's own transformer, in JAX."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpriv.adapters.assumptions import TEXT_ALONE
from jaxpriv.adapters.engines.engine import Sizes
from jaxpriv.adapters.shadows.jax_tuner import JaxShadowTuner
from jaxpriv.adapters.shadows.schedule import saved_dropout
from jaxpriv.language.generation import generate
from jaxpriv.language.hf.adapter import apply_adapter
from jaxpriv.language.hf.adapter_config import read_adapter_config
from jaxpriv.language.hf.checkpoint import LanguageModel, load_checkpoint, read_architecture
from jaxpriv.language.hf.prompts import apply_soft_prompt, is_soft_prompt, with_tokens
from jaxpriv.language.hf.resizing import resized
from jaxpriv.language.hf.sizing import DevicesPerModel, choose_devices
from jaxpriv.language.measurements import gradients, noise
from jaxpriv.language.measurements.setup import JaxSetup
from jaxpriv.language.sampling import Sampling
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.progress import Advance
from jaxpriv.runs.store import Store
from jaxpriv.texts.tokens import Encoded
from jaxpriv.tuning.self_prompt import self_prompt_reference
from jaxpriv.verdict.checks import Check


@dataclass(frozen=True)
class JaxEngine:
    """See `Engine` for the methods. `devices` says how many share one copy of the base."""

    devices: DevicesPerModel = "auto"

    notes = ()
    noisy_losses = staticmethod(noise.noisy_losses)
    embedding_gradients = staticmethod(gradients.embedding_gradients)
    weight_gradients = staticmethod(gradients.weight_gradients)

    def provenance(self) -> dict[str, Any]:
        return {"engine": "jax", "devices": f"{jax.device_count()} x {jax.local_devices()[0].device_kind}"}

    def sizes(self, folder: Path) -> Sizes:
        _, architecture = read_architecture(folder)
        return Sizes(architecture.vocabulary, architecture.context)

    def load_base(self, folder: Path, *, adapter: Path | None, models: int) -> JaxScorer:
        devices = choose_devices(folder, self.devices, models=models)
        return JaxScorer.of(load_checkpoint(folder, devices=devices, for_adapter=adapter))

    def with_vocabulary(self, scorer: JaxScorer, rows: int, new_tokens: range) -> JaxScorer:
        base = scorer.base if rows == scorer.vocabulary else resized(scorer.base, rows)
        return JaxScorer.of(replace(base, new_tokens=new_tokens))

    def with_tuned(self, scorer: JaxScorer, folder: Path, *, whole: bool) -> JaxScorer:
        return JaxScorer(load_tuned(scorer.base, folder, whole=whole), scorer.base)

    def with_examples(self, scorer: JaxScorer, ids: np.ndarray) -> JaxScorer:
        return JaxScorer(with_tokens(scorer.base, ids), scorer.base)

    def with_base_cache(self, scorer: JaxScorer, cache: Store | None) -> JaxScorer:
        return scorer.with_base_cache(cache)

    def checks(self, scorer: JaxScorer) -> list[Check]:
        return [TEXT_ALONE] if scorer.base.family.other_parts else []

    def shadow_tuner(self, scorer: JaxScorer, adapter: Path | None) -> JaxShadowTuner:
        return JaxShadowTuner(scorer.target, scorer.base, saved_dropout(adapter))

    def sample_base(
        self, scorer: JaxScorer, start: np.ndarray, count: int, tokens: int, *, seed: int, advance: Advance
    ) -> list[np.ndarray]:
        sampling, key = Sampling(temperature=1.0), jax.random.key(seed)
        return generate(scorer.base, [start] * count, tokens, sampling=sampling, key=key, advance=advance)

    def self_prompt_reference(
        self, setup: JaxSetup, openers: Sequence[Encoded], samples: int, *, progress: bool
    ) -> JaxScorer:
        return JaxScorer.of(self_prompt_reference(setup, openers, samples, progress=progress))


def load_tuned(base: LanguageModel, folder: Path, *, whole: bool) -> LanguageModel:
    """The model in `folder` if that is `whole`, and else the base with the adapter or soft prompt there."""
    if whole:
        return load_checkpoint(folder, devices=base.devices)
    if is_soft_prompt(folder):
        return apply_soft_prompt(base, folder)
    return apply_adapter(base, folder, read_adapter_config(folder))
