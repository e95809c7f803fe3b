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


def chance_of_excess(own: np.ndarray, control: np.ndarray, *, paired: bool) -> float:
    """A permutation test that each pair's whole number is higher in `own`. It is one-sided, and seeded."""
    random = np.random.default_rng(0)
    if paired:
        sizes, counts = np.unique(np.abs(own - control), return_counts=True)
        draws, seen = (2 * random.binomial(counts, 0.5, (_DRAWS, len(counts))) - counts) @ sizes, (own - control).sum()
    else:
        values, counts = np.unique(np.concatenate([own, control]), return_counts=True)
        draws, seen = random.multivariate_hypergeometric(counts, len(own), _DRAWS) @ values, own.sum()
    return float((1 + (draws >= seen).sum()) / (1 + _DRAWS))


def excess(own: np.ndarray, control: np.ndarray, *, paired: bool, level: float = LEVEL_95) -> Interval:
    """The difference of two means of shares, from Clopper-Pearson bounds on each (Newcombe's square-and-add).

    A pair's share of the seeds varies no more than one coin does, so those bounds still hold. Pairs that both sides
    recover cancel first.
    """
    if paired:
        own, control = np.maximum(own - control, 0), np.maximum(control - own, 0)
    first, second = _bounds(own, level), _bounds(control, level)
    # No pair is on both sides of a paired difference, so the two counts vary against each other.
    odds = [each.value / max(1 - each.value, 1e-12) for each in (first, second)]
    against = min(math.sqrt(math.prod(odds)), 1) if paired else 0

    def reach(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 + 2 * against * one * other)

    value = first.value - second.value
    low = value - reach(first.value - first.low, second.high - second.value)
    return Interval(value, max(low, -1), min(value + reach(first.high - first.value, second.value - second.low), 1))


def _bounds(shares: np.ndarray, level: float) -> Interval:
    hits, misses = float(shares.sum()), float((1 - shares).sum())
    low = special.betaincinv(hits, misses + 1, level) if hits else 0
    high = special.betaincinv(hits + 1, misses, 1 - level) if misses else 1
    return Interval(hits / len(shares), float(low), float(high))
