"""An attack's guesses in order of score, and the point estimates that follow from that order."""

import math
from dataclasses import dataclass

import numpy as np

from jaxpriv.errors import require

# With fewer false positives than this, a threshold is mostly noise.
_FALSE_POSITIVES_NEEDED = 10


def non_members_needed(fpr: float) -> int:
    """The fewest distinct non-members that give an estimate at this false-positive rate."""
    return math.ceil(_FALSE_POSITIVES_NEEDED / fpr - 1e-6)


@dataclass(frozen=True)
class Ranking:
    """Scores of N records under T target models, pooled. Tied guesses always move together.

    Attributes:
        scores: [T, N], higher means member.
        member: [T, N], the truth.
        member_scores: The members' scores, ascending.
        non_member_scores: The non-members' scores, ascending.
        wins: [T, N], the share of the other side that each guess is rightly ordered against. A tie is half.
    """

    scores: np.ndarray
    member: np.ndarray
    member_scores: np.ndarray
    non_member_scores: np.ndarray
    wins: np.ndarray

    @property
    def auc(self) -> float:
        """P(a member outscores a non-member) + P(they tie) / 2. Never flipped when below 0.5."""
        return float(self.wins[self.member].mean())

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
        found = self.non_member_scores[np.clip(count - place, 0, count - 1)]
        return np.where(place < 1, np.inf, np.where(place > count, -np.inf, found))

    def members_above(self, threshold: np.ndarray) -> np.ndarray:
        """The share of members strictly above each threshold."""
        count = len(self.member_scores)
        return (count - np.searchsorted(self.member_scores, threshold, side="right")) / count


def rank(scores: np.ndarray, member: np.ndarray) -> Ranking:
    """Sorts the guesses once. Both arguments are [N], or [T, N] for several targets."""
    scores = np.atleast_2d(np.asarray(scores, np.float64))
    member = np.atleast_2d(np.asarray(member, bool))
    require(np.isfinite(scores).all(), "a score is NaN or infinite. Check the model's outputs.")
    require(member.any() and not member.all(), "an audit needs both members and non-members.")

    order = np.argsort(scores, axis=None)
    ordered, is_member = scores.ravel()[order], member.ravel()[order]
    block = np.concatenate([[0], np.cumsum(ordered[1:] != ordered[:-1])])
    members = np.bincount(block, is_member)
    others = np.bincount(block) - members
    others_below = (np.cumsum(others) - others / 2) / others.sum()
    members_above = 1 - (np.cumsum(members) - members / 2) / members.sum()
    wins = np.empty(scores.size)
    wins[order] = np.where(is_member, others_below[block], members_above[block])
    return Ranking(scores, member, ordered[is_member], ordered[~is_member], wins.reshape(scores.shape))
