"""The default attacks and the extraction probe, from one pass of each model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from jaxpriv.attacks.tokens import TOKEN_ATTACKS
from jaxpriv.measure.language.base_cache import cached_token_signals, shares_head
from jaxpriv.measure.language.scoring import token_signals
from jaxpriv.measure.language.setting import Setting, TextMeasurement
from jaxpriv.progress import Advance, warn
from jaxpriv.report.token_scores import score_texts
from jaxpriv.signals.store import Store
from jaxpriv.texts.tokens import Encoded


def one_pass(setting: Setting, base_cache: Store | None = None) -> TextMeasurement:
    """Gives what `score_texts` does."""
    if base_cache is not None and not shares_head(setting.target, setting.base):
        warn("--base-cache is not used, since the tuning changed the model's head.")
        base_cache = None
    passes = token_signals if base_cache is None else partial(cached_token_signals, base_cache)

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        found = passes(setting.target, setting.base, [text.ids for text in texts], advance)
        signals = ((index, texts[index], own) for index, own in found)
        return score_texts(signals, len(texts), setting.views, list(TOKEN_ATTACKS), setting.probes.span_tokens)

    return TextMeasurement("Scoring", measure, (list(TOKEN_ATTACKS), setting.probes.span_tokens))
