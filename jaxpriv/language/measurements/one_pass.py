"""The default attacks and the extraction probe, from one pass of each model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from jaxpriv.attacks.catalog import TOKEN_ATTACKS
from jaxpriv.attacks.token_scores import score_texts
from jaxpriv.language.measurements.setup import ScoringSetup, TextMeasurement
from jaxpriv.language.scoring.base_cache import cached_token_signals, shares_head
from jaxpriv.language.scoring.forward import token_signals
from jaxpriv.language.scoring.windows import in_windows
from jaxpriv.progress import Advance, warn
from jaxpriv.runs.store import Store
from jaxpriv.texts.tokens import Encoded

ENDED = "ended_"


def one_pass(setup: ScoringSetup, base_cache: Store | None = None) -> TextMeasurement:
    """Gives what `score_texts` does. For texts without an end token, it gives the same with one too, under `ENDED`."""
    if base_cache is not None and not shares_head(setup.target, setup.base):
        warn("--base-cache is not used, since the tuning changed the model's head.")
        base_cache = None
    passes = token_signals if base_cache is None else partial(cached_token_signals, base_cache)

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        longer = [text if text.ended else setup.ended(text) for text in texts]
        score = partial(passes, setup.target, setup.base, advance=advance)
        signals = dict(in_windows(score, [text.ids for text in longer], setup.max_tokens))

        def scores(chosen: Sequence[Encoded]) -> dict[str, np.ndarray]:
            found = ((row, chosen[row], each.at(slice(chosen[row].predicted))) for row, each in signals.items())
            return score_texts(found, len(chosen), setup.views, list(TOKEN_ATTACKS), setup.probes.span_tokens)

        if all(text.ended for text in texts):
            return scores(texts)
        return scores(texts) | {ENDED + name: values for name, values in scores(longer).items()}

    return TextMeasurement("Scoring", measure, (list(TOKEN_ATTACKS), setup.probes.span_tokens))
