"""An attack's guesses in order of score, and the point estimates that follow from that order."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxpriv.errors import require

# With fewer false positives than this, a threshold is mostly noise.
_FALSE_POSITIVES_NEEDED = 10
_BLOCK = 2048


def non_members_needed(fpr: float) -> int:
    """The fewest distinct non-members that give an estimate at this false-positive rate."""
    return math.ceil(_FALSE_POSITIVES_NEEDED / fpr - 1e-6)


@dataclass(frozen=True)
class Curve:
    """Scores of N records under T target models, pooled. Tied guesses always move together.

    Attributes:
        scores: [T, N], higher means member.
        member: [T, N], the truth.
        member_scores: The members' scores, ascending.
        non_member_scores: The non-members' scores, ascending.
    """

    scores: np.ndarray
    member: np.ndarray
    member_scores: np.ndarray
    non_member_scores: np.ndarray

    def threshold(self, fpr: float) -> float:
        """The lowest score that at most the share `fpr` of non-members exceed."""
        allowed = math.floor(fpr * len(self.non_member_scores) + 1e-9)
        return float(self.highest_non_member(np.array(allowed + 1)))

    def tpr(self, fpr: float) -> float:
        """The best true-positive rate within a false-positive rate, without interpolation."""
        return float(self.members_above(np.array(self.threshold(fpr))))

    def highest_non_member(self, place: np.ndarray) -> np.ndarray:
        """The non-member score in each place, from 1. Place 0 is +inf; a place past the last is -inf."""
        count = len(self.non_member_scores)
        scores = self.non_member_scores[np.clip(count - place, 0, count - 1)]
        return np.where(place < 1, np.inf, np.where(place > count, -np.inf, scores))

    def members_above(self, threshold: np.ndarray) -> np.ndarray:
        """The share of members strictly above each threshold."""
        count = len(self.member_scores)
        return (count - np.searchsorted(self.member_scores, threshold, side="right")) / count


@dataclass(frozen=True)
class Ranking(Curve):
    """Adds `wins` [T, N], the share of the other side that each guess is rightly ordered against. A tie is half."""

    wins: np.ndarray

    @cached_property
    def auc(self) -> float:
        """P(a member outscores a non-member) + P(they tie) / 2. Never flipped when below 0.5."""
        return float(_on_side(self.wins, self.member).mean())


def rank(scores: np.ndarray, member: np.ndarray) -> Ranking:
    """Sorts the guesses once, for the AUC and for any TPR.

    Args:
        scores: [N], or [T, N] for several targets. Higher means member.
        member: Booleans of the same shape.

    Example:
        >>> rank(np.array([3, 1, 2, 0]), np.array([True, True, False, False])).auc
        0.75
    """
    scores, member = _checked(scores, member)
    member_places, members = _ascending(scores, member)
    other_places, others = _ascending(scores, ~member)
    wins = np.empty(scores.size)
    wins[member_places] = _share_below(members, others)
    wins[other_places] = 1 - _share_below(others, members)
    return Ranking(scores, member, members, others, wins.reshape(scores.shape))


def trace_curve(scores: np.ndarray, member: np.ndarray) -> Curve:
    """Quicker than `rank`, where no AUC is wanted."""
    scores, member = _checked(scores, member)
    return Curve(scores, member, np.sort(_on_side(scores, member)), np.sort(_on_side(scores, ~member)))


def _checked(scores: np.ndarray, member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores = np.atleast_2d(np.ascontiguousarray(scores, np.float64))
    member = np.atleast_2d(np.ascontiguousarray(member, bool))
    require(np.isfinite(scores).all(), "a score is NaN or infinite. Check the model's outputs.")
    require(member.any() and not member.all(), "an audit needs both members and non-members.")
    return scores, member


def _on_side(values: np.ndarray, side: np.ndarray) -> np.ndarray:
    """`values[side]`, which is several times slower where the sides are well mixed."""
    return values.compress(side.ravel())


def _ascending(scores: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat places of one side's guesses and their scores, by score.

    Sorting values is many times quicker than `argsort`. So each place rides in the last bits of its score, and a
    stable sort, which is quick on what is nearly in order, settles what those bits would have.
    """
    places = np.flatnonzero(side)
    place_bits = (1 << scores.size.bit_length()) - 1
    keys = scores.take(places).view(np.int64)
    keys ^= (keys >> 63) & np.iinfo(np.int64).max  # Now integers order as their floats do.
    keys &= ~place_bits
    keys |= places
    keys.sort()
    keys &= place_bits
    nearly_sorted = scores.take(keys)
    order = np.argsort(nearly_sorted, kind="stable")
    return keys.take(order), nearly_sorted.take(order)


def _share_below(ordered: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `ordered`, the share of `others` below it, with ties as half. Both ascend."""
    below = np.empty(len(ordered))
    # In blocks, each of which searches only a stretch that fits the processor's cache.
    for start in range(0, len(ordered), _BLOCK):
        block = ordered[start : start + _BLOCK]
        first = np.searchsorted(others, block[0])
        near = others[first : np.searchsorted(others, block[-1], "right") + 1]
        under = np.searchsorted(near, block)
        has_ties = len(near) > 0 and (near.take(under, mode="clip") == block).any()
        if has_ties:
            below[start : start + _BLOCK] = first + (under + np.searchsorted(near, block, "right")) / 2
        else:
            below[start : start + _BLOCK] = first + under
    return below / len(others)
