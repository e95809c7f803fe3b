"""Intervals on the difference between two figures that come from the same records and the same halves.

Each figure is split into what every record, and every pair of models, adds to its error. Subtracting those gives in
closed form what resampling both sides alike would.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxpriv.metrics.dependence import Side, variance
from jaxpriv.metrics.intervals import LEVEL_95, Interval, Sides, roc_slope
from jaxpriv.metrics.roc import Curve, Ranking

# No record in n may differ, and yet the true share be as high as 3 / n.
_UNSEEN = 3


@dataclass(frozen=True)
class Figure:
    """A value, and where its error comes from.

    Attributes:
        value: An accuracy, an AUC or a TPR.
        group_errors: What each person's records add to its error.
        pair_errors: What each pair of models adds.
        records: How many distinct ones it rests on.
    """

    value: float
    group_errors: np.ndarray
    pair_errors: np.ndarray
    records: int


def mean_figure(values: np.ndarray, side: Side) -> Figure:
    """The mean of `values` [T, N] over one side."""
    mean = side.mean(values)
    return Figure(mean.value, mean.group_errors, mean.pair_errors, side.records)


def auc_figure(ranking: Ranking, sides: Sides) -> Figure:
    """The AUC, whose error comes from both sides alike."""
    return _over_both_sides(ranking.wins, sides, non_member_weight=1.0)


def tpr_figure(curve: Curve, sides: Sides, fpr: float) -> Figure:
    """The TPR at `fpr`. One more false alarm moves the threshold, and so costs members at the slope of the curve."""
    flagged = curve.scores > curve.threshold(fpr)
    return _over_both_sides(flagged, sides, non_member_weight=-roc_slope(curve, fpr))


def difference(first: Figure, second: Figure) -> Interval:
    """`first` less `second`, with its 95% interval."""
    z = -float(special.ndtri(LEVEL_95))
    group_errors = first.group_errors - second.group_errors
    pair_errors = first.pair_errors - second.pair_errors
    floor = (_UNSEEN / first.records / z) ** 2
    reach = z * math.sqrt(variance(group_errors, pair_errors, floor, LEVEL_95))
    value = first.value - second.value
    return Interval(value, max(value - reach, -1.0), min(value + reach, 1.0))


def _over_both_sides(values: np.ndarray, sides: Sides, *, non_member_weight: float) -> Figure:
    """The members' mean of `values` [T, N], with the errors of the non-members' mean added to its own."""
    members = mean_figure(values, sides.members)
    non_members = mean_figure(values, sides.non_members)
    return Figure(
        members.value,
        members.group_errors + non_member_weight * non_members.group_errors,
        members.pair_errors + non_member_weight * non_members.pair_errors,
        members.records,
    )
