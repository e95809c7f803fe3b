"""ReCaLL (Xie et al.): the loss after a prefix of known non-members."""

from collections.abc import Sequence

import numpy as np

from jaxpriv.language.measurements.setup import ScoringSetup, TextMeasurement
from jaxpriv.language.scoring.forward import mean_losses
from jaxpriv.progress import Advance
from jaxpriv.texts.tokens import Encoded


def prefixed_losses(setup: ScoringSetup, prefix: Sequence[Encoded]) -> TextMeasurement:
    shots = [text.ids[text.start :] for text in prefix]

    def with_prefix(text: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Scores the same tokens as without it. Prefix texts are dropped to fit, and the text itself never is."""
        fitting = shots[: _how_many_fit(setup, prefix, text)]
        ids = np.concatenate([text.ids[: text.start], *fitting, text.ids[text.start :]])
        scored = np.insert(setup.scored(text), [max(text.start - 1, 0)] * (len(ids) - len(text.ids)), False, axis=1)
        return ids, scored

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        ids, scored = zip(
            *(with_prefix(text) if text.predicted else (text.ids, setup.scored(text)) for text in texts), strict=True
        )
        return {"prefixed_loss": mean_losses(setup.target, ids, scored, advance)}

    return TextMeasurement("Scoring after a prefix", measure, [shot.tolist() for shot in shots])


def count_without_room(setup: ScoringSetup, prefix: Sequence[Encoded], texts: Sequence[Encoded]) -> int:
    return sum(not _how_many_fit(setup, prefix, text) for text in texts) if prefix else 0


def _how_many_fit(setup: ScoringSetup, prefix: Sequence[Encoded], text: Encoded) -> int:
    room = min(setup.target.context, 2 * max(setup.max_tokens, 512)) - len(text.ids)
    return int(np.searchsorted(np.cumsum([len(shot.ids) - shot.start for shot in prefix]), room, side="right"))
