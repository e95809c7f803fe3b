"""SPV's reference model (Fu et al., arXiv 2311.06062): the base, tuned on what the target writes."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxpriv.errors import require
from jaxpriv.language.generation import generate
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.measurements.setup import AnySetup, JaxSetup
from jaxpriv.language.sampling import Sampling
from jaxpriv.progress import track
from jaxpriv.texts.tokens import Encoded
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.settings import LoraSettings, TuneSettings
from jaxpriv.tuning.trainable import trainable_lora
from jaxpriv.tuning.tuner import Tuning

_PROMPT_TOKENS = 16
_SAMPLE_TOKENS = 128
SAMPLING = Sampling(temperature=1.0, top_k=50)
TUNING = TuneSettings(epochs=2, batch_size=4, learning_rate=2e-4)


def self_prompt_reference(
    setup: JaxSetup, openers: Sequence[Encoded], samples: int, *, progress: bool
) -> LanguageModel:
    """`openers` are non-members, whose first tokens the target continues. The samples are never stored."""
    seed = setup.probes.seed
    prompts, new_tokens = choose_prompts(setup, openers, samples)
    with track("Sampling the target", 1, shown=progress) as advance:
        continuations = generate(
            setup.scorer.target,
            prompts,
            new_tokens,
            ends=setup.tokenizer.ends,
            sampling=SAMPLING,
            key=jax.random.key(seed),
            advance=advance,
        )
    texts = [
        np.concatenate([prompt, continuation]).astype(np.int32)
        for prompt, continuation in zip(prompts, continuations, strict=True)
    ]
    trainable = trainable_lora(setup.scorer.base, LoraSettings(dropout=0.0), np.random.default_rng(seed))
    label = "Tuning SPV's reference" if progress else None
    return Tuning(setup.scorer.base, trainable, as_examples(texts), TUNING, seed).run(None, label=label).model


def choose_prompts(setup: AnySetup, openers: Sequence[Encoded], samples: int) -> tuple[list[np.ndarray], int]:
    """A prompt for each sample, and how many tokens to add to them."""
    length = min(setup.max_tokens, setup.scorer.context, _SAMPLE_TOKENS)
    # A template's own words would make every prompt the same.
    starts = [text.ids[: min(_preamble(text) + _PROMPT_TOKENS, length // 2)] for text in openers if text.predicted]
    require(starts, "the non-members that were drawn as spv's prompts are empty. Remove the empty records.")
    prompts = [starts[number % len(starts)] for number in range(samples)]
    return prompts, length - max(map(len, prompts))


def as_examples(texts: Sequence[np.ndarray]) -> list[Example]:
    examples = [Example(ids, np.ones(len(ids) - 1, bool)) for ids in texts if len(ids) > 1]
    require(examples, "the target wrote nothing, so spv has no reference. Leave that attack out.")
    return examples


def _preamble(text: Encoded) -> int:
    """How many tokens come before the record's own words."""
    first = text.passage.written[0][0] if text.passage.written else 0
    return int((text.offsets[:, 1] <= first).sum())
