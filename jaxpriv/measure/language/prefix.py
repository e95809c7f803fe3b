"""ReCaLL (Xie et al.): the loss after a prefix of known non-members."""

from collections.abc import Sequence

import numpy as np

from jaxpriv.errors import require
from jaxpriv.measure.language.scoring import mean_losses
from jaxpriv.measure.language.setting import Setting, TextMeasurement
from jaxpriv.progress import Advance
from jaxpriv.texts.split import Split
from jaxpriv.texts.tokens import Encoded

_PREFIX_TEXTS = 5


def choose_prefix(split: Split, seed: int) -> np.ndarray:
    """The numbers of the non-members that form the prefix, from the smallest groups, since those leave the audit."""
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~split.member))
    chosen = others[np.argsort(np.bincount(split.groups)[split.groups[others]], kind="stable")[:_PREFIX_TEXTS]]
    require(
        not np.isin(split.groups[others], split.groups[chosen]).all(),
        f"the attack recall takes {_PREFIX_TEXTS} non-members for its prefix, and that would leave none to audit. "
        "Add non-members, or leave the attack out.",
    )
    return chosen


def prefixed_losses(setting: Setting, prefix: Sequence[Encoded]) -> TextMeasurement:
    shots = [text.ids[text.start :] for text in prefix]

    def with_prefix(text: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Scores the same tokens as without it. Prefix texts are dropped to fit, and the text itself never is."""
        fitting = shots[: _how_many_fit(setting, prefix, text)]
        ids = np.concatenate([text.ids[: text.start], *fitting, text.ids[text.start :]])
        scored = np.insert(setting.scored(text), [max(text.start - 1, 0)] * (len(ids) - len(text.ids)), False, axis=1)
        return ids, scored

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        ids, scored = zip(
            *(with_prefix(text) if text.predicted else (text.ids, setting.scored(text)) for text in texts), strict=True
        )
        return {"prefixed_loss": mean_losses(setting.target, ids, scored, advance)}

    return TextMeasurement("Scoring after a prefix", measure, [shot.tolist() for shot in shots])


def count_without_room(setting: Setting, prefix: Sequence[Encoded], texts: Sequence[Encoded]) -> int:
    return sum(not _how_many_fit(setting, prefix, text) for text in texts) if prefix else 0


def _how_many_fit(setting: Setting, prefix: Sequence[Encoded], text: Encoded) -> int:
    room = min(setting.target.architecture.context, 2 * max(setting.max_tokens, 512)) - len(text.ids)
    return int(np.searchsorted(np.cumsum([len(shot.ids) - shot.start for shot in prefix]), room, side="right"))
