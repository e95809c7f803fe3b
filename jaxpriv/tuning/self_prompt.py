"""SPV's reference model (Fu et al., arXiv 2311.06062): the base, tuned on what the target writes."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxpriv.errors import require
from jaxpriv.language.generation import generate
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.measurements.setup import JaxSetup
from jaxpriv.language.sampling import Sampling
from jaxpriv.progress import track
from jaxpriv.texts.tokens import Encoded
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.settings import LoraSettings, TuneSettings
from jaxpriv.tuning.trainable import trainable_lora
from jaxpriv.tuning.tuner import Tuning

_PROMPT_TOKENS = 16
_SAMPLE_TOKENS = 128
_TUNING = TuneSettings(epochs=2, batch_size=4, learning_rate=2e-4)


def self_prompt_reference(
    setup: JaxSetup, openers: Sequence[Encoded], samples: int, *, progress: bool
) -> LanguageModel:
    """`openers` are non-members, whose first tokens the target continues. The samples are never stored."""
    seed = setup.probes.seed
    length = min(setup.max_tokens, setup.scorer.target.context, _SAMPLE_TOKENS)
    # A template's own words would make every prompt the same.
    starts = [text.ids[: min(_preamble(text) + _PROMPT_TOKENS, length // 2)] for text in openers if text.predicted]
    require(starts, "the non-members that were drawn as spv's prompts are empty. Remove the empty records.")
    prompts = [starts[number % len(starts)] for number in range(samples)]
    new_tokens = length - max(map(len, prompts))
    with track("Sampling the target", 1, shown=progress) as advance:
        continuations = generate(
            setup.scorer.target,
            prompts,
            new_tokens,
            ends=setup.tokenizer.ends,
            sampling=Sampling(temperature=1.0, top_k=50),
            key=jax.random.key(seed),
            advance=advance,
        )
    texts = [
        np.concatenate([prompt, continuation]).astype(np.int32)
        for prompt, continuation in zip(prompts, continuations, strict=True)
    ]
    examples = [Example(ids, np.ones(len(ids) - 1, bool)) for ids in texts if len(ids) > 1]
    require(examples, "the target wrote nothing, so spv has no reference. Leave that attack out.")
    trainable = trainable_lora(setup.scorer.base, LoraSettings(dropout=0.0), np.random.default_rng(seed))
    label = "Tuning SPV's reference" if progress else None
    return Tuning(setup.scorer.base, trainable, examples, _TUNING, seed).run(None, label=label).model


def _preamble(text: Encoded) -> int:
    """How many tokens come before the record's own words."""
    first = text.passage.written[0][0] if text.passage.written else 0
    return int((text.offsets[:, 1] <= first).sum())
