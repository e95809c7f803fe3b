"""Trying a model on a few made-up texts: whether it can be scored at all, and which faster ways give the same."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from jaxpriv.errors import InputError, require
from jaxpriv.language.pytorch.model import TorchModel

_LENGTHS = (40, 23, 6)
# Shares of the spread of a model's log-probabilities. Quantised layers may round by the other tokens of a batch.
_ROUNDING = 3e-4
_QUANTISED_ROUNDING = 0.05
# Some models mask tokens with the lowest float.
_LOWEST_LOG_PROB = -100


@torch.no_grad()
def probed(model: TorchModel) -> TorchModel:
    """The model, with each faster way turned on that agrees with its plain forward pass on single texts.

    Raises:
        InputError: If it is not causal, or gives no numbers.
    """
    if model.task != "CAUSAL_LM":  # Its own loader probes it.
        return model
    plain = replace(model, chunks_logits=False, longest_padded=0)
    random = np.random.default_rng(0)
    texts = [_made_up_text(plain, length, random) for length in _LENGTHS]
    expected = [_log_probs(plain, [ids]) for ids in texts]
    require(
        not any(each.isnan().any() for each in expected),
        "its logits are NaN or infinite, so its weights are damaged or its training diverged. Give other weights.",
    )
    # Rounding can tip a token to another expert, so one text alone does not refuse a model.
    require(
        _is_causal(plain, texts[0], expected[0]) or _is_causal(plain, texts[1], expected[1]),
        f"{type(model.inner).__name__} is not causal here: what it predicts for a token changes with the tokens after "
        "it, or from one run to the next. Give a causal model. One like BERT is causal only with is_decoder in its "
        "config.",
    )
    chunked = replace(plain, chunks_logits=True)
    # Activated LoRA acts by a token's place, which the head cannot tell from a chunk.
    if getattr(model.adapter, "alora_invocation_tokens", None) or not _gives(chunked, texts[1:2], expected[1]):
        return plain
    if not _gives(chunked, texts, torch.cat(expected)):
        return chunked
    return replace(chunked, longest_padded=_longest_with_the_same_positions(model))


def _made_up_text(model: TorchModel, length: int, random: np.random.Generator) -> np.ndarray:
    # Special tokens lie at the ends of a vocabulary.
    return random.integers(model.vocabulary // 4, model.vocabulary // 2 + 1, min(length, model.context + 1))


def _log_probs(model: TorchModel, texts: Sequence[np.ndarray]) -> torch.Tensor:
    return model.logits(model.states(texts)).log_softmax(dim=-1).clamp(min=_LOWEST_LOG_PROB)


def _is_causal(model: TorchModel, ids: np.ndarray, expected: torch.Tensor) -> bool:
    """Whether the text's first tokens give by themselves what they give in the whole of it."""
    tolerance = _QUANTISED_ROUNDING if model.quantised else _ROUNDING
    counts = {max(len(expected) // 8, 1), max(len(expected) - 5, 1)}
    return all(_agree(_log_probs(model, [ids[: count + 1]]), expected[:count], tolerance) for count in counts)


def _gives(model: TorchModel, texts: Sequence[np.ndarray], expected: torch.Tensor) -> bool:
    try:
        return _agree(_log_probs(model, texts), expected, _ROUNDING)
    except (InputError, AttributeError, IndexError):  # It has no head of the usual kind, or takes no batch.
        return False


def _agree(found: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    if found.shape != expected.shape:
        return False
    spread = expected[expected > _LOWEST_LOG_PROB].std()
    return bool((found - expected).square().mean(dim=-1).sqrt().max() <= tolerance * spread + 1e-5)


def _longest_with_the_same_positions(model: TorchModel) -> int:
    """LongRoPE turns every text of a batch at other rates once the longest passes a length, which no probe reaches."""
    rope = getattr(model.inner.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    by_layer_type = [each for each in rope.values() if isinstance(each, dict)]
    switches = [
        each["original_max_position_embeddings"]
        for each in (rope, *by_layer_type)
        if each.get("rope_type") == "longrope"
    ]
    return min([model.context, *(length - getattr(model.adapter, "num_virtual_tokens", 0) for length in switches)])
