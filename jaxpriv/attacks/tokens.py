"""The attacks on a language model that one pass of it and of its base gives. Each scores one text."""

import zlib
from collections.abc import Callable

import numpy as np

from jaxpriv.signals.tokens import Predictions, TokenSignals

_LOWEST_SHARE = 0.2
_WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)


def min_k(model: Predictions, share: float = _LOWEST_SHARE) -> float:
    """Min-K% (Shi et al.): the mean log-probability of the least likely tokens."""
    return _mean_of_lowest(model.log_prob, share)


def min_k_plus_plus(model: Predictions, share: float = _LOWEST_SHARE) -> float:
    """Min-K%++ (Zhang et al.): the same, of z-scores among all that the model might have said."""
    return _mean_of_lowest((model.log_prob - model.mean) / np.sqrt(np.maximum(model.variance, 1e-12)), share)


def error_zone(signals: TokenSignals) -> float:
    """EZ-MIA (Ilic et al.): of the change at the tokens that the target gets wrong, the share that is a gain.

    The published ratio falls back to 0, the least member-like value, for just the texts that are best memorised.
    """
    wrong = signals.gain[1:][~signals.target.correct[1:]]
    gains = wrong if len(wrong) >= 2 else signals.gain
    moved = np.abs(gains).sum()
    return float(np.maximum(gains, 0).sum() / moved) if moved else 0.5


def window_votes(signals: TokenSignals) -> float:
    """WBC (Chen et al.): the share of windows that gained, averaged over ten lengths of window."""
    totals = np.concatenate([[0], np.cumsum(signals.gain)])
    lengths = np.minimum(_WINDOWS, len(totals) - 1)
    return float(np.mean([(totals[length:] > totals[:-length]).mean() for length in lengths]))


def _mean_of_lowest(values: np.ndarray, share: float) -> float:
    return float(np.sort(values)[: max(int(share * len(values)), 1)].mean())


# From the signals of the scored tokens, and the text that they spell.
TOKEN_ATTACKS: dict[str, Callable[[TokenSignals, str], float]] = {
    "loss": lambda signals, _: signals.target.log_prob.mean(),
    "zlib": lambda signals, text: signals.target.log_prob.mean() / len(zlib.compress(text.encode())),
    "mink": lambda signals, _: min_k(signals.target),
    "minkpp": lambda signals, _: min_k_plus_plus(signals.target),
    "ref": lambda signals, _: signals.gain.mean(),
    "mink_ref": lambda signals, _: min_k(signals.target) - min_k(signals.base),
    "minkpp_ref": lambda signals, _: min_k_plus_plus(signals.target) - min_k_plus_plus(signals.base),
    "ez": lambda signals, _: error_zone(signals),
    "wbc": lambda signals, _: window_votes(signals),
    "informia": lambda signals, _: (signals.gain + signals.divergence).mean(),
}
