"""Plain samples from a model of transformers."""

import numpy as np
import torch

from jaxpriv.errors import blamed_on
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel
from jaxpriv.progress import Advance

_ROWS_AT_ONCE = 32


def sample(
    model: TorchModel, start: np.ndarray, count: int, tokens: int, *, seed: int, advance: Advance
) -> list[np.ndarray]:
    """`count` continuations of `start`, each of so many `tokens`, at temperature 1."""
    # Each of these replaces what the model's own generation config may say.
    plain = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0}
    length = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    samples: list[np.ndarray] = []
    with contained(seed), blamed_on("transformers cannot sample from the base", "Give --canaries 0."):
        for first in range(0, count, _ROWS_AT_ONCE):
            rows = min(_ROWS_AT_ONCE, count - first)
            ids = torch.as_tensor(np.tile(start, (rows, 1)), device=model.device).long()
            written = model.module.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **plain, **length)
            samples += list(written[:, len(start) :].cpu().numpy())
            advance(rows / count)
    return samples
