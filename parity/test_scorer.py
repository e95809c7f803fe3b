"""A `Scorer` on transformers and PEFT, which shows that the protocol asks for nothing that only JAX has."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

from jaxpriv.language.hf.hub import file_hashes
from jaxpriv.signals.tokens import Predictions, TokenSignals
from parity import oracle
from tests.scoring.contract import ScorerContract


@dataclass(frozen=True)
class TorchScorer:
    """A text at a time, with all its logits at once, so it serves tiny models only."""

    base: Path
    adapter: Path | None

    @cached_property
    def model(self):
        return oracle.load(self.base, self.adapter)

    @property
    def context(self):
        return self.model.config.max_position_embeddings

    @property
    def vocabulary(self):
        return self.model.config.vocab_size

    def fingerprint(self):
        return str([file_hashes(sorted(folder.iterdir())) for folder in (self.base, self.adapter) if folder])

    def of_base(self):
        return replace(self, adapter=None)

    def log_probs(self, texts, advance):
        for number, ids in with_predictions(texts, advance):
            yield number, predictions(self.whole_log_probs(ids), ids).log_prob

    def token_signals(self, texts, advance):
        base = self.of_base()
        for number, ids in with_predictions(texts, advance):
            tuned, untuned = self.whole_log_probs(ids), base.whole_log_probs(ids)
            divergence = (np.exp(untuned) * (untuned - tuned)).sum(axis=1)
            yield number, TokenSignals(predictions(tuned, ids), predictions(untuned, ids), divergence)

    def whole_log_probs(self, ids):
        return oracle.log_probs(self.model, ids.tolist()).numpy()


def with_predictions(texts, advance):
    numbers = [number for number, ids in enumerate(texts) if len(ids) > 1]
    for number in numbers:
        yield number, texts[number]
        advance(1 / len(numbers))


def predictions(log_probs, ids):
    mean = (np.exp(log_probs) * log_probs).sum(axis=1)
    variance = (np.exp(log_probs) * (log_probs - mean[:, None]) ** 2).sum(axis=1)
    return Predictions(log_probs[np.arange(len(mean)), ids[1:]], mean, variance, log_probs.argmax(axis=1) == ids[1:])


class TestTorch(ScorerContract):
    @pytest.fixture
    def make(self):
        return TorchScorer
