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
    """`records` is how many distinct ones the value rests on."""

    value: float
    group_errors: np.ndarray
    pair_errors: np.ndarray
    records: int


def mean_figure(values: np.ndarray, side: Side) -> Figure:
    """The mean of `values` [T, N] over one side."""
    mean = side.mean(values)
    return Figure(mean.value, mean.group_errors, mean.pair_errors, side.records)


def auc_figure(ranking: Ranking, sides: Sides) -> Figure:
    return _joined(mean_figure(ranking.wins, sides.members), mean_figure(ranking.wins, sides.non_members), 1.0)


def tpr_figure(curve: Curve, sides: Sides, fpr: float) -> Figure:
    """A false alarm more moves the threshold, and so costs members at the slope of the curve."""
    flagged = curve.scores > curve.threshold(fpr)
    return _joined(mean_figure(flagged, sides.members), mean_figure(flagged, sides.non_members), -roc_slope(curve, fpr))


def difference(first: Figure, second: Figure) -> Interval:
    """`first` less `second`, with its 95% interval."""
    z, value = -float(special.ndtri(LEVEL_95)), first.value - second.value
    by_group, by_pair = first.group_errors - second.group_errors, first.pair_errors - second.pair_errors
    reach = z * math.sqrt(variance(by_group, by_pair, (_UNSEEN / first.records / z) ** 2, LEVEL_95))
    return Interval(value, max(value - reach, -1.0), min(value + reach, 1.0))


def _joined(members: Figure, non_members: Figure, weight: float) -> Figure:
    return Figure(
        members.value,
        members.group_errors + weight * non_members.group_errors,
        members.pair_errors + weight * non_members.pair_errors,
        members.records,
    )
