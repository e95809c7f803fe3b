"""Scoring a text that is longer than the model may read at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from jaxpriv.signals.tokens import TokenSignals, joined

Numbered = Iterable[tuple[int, TokenSignals]]


def in_windows(
    score: Callable[[Sequence[np.ndarray]], Numbered], texts: Sequence[np.ndarray], length: int
) -> Iterator[tuple[int, TokenSignals]]:
    """Yields the number and signals of each text of two tokens or more, as `score` does for short ones.

    A window reads `length` tokens and none before them, as when a trainer splits a long record. Its last prediction is
    the next window's first token, so every token but the text's first is predicted once.
    """
    starts = [range(0, len(ids) - 1, length) for ids in texts]
    places = [(text, start) for text, each in enumerate(starts) for start in each]
    scored: dict[int, dict[int, TokenSignals]] = defaultdict(dict)
    for window, signals in score([texts[text][start : start + length + 1] for text, start in places]):
        text, start = places[window]
        scored[text][start] = signals
        if len(scored[text]) == len(starts[text]):
            windows = scored.pop(text)
            yield text, joined([windows[start] for start in starts[text]])
