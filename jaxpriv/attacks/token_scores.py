"""Each text's scores and completions, from the signals of its tokens. `Scored.measured` holds one view's."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxpriv.attacks import extraction
from jaxpriv.attacks.tokens import TOKEN_ATTACKS
from jaxpriv.signals.tokens import TokenSignals
from jaxpriv.texts.tokens import Tokenized, View


def score_texts(
    texts: Iterable[tuple[int, Tokenized, TokenSignals]],
    count: int,
    views: Sequence[View],
    attacks: Sequence[str],
    span_tokens: int,
) -> dict[str, np.ndarray]:
    """Takes each of `count` texts with its number, in any order, and keeps none of its signals.

    Returns:
        Arrays [views, count], and `completions` [views, tokens], in which a text's scored tokens come before zeros.
    """
    shape = (len(views), count)
    found = {name: np.full(shape, np.nan) for name in (*attacks, "target_loss", "base_loss", "largest_change")}
    counts, span = np.zeros((2, *shape), np.int32)
    completions = [np.zeros((len(views), 0), np.uint8)] * count
    for index, text, whole in texts:
        completions[index] = np.zeros((len(views), text.predicted), np.uint8)
        for row, view in enumerate(views):
            signals = whole.at(text.scored(view))
            if not (scored := len(signals.gain)):
                continue
            counts[row, index] = scored
            spelled = text.scored_text(view)
            for name in attacks:
                found[name][row, index] = TOKEN_ATTACKS[name](signals, spelled)
            found["target_loss"][row, index] = -signals.target.log_prob.mean()
            found["base_loss"][row, index] = -signals.base.log_prob.mean()
            found["largest_change"][row, index] = np.abs(signals.gain).max()
            span[row, index] = extraction.span_length(span_tokens, text.predicted + 1, scored)
            completions[index][row, :scored] = extraction.completions(signals, span[row, index])
    return found | {"scored_tokens": counts, "span": span, "completions": np.concatenate(completions, axis=1)}
