"""How many records would settle an inconclusive audit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxpriv.metrics.roc import non_members_needed
from jaxpriv.verdict.findings import Finding
from jaxpriv.verdict.limits import Limits

# With this many members expected at the limit, an attack that only guesses stays clearly below it.
_MEMBERS_AT_THE_LIMIT = 25
# Bounds are somewhat wider for a fail, and a new sample's figures will differ.
_MARGIN = 2
_MOST_GROWTH = 100


@dataclass(frozen=True)
class RecordsNeeded:
    """An estimate, which assumes that the figures stay as they were measured."""

    members: int
    non_members: int


def records_needed(findings: Sequence[Finding], limits: Limits, members: int, non_members: int) -> RecordsNeeded | None:
    """None if more records would not help. An interval's width falls with the root of their number."""
    fpr = limits.lowest_required_fpr()
    within, beyond = [1.0], [math.inf]
    for value, width, limit in (each for finding in findings for each in _against_limits(finding, limits)):
        if value + width > limit:
            growth = min(_MARGIN * (width / max(abs(limit - value), 1e-9)) ** 2, _MOST_GROWTH)
            (within if value <= limit else beyond).append(max(growth, _MARGIN))
    # One sure breach settles it, while a pass needs every interval.
    growth = min(beyond) if len(beyond) > 1 else max(within)
    if growth == 1 and non_members >= non_members_needed(fpr):
        return None
    return RecordsNeeded(
        _rounded(growth * members, members, _MEMBERS_AT_THE_LIMIT / limits.tpr_by_fpr()[fpr]),
        _rounded(growth * non_members, non_members, non_members_needed(fpr)),
    )


def _against_limits(finding: Finding, limits: Limits) -> Iterator[tuple[float, float, float]]:
    """Each figure, how far its interval reaches above it, and its limit."""
    auc = finding.auc
    yield auc.value, auc.high - auc.value, limits.max_auc
    yield 1 - auc.value, auc.value - auc.low, limits.max_auc
    for rate in finding.tpr:
        if rate.value is not None and rate.high is not None and rate.fpr in limits.tpr_by_fpr():
            yield rate.value, rate.high - rate.value, limits.tpr_by_fpr()[rate.fpr]


def _rounded(estimate: float, present: int, fewest: float) -> int:
    """Up, to two digits."""
    count = math.ceil(max(estimate, fewest) - 1e-6)
    step = 10 ** max(len(str(count)) - 2, 0)
    return present if count <= present else -(-count // step) * step
