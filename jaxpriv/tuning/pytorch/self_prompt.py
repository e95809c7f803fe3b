"""SPV's reference model in PyTorch: the base, tuned on what the target writes."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import transformers

from jaxpriv.errors import blamed_on
from jaxpriv.language.pytorch.adapter import fresh_adapter, plain_lora
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel
from jaxpriv.language.pytorch.scorer import TorchSetup
from jaxpriv.progress import track
from jaxpriv.texts.tokens import Encoded
from jaxpriv.tuning.pytorch.tuner import TorchTuning
from jaxpriv.tuning.self_prompt import SAMPLING, TUNING, as_examples, choose_prompts
from jaxpriv.tuning.settings import LoraSettings

_PROMPTS_AT_ONCE = 32


def self_prompt_reference(setup: TorchSetup, openers: Sequence[Encoded], samples: int, *, progress: bool) -> TorchModel:
    """`openers` are non-members, whose first tokens the target continues. The samples are never stored."""
    seed = setup.probes.seed
    prompts, new_tokens = choose_prompts(setup, openers, samples)
    texts = []
    with track("Sampling the target", len(prompts), shown=progress) as advance:
        for number, batch in enumerate(_of_equal_length(prompts)):
            with contained(seed + number):
                texts += _continued(setup.scorer.target, batch, new_tokens, setup.tokenizer.ends)
            advance(len(batch))
    fresh = fresh_adapter(setup.scorer.base, plain_lora(LoraSettings.rank, LoraSettings.alpha, dropout=0.0), seed)
    label = "Tuning SPV's reference" if progress else None
    TorchTuning(fresh, as_examples(texts), TUNING, seed).run(None, label=label)
    return fresh


def _of_equal_length(prompts: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Batches that need no padding, which some models do not take before a text."""
    for _, group in itertools.groupby(sorted(prompts, key=len), key=len):
        equal = list(group)
        yield from (equal[first : first + _PROMPTS_AT_ONCE] for first in range(0, len(equal), _PROMPTS_AT_ONCE))


def _continued(model: TorchModel, prompts: Sequence[np.ndarray], new_tokens: int, ends: list[int]) -> list[np.ndarray]:
    """Each prompt with its continuation, up to any end token."""
    ids = torch.as_tensor(np.array([np.r_[model.examples, each] for each in prompts]), device=model.device).long()
    sampling = transformers.GenerationConfig(
        do_sample=True, temperature=SAMPLING.temperature, top_k=SAMPLING.top_k, max_new_tokens=new_tokens
    )
    with blamed_on("transformers cannot sample from this model, which spv needs", "Name the attacks without it."):
        written = model.module.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), generation_config=sampling, eos_token_id=ends or None
        )
    texts = []
    for prompt, continuation in zip(prompts, written[:, ids.shape[1] :].cpu().numpy(), strict=True):
        after_an_end = np.cumsum(np.isin(continuation, ends)) > 0
        texts.append(np.concatenate([prompt, continuation[~after_an_end]]))
    return texts
