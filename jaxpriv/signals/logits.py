"""The statistics of one model's outputs that attacks read, in float64.

Nothing here forms 1 - p: that rounds to 0 for confident records, which is where members are.
"""

import numpy as np

# Added inside a logarithm, so that a probability of exactly 0 gives a finite signal.
_TINY = 1e-30


def scaled_logit(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """log(p / (1 - p)) for the true class: [N, A, K] logits and [N] labels give [N, A]."""
    # Classes first, since NumPy reduces a short last axis slowly.
    others = np.array(np.moveaxis(logits, -1, 0), np.float64, order="C")
    records = np.arange(len(labels))
    true_logit = others[labels, records]
    others[labels, records] = -np.inf
    top = others.max(axis=0)
    others -= top
    return true_logit - top - np.log(np.exp(others, out=others).sum(axis=0))


def logits_from_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Logits of the same shape, which are finite even for a probability of 0."""
    return np.log(probabilities.astype(np.float64) + _TINY)


def log_confidence(scaled: np.ndarray) -> np.ndarray:
    """log p of the true class, from its scaled logit."""
    return np.minimum(scaled, 0) - np.log1p(np.exp(-np.abs(scaled)))


def entropies(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minus the entropy, and minus the modified entropy of Song and Mittal. Both are higher for a member.

    [N, K] logits and [N] labels give two [N] arrays.
    """
    records = np.arange(len(labels))
    best = logits.argmax(axis=1)
    margin = scaled_logit(logits[:, None], best)[:, 0]
    log_p = logits.astype(np.float64) - logits.max(axis=1, keepdims=True) + log_confidence(margin)[:, None]
    p = np.exp(log_p)
    # Only the likeliest class can be above a half, and its complement comes from its margin.
    log_rest = np.log1p(-np.minimum(p, 0.5))
    log_rest[records, best] = log_confidence(-margin)
    terms = p * log_rest
    terms[records, labels] = np.exp(log_rest[records, labels]) * log_p[records, labels]
    return (p * log_p).sum(axis=1), terms.sum(axis=1)


def look_like_probabilities(outputs: np.ndarray) -> bool:
    """Whether [..., K] outputs lie between 0 and 1 and, for K > 1, sum to 1 up to rounding."""
    if outputs.min() < 0 or outputs.max() > 1 + 1e-6:
        return False
    classes = outputs.shape[-1]
    return classes == 1 or bool((np.abs(outputs.sum(axis=-1) - 1) <= min(0.01 + 0.005 * classes, 0.2)).all())
