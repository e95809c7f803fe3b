"""The `Engine` that runs transformers and PEFT. It needs the extra `torch`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from jaxpriv.adapters.assumptions import TEXT_ALONE
from jaxpriv.adapters.engines.engine import Sizes
from jaxpriv.adapters.shadows.pytorch_tuner import TorchShadowTuner
from jaxpriv.inputs.labelled.examples import hash_arrays
from jaxpriv.language.pytorch import measurements
from jaxpriv.language.pytorch.adapter import apply_adapter, is_for_text_alone
from jaxpriv.language.pytorch.checkpoint import load_model, read_sizes, resize
from jaxpriv.language.pytorch.sampling import sample
from jaxpriv.language.pytorch.scorer import TorchScorer, TorchSetup, versions
from jaxpriv.progress import Advance, warn
from jaxpriv.runs.store import Store
from jaxpriv.texts.tokens import Encoded
from jaxpriv.tuning.pytorch.self_prompt import self_prompt_reference
from jaxpriv.verdict.checks import Check


class TorchEngine:
    """See `Engine` for the methods."""

    notes = ("transformers computed the scores, in PyTorch.",)
    noisy_losses = staticmethod(measurements.noisy_losses)
    embedding_gradients = staticmethod(measurements.embedding_gradients)
    weight_gradients = staticmethod(measurements.weight_gradients)

    def provenance(self) -> dict[str, Any]:
        gpus = torch.cuda.device_count()
        devices = f"{gpus} x {torch.cuda.get_device_name()}" if gpus else "1 x cpu"
        return {"engine": "transformers", "devices": devices, "versions": versions()}

    def sizes(self, folder: Path) -> Sizes:
        return Sizes(*read_sizes(folder))

    def load_base(self, folder: Path, *, adapter: Path | None, models: int) -> TorchScorer:
        base = load_model(folder, for_adapter=adapter, text_alone=adapter is not None and is_for_text_alone(adapter))
        return TorchScorer(base, base)

    def with_vocabulary(self, scorer: TorchScorer, rows: int, new_tokens: range) -> TorchScorer:
        if rows != scorer.vocabulary:
            resize(scorer.base, rows)
        base = replace(scorer.base, vocabulary=rows, new_tokens=new_tokens)
        return TorchScorer(base, base)

    def with_tuned(self, scorer: TorchScorer, folder: Path, *, whole: bool) -> TorchScorer:
        return replace(scorer, target=load_model(folder) if whole else apply_adapter(scorer.base, folder))

    def with_examples(self, scorer: TorchScorer, ids: np.ndarray) -> TorchScorer:
        hashes = {"the examples' tokens": hash_arrays(ids)}
        target = replace(scorer.base, examples=ids, context=scorer.base.context - len(ids), hashes=hashes)
        return replace(scorer, target=target)

    def with_base_cache(self, scorer: TorchScorer, cache: Store | None) -> TorchScorer:
        if cache is not None:
            warn("--base-cache is not used, since transformers computes the scores.")
        return scorer

    def checks(self, scorer: TorchScorer) -> list[Check]:
        config = scorer.base.inner.config
        return [TEXT_ALONE] if any(getattr(config, f"{part}_config", None) for part in ("vision", "audio")) else []

    def shadow_tuner(self, scorer: TorchScorer, adapter: Path | None) -> TorchShadowTuner:
        return TorchShadowTuner(scorer)

    def sample_base(
        self, scorer: TorchScorer, start: np.ndarray, count: int, tokens: int, *, seed: int, advance: Advance
    ) -> list[np.ndarray]:
        return sample(scorer.base, start, count, tokens, seed=seed, advance=advance)

    def self_prompt_reference(
        self, setup: TorchSetup, openers: Sequence[Encoded], samples: int, *, progress: bool
    ) -> TorchScorer:
        return replace(setup.scorer, target=self_prompt_reference(setup, openers, samples, progress=progress))
