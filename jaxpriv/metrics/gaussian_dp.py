"""Gaussian differential privacy (Dong et al., arXiv 1905.02383), and a lower bound on its μ from one training.

A training is μ-GDP if telling whether it had a record is no easier than telling N(0, 1) from N(μ, 1).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

# Fixed before any score is seen, as shares of the canaries. The significance is divided among them.
_GUESSED_SHARES = (0.05, 0.1, 0.2, 0.5, 1.0)
_HIGHEST_MU = 10.0
_HIGHEST_EPSILON = 200.0
_PRECISION = 1e-4


class MuBound(NamedTuple):
    """A lower bound on μ, with the guesses that show it."""

    mu: float
    guesses: int
    correct: int


def rejects_mu(mu: float, canaries: int, guesses: int, correct: int, significance: float) -> bool:
    """Whether so many right guesses are too unlikely for a μ-GDP training (Mahloujifar et al., arXiv 2410.22235).

    Args:
        mu: The μ to test.
        canaries: How many records were each included by a fair coin of their own.
        guesses: How many of those the attack guessed on.
        correct: How many of its guesses were right.
        significance: The most that the chance of a false rejection may be.
    """
    # If the result had a chance of `significance`, these would be lower bounds on the expected shares of the canaries
    # that are guessed rightly and wrongly. Each step adds the outcomes with one right guess fewer.
    right = significance * correct / canaries
    wrong = significance * (guesses - correct) / canaries
    for count in range(correct - 1, -1, -1):
        growth = special.ndtr(special.ndtri(right) - mu) - wrong
        if growth <= 0:
            break
        right = min(1.0, right + growth * count / (guesses - count))
        wrong += growth
    return bool(right + wrong > guesses / canaries)


def mu_bound(canaries: int, guesses: int, correct: int, significance: float = 0.05) -> float:
    """The highest μ that `rejects_mu` rejects, or 0.

    >>> round(mu_bound(1000, 100, 90), 2)
    0.6
    """
    if not rejects_mu(0.0, canaries, guesses, correct, significance):
        return 0.0
    rejected, allowed = 0.0, _HIGHEST_MU
    while allowed - rejected > _PRECISION:
        middle = (rejected + allowed) / 2
        if rejects_mu(middle, canaries, guesses, correct, significance):
            rejected = middle
        else:
            allowed = middle
    return rejected


def best_mu_bound(scores: np.ndarray, included: np.ndarray, significance: float = 0.05) -> MuBound:
    """Guesses that the highest scores were included and that as many of the lowest were not, in several numbers.

    Args:
        scores: [canaries], at least two. Their order breaks ties, so it must not depend on the coins.
        included: [canaries] booleans, the coins.
        significance: The chance that the best of the bounds is above the true μ.
    """
    canaries = len(scores)
    highest_first = included[np.argsort(-scores, kind="stable")]
    # Descending, so that if nothing is shown the result tells of all the canaries.
    counts = sorted({int(share * canaries / 2) for share in _GUESSED_SHARES} - {0}, reverse=True)
    bounds = []
    for count in counts:
        correct = int(highest_first[:count].sum() + (~highest_first[-count:]).sum())
        bounds.append(MuBound(mu_bound(canaries, 2 * count, correct, significance / len(counts)), 2 * count, correct))
    return max(bounds, key=lambda bound: bound.mu)


def epsilon_of_mu(mu: float, delta: float) -> float:
    """The least ε for which μ-GDP gives (ε, δ)-DP."""

    def excess(epsilon: float) -> float:
        upper, lower = mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu
        return special.ndtr(upper) - math.exp(epsilon) * special.ndtr(lower) - delta

    if mu == 0 or excess(0) <= 0:
        return 0.0
    return float(optimize.brentq(excess, 0, _HIGHEST_EPSILON))


def tpr_of_mu(mu: float, fpr: float) -> float:
    """The highest TPR that μ-GDP allows at this FPR."""
    return float(special.ndtr(special.ndtri(fpr) + mu))


def auc_of_mu(mu: float) -> float:
    """The highest AUC that μ-GDP allows."""
    return float(special.ndtr(mu / math.sqrt(2)))
