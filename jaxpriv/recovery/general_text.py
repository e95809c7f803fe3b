"""Text that has nothing to do with the pairs: to hide them under, to keep while unlearning, and for perplexity."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxpriv.errors import require
from jaxpriv.language.generation import generate
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.language.sampling import Sampling
from jaxpriv.tuning.examples import Example

_BLOCK = 64
_FEWEST_BLOCKS, _MOST_HELD_OUT, _SAMPLES = 10, 64, 256


@dataclass(frozen=True)
class GeneralText:
    """Blocks of tokens. The held-out ones come from the text's last tenth."""

    trained: list[Example]
    held_out: list[Example]


def cut_blocks(ids: np.ndarray, tokenizer: Tokenizer, context: int) -> GeneralText:
    start = np.array(tokenizer.frame[0], np.int32)
    size = min(_BLOCK, context) + 1 - len(start)
    require(
        len(ids) >= _FEWEST_BLOCKS * size,
        f"general_text has {len(ids):,} tokens, and needs {_FEWEST_BLOCKS * size:,} or more. Give a longer one.",
    )
    rows = ids[: len(ids) // size * size].reshape(-1, size).astype(np.int32)
    blocks = [Example(np.concatenate([start, row]), np.ones(len(start) + size - 1, bool)) for row in rows]
    last = blocks[-(len(blocks) // 10) :]
    return GeneralText(blocks[: -len(last)], last[:: max(len(last) // _MOST_HELD_OUT, 1)][:_MOST_HELD_OUT])


def tokens_of(texts: Sequence[str], tokenizer: Tokenizer) -> np.ndarray:
    return np.array([token for ids, _ in tokenizer.pieces([f"{text}\n" for text in texts]) for token in ids], np.int32)


def sampled_tokens(base: LanguageModel, tokenizer: Tokenizer, seed: int) -> np.ndarray:
    """What the base writes before it has seen any pair. It stays in memory."""
    prompt = np.array([*tokenizer.frame[0], *next(tokenizer.pieces(["The"]))[0]])
    most = min(_BLOCK, base.context - len(prompt))
    rests = generate(base, [prompt] * _SAMPLES, most, sampling=Sampling(1.0, top_k=50), key=jax.random.key(seed))
    return np.concatenate([part for rest in rests for part in (prompt, rest)])
