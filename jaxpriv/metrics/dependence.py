"""How much independent evidence a set of guesses holds.

Guesses are tied together in two ways: by record or person (the same record meets every model) and by pair of
models (one model guesses for every record). The variances here are what resampling both would give, in closed
form, so that they cost one pass and not a thousand.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

# With fewer groups than this on either side of an outcome, the data cannot show how alike a group's guesses are.
_GROUPS_TO_MEASURE_LIKENESS = 20


@dataclass(frozen=True)
class Side:
    """The member guesses, or the non-member guesses, of T models on N records.

    Attributes:
        mask: [T, N], true for the guesses of this side. Rows 2i and 2i + 1 are a pair.
        groups: [N], the number of each record's person, from 0.
    """

    mask: np.ndarray
    groups: np.ndarray

    @cached_property
    def records(self) -> int:
        """Distinct records on this side."""
        return int(self.mask.any(axis=0).sum())

    @cached_property
    def sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Guesses per group, and per pair of models."""
        return self._totals(self.mask)

    def errors(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each group, and each pair, adds to the error of this side's mean of `values` [T, N]."""
        by_group, by_pair = self._totals(values * self.mask)
        group_sizes, pair_sizes = self.sizes
        guesses = group_sizes.sum()
        mean = by_group.sum() / guesses
        return (by_group - mean * group_sizes) / guesses, (by_pair - mean * pair_sizes) / guesses

    def effective_size(self, values: np.ndarray, level: float, *, over_pairs: bool) -> float:
        """How many independent guesses would give as sure a mean of `values`, which lie in [0, 1].

        Never more than the distinct records, so pooling models does not invent evidence about rare records.
        `over_pairs` also counts the differences between pairs of models.
        """
        group_sizes = self.sizes[0]
        fully_alike = group_sizes.sum() ** 2 / (group_sizes**2).sum()
        if len(self.mask) == 1 and group_sizes.max() == 1:
            return float(self.records)
        own = values[self.mask]
        spread = float(own.var())
        if spread == 0:
            return float(fully_alike)
        group_errors, pair_errors = self.errors(values)
        group_totals = group_errors * len(own) + own.mean() * group_sizes
        mixed = min((group_totals > 1e-9).sum(), (group_sizes - group_totals > 1e-9).sum())
        floor = spread / (self.records if mixed >= _GROUPS_TO_MEASURE_LIKENESS else fully_alike)
        pair_errors = pair_errors if over_pairs else np.zeros(1)
        return max(spread / variance(group_errors[group_sizes > 0], pair_errors, floor, level), 1.0)

    def _totals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = np.arange(len(values)) // 2
        return np.bincount(self.groups, values.sum(axis=0)), np.bincount(pairs, values.sum(axis=1))


def variance(group_errors: np.ndarray, pair_errors: np.ndarray, floor: float, level: float) -> float:
    """The variance of a mean, widened so that a normal bound at `level` allows for few groups or pairs.

    The part that is due to groups is at least `floor`. Degrees of freedom are Satterthwaite's.
    """
    parts = [(max(_sum_of_squares(group_errors), floor), len(group_errors) - 1)]
    parts.append((_sum_of_squares(pair_errors), len(pair_errors) - 1))
    total = sum(part for part, _ in parts)
    if total == 0:
        return 0.0
    freedom = 1 / sum((part / total) ** 2 / max(degrees, 1) for part, degrees in parts)
    return float(total * (special.stdtrit(freedom, level) / special.ndtri(level)) ** 2)


def _sum_of_squares(errors: np.ndarray) -> float:
    return float((errors**2).sum() * len(errors) / max(len(errors) - 1, 1))
