"""The attacks on a language model that one pass of it and of its base gives.

Each scores one text, from the signals of its scored tokens and the `text` that those spell. A `_ref` attack takes off
the same figure of the base.
"""

import zlib

import numpy as np

from jaxpriv.signals.tokens import Predictions, TokenSignals

_LOWEST_SHARE = 0.2
_WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)


def loss(signals: TokenSignals, text: str) -> float:
    return signals.target.log_prob.mean()


def loss_over_zlib(signals: TokenSignals, text: str) -> float:
    """Carlini et al.: the loss over the text's compressed size, which stands for how hard the text is."""
    return signals.target.log_prob.mean() / len(zlib.compress(text.encode()))


def ref(signals: TokenSignals, text: str) -> float:
    return signals.gain.mean()


def mink(signals: TokenSignals, text: str) -> float:
    return min_k(signals.target)


def mink_ref(signals: TokenSignals, text: str) -> float:
    return min_k(signals.target) - min_k(signals.base)


def minkpp(signals: TokenSignals, text: str) -> float:
    return min_k_plus_plus(signals.target)


def minkpp_ref(signals: TokenSignals, text: str) -> float:
    return min_k_plus_plus(signals.target) - min_k_plus_plus(signals.base)


def informia(signals: TokenSignals, text: str) -> float:
    """InfoRMIA: each token's gain, plus the divergence between the two models' predictions there."""
    return (signals.gain + signals.divergence).mean()


def error_zone(signals: TokenSignals, text: str) -> float:
    """EZ-MIA (Ilic et al.): of the change at the tokens that the target gets wrong, the share that is a gain.

    The published ratio falls back to 0, the least member-like value, for just the texts that are best memorised.
    """
    return share_gained(signals.gain, signals.target.correct)


def share_gained(gain: np.ndarray, correct: np.ndarray) -> float:
    wrong = gain[1:][~correct[1:]]
    gains = wrong if len(wrong) >= 2 else gain
    moved = np.abs(gains).sum()
    return float(np.maximum(gains, 0).sum() / moved) if moved else 0.5


def window_votes(signals: TokenSignals, text: str) -> float:
    """WBC (Chen et al.): the share of windows that gained, averaged over ten lengths of window."""
    return share_of_windows(signals.gain)


def share_of_windows(gain: np.ndarray) -> float:
    totals = np.concatenate([[0], np.cumsum(gain)])
    lengths = np.minimum(_WINDOWS, len(totals) - 1)
    return float(np.mean([(totals[length:] > totals[:-length]).mean() for length in lengths]))


def min_k(model: Predictions, share: float = _LOWEST_SHARE) -> float:
    """Min-K% (Shi et al.): the mean log-probability of the least likely tokens."""
    return _mean_of_lowest(model.log_prob, share)


def min_k_plus_plus(model: Predictions, share: float = _LOWEST_SHARE) -> float:
    """Min-K%++ (Zhang et al.): the same, of z-scores among all that the model might have said."""
    return _mean_of_lowest((model.log_prob - model.mean) / np.sqrt(np.maximum(model.variance, 1e-12)), share)


def _mean_of_lowest(values: np.ndarray, share: float) -> float:
    return float(np.sort(values)[: max(int(share * len(values)), 1)].mean())
