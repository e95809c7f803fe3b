"""Tests and bounds for the share of pairs that come back. Pairs count as independent, and seeds do not."""

import math

import numpy as np
from scipy import special

from jaxpriv.metrics.intervals import LEVEL_95, Interval

_DRAWS = 99_999


def sign_test(gained: int, lost: int) -> float:
    """Exact and two-sided.

    >>> sign_test(5, 0), sign_test(0, 0)
    (0.0625, 1.0)
    """
    return min(1.0, 2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5)))


def chance_of_excess(targets: np.ndarray, control: np.ndarray, *, paired: bool) -> float:
    """The p-value of a one-sided, seeded permutation test that the targets' numbers are higher.

    Args:
        targets: A whole number for each pair, such as the seeds that recovered it.
        control: Likewise.
        paired: Whether the two are on the same pairs, in the same order.
    """
    random = np.random.default_rng(0)
    if paired:  # Each difference gets a random sign.
        sizes, counts = np.unique(np.abs(targets - control), return_counts=True)
        positive = random.binomial(counts, 0.5, (_DRAWS, len(counts)))
        draws = (2 * positive - counts) @ sizes
        observed = (targets - control).sum()
    else:  # The targets are drawn anew from all the pairs.
        values, counts = np.unique(np.concatenate([targets, control]), return_counts=True)
        draws = random.multivariate_hypergeometric(counts, len(targets), _DRAWS) @ values
        observed = targets.sum()
    return float((1 + (draws >= observed).sum()) / (1 + _DRAWS))


def excess(targets: np.ndarray, control: np.ndarray, *, paired: bool, level: float = LEVEL_95) -> Interval:
    """The difference of two means of shares, from Clopper-Pearson bounds on each (Newcombe's square-and-add).

    A pair's share of the seeds varies no more than one coin does, so those bounds still hold.

    Args:
        targets: For each pair, the share of the seeds that recovered it.
        control: Likewise.
        paired: Whether the two are on the same pairs. What both recover then cancels first.
        level: The chance of error on each side.
    """
    if paired:
        difference = targets - control
        targets = np.maximum(difference, 0)
        control = np.maximum(-difference, 0)
    first = _bounds(targets, level)
    second = _bounds(control, level)
    anticorrelation = 0.0
    if paired:  # No pair is on both sides of a paired difference, so the two counts vary against each other.
        odds = [side.value / max(1 - side.value, 1e-12) for side in (first, second)]
        anticorrelation = min(math.sqrt(math.prod(odds)), 1)

    def reach(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 + 2 * anticorrelation * one * other)

    value = first.value - second.value
    low = value - reach(first.value - first.low, second.high - second.value)
    high = value + reach(first.high - first.value, second.value - second.low)
    return Interval(value, max(low, -1), min(high, 1))


def _bounds(shares: np.ndarray, level: float) -> Interval:
    """Clopper and Pearson's, on the mean."""
    hits = float(shares.sum())
    misses = float((1 - shares).sum())
    low = special.betaincinv(hits, misses + 1, level) if hits else 0
    high = special.betaincinv(hits + 1, misses, 1 - level) if misses else 1
    return Interval(hits / len(shares), float(low), float(high))
