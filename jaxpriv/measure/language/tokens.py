"""The default attacks and the extraction probe, from one pass of each model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from jaxpriv.attacks import extraction
from jaxpriv.attacks.tokens import TOKEN_ATTACKS
from jaxpriv.measure.language.base_cache import cached_token_signals, shares_head
from jaxpriv.measure.language.scoring import token_signals
from jaxpriv.measure.language.setting import Setting, TextMeasurement
from jaxpriv.progress import Advance, warn
from jaxpriv.signals.store import Store
from jaxpriv.texts.tokens import Encoded


def one_pass(setting: Setting, base_cache: Store | None = None) -> TextMeasurement:
    """Gives each text's scores, losses and `span_length`, and the `completions` of its scored tokens, then zeros."""
    if base_cache is not None and not shares_head(setting.target, setting.base):
        warn("--base-cache is not used, since the tuning changed the model's head.")
        base_cache = None
    passes = token_signals if base_cache is None else partial(cached_token_signals, base_cache)

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        shape = (len(setting.views), len(texts))
        found = {
            name: np.full(shape, np.nan) for name in (*TOKEN_ATTACKS, "target_loss", "base_loss", "largest_change")
        }
        counts, span = np.zeros((2, *shape), np.int32)
        completions = [np.zeros((len(setting.views), text.predicted), np.uint8) for text in texts]
        for index, whole in passes(setting.target, setting.base, [text.ids for text in texts], advance):
            text = texts[index]
            for row, view in enumerate(setting.views):
                signals = whole.at(text.scored(view))
                if not (count := len(signals.gain)):
                    continue
                counts[row, index] = count
                spelled = text.scored_text(view)
                for name, score in TOKEN_ATTACKS.items():
                    found[name][row, index] = score(signals, spelled)
                found["target_loss"][row, index] = -signals.target.log_prob.mean()
                found["base_loss"][row, index] = -signals.base.log_prob.mean()
                found["largest_change"][row, index] = np.abs(signals.gain).max()
                span[row, index] = extraction.span_length(setting.probes.span_tokens, len(text.ids), count)
                completions[index][row, :count] = extraction.completions(signals, span[row, index])
        return found | {"scored_tokens": counts, "span": span, "completions": np.concatenate(completions, axis=1)}

    return TextMeasurement("Scoring", measure, setting.probes.span_tokens)
