"""ReCaLL (Xie et al.): the loss after a prefix of known non-members."""

from collections.abc import Sequence

import numpy as np

from jaxpriv.language.measurements.setup import AnySetup, TextMeasurement
from jaxpriv.language.scoring.scorer import mean_losses
from jaxpriv.progress import Advance
from jaxpriv.texts.tokens import Encoded


def prefixed_losses(setup: AnySetup, prefix: Sequence[Encoded]) -> TextMeasurement:
    """Each text's mean loss under the target, after as many texts of `prefix` as fit."""
    shots = [text.ids[text.start :] for text in prefix]

    def with_prefix(text: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """The token ids, and which predictions are scored: the same tokens as without a prefix."""
        if not text.predicted:
            return text.ids, setup.scored(text)
        fitting = shots[: _how_many_fit(setup, prefix, text)]
        ids = np.concatenate([text.ids[: text.start], *fitting, text.ids[text.start :]])
        inserted_at = np.full(len(ids) - len(text.ids), max(text.start - 1, 0))
        return ids, np.insert(setup.scored(text), inserted_at, False, axis=1)

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        ids, scored = zip(*map(with_prefix, texts), strict=True)
        return {"prefixed_loss": mean_losses(setup.scorer, ids, scored, advance)}

    return TextMeasurement("Scoring after a prefix", measure, [shot.tolist() for shot in shots])


def count_without_room(setup: AnySetup, prefix: Sequence[Encoded], texts: Sequence[Encoded]) -> int:
    """How many texts are too long for any of the prefix. A text is never cut to make room."""
    return sum(not _how_many_fit(setup, prefix, text) for text in texts) if prefix else 0


def _how_many_fit(setup: AnySetup, prefix: Sequence[Encoded], text: Encoded) -> int:
    room = min(setup.scorer.context, 2 * max(setup.max_tokens, 512)) - len(text.ids)
    return int(np.searchsorted(np.cumsum([len(shot.ids) - shot.start for shot in prefix]), room, side="right"))
