"""Words that a masked model would put in place of a text's own (Mattern et al.)."""

import zlib
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.compute.workers import Workers
from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.language.scoring.packing import Batch, pack, padded_length
from jaxpriv.language.transformer import Architecture, Transformer
from jaxpriv.texts.passages import Span

_DROPOUT = 0.7
_PER_POSITION = 6


@dataclass(frozen=True)
class Substitute:
    weight: float
    span: Span
    word: str


@dataclass(frozen=True)
class Proposer:
    model: LanguageModel
    tokenizer: Tokenizer
    seed: int

    @cached_property
    def _workers(self) -> Workers:
        return Workers(self.model.variables)

    @cached_property
    def _allowed(self) -> np.ndarray:
        allowed = np.arange(self.model.architecture.vocabulary) < len(self.tokenizer.inner)
        allowed[self.tokenizer.inner.all_special_ids] = False
        return allowed

    def propose(self, text: str) -> list[Substitute]:
        """Depends on the text and the seed alone, so members and non-members are treated alike."""
        ids, spans = next(self.tokenizer.pieces([text]))
        random = np.random.default_rng([self.seed, zlib.crc32(text.encode())])
        keep = random.random((len(ids), self.model.architecture.embedding_width)) >= _DROPOUT
        weights, tokens = self.alternatives(ids, keep / np.float32(1 - _DROPOUT))
        found = []
        for position in np.flatnonzero(self._allowed[ids]):
            start, end = spans[position]
            for weight, token in zip(weights[position].tolist(), tokens[position].tolist(), strict=True):
                word = self.tokenizer.inner.decode([token]).strip().removeprefix("##")
                if start < end and word and word != text[start:end] and "\N{REPLACEMENT CHARACTER}" not in word:
                    found.append(Substitute(weight, (start, end), word))
        return found

    def alternatives(self, ids: list[int], dropout: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[n, 6] weights and tokens. Pass i reads the text with its embedding i multiplied by `dropout[i]`."""
        opening, closing = self.tokenizer.frame
        size = self.model.architecture.context - len(opening) - len(closing)
        windows = [np.array(opening + ids[first : first + size] + closing) for first in range(0, len(ids), size)]
        passes = [windows[position // size] for position in range(len(ids))]

        def run(variables: lora.Variables, batch: Batch) -> tuple[jax.Array, jax.Array]:
            places = np.zeros(padded_length(len(batch.slots), 16), np.int32)
            places[: len(batch.slots)] = [slot.start + len(opening) + each % size for each, slot in batch.slots.items()]
            factors = np.ones((batch.rows * batch.length, dropout.shape[1]), np.float32)
            factors[places[: len(batch.slots)]] = dropout[list(batch.slots)]
            rows = (batch.fill(passes), *batch.places())
            return _alternatives(self.model.architecture, variables, rows, factors, places, self._allowed)

        weights, tokens = np.zeros((len(ids), _PER_POSITION)), np.zeros((len(ids), _PER_POSITION), int)
        batches = pack([len(each) for each in passes])
        for batch, found in zip(batches, self._workers.map(run, batches), strict=True):
            weights[list(batch.slots)], tokens[list(batch.slots)] = (each[: len(batch.slots)] for each in found)
        return weights, tokens


@partial(jax.jit, static_argnums=0)
def _alternatives(
    shape: Architecture,
    variables: lora.Variables,
    rows: tuple[jax.Array, jax.Array, jax.Array],
    factors: jax.Array,
    places: jax.Array,
    allowed: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    def read(model: Transformer) -> jax.Array:
        return model.contextualise(model.look_up(rows[0]) * factors, *rows[1:])[places]

    hidden = jnp.asarray(Transformer(shape).apply(variables, method=read))
    logits = shape.head(variables).logits(hidden)
    # q(v) / (1 - q(original)) is the softmax without the original.
    others = jnp.arange(shape.vocabulary)[None] != rows[0].ravel()[places][:, None]
    return jax.lax.top_k(jax.nn.softmax(logits, where=others) * allowed[None], _PER_POSITION)
