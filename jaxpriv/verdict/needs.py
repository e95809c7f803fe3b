"""How many records would settle an inconclusive audit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxpriv.metrics.roc import non_members_needed
from jaxpriv.verdict.findings import Finding
from jaxpriv.verdict.limits import Limits
from jaxpriv.verdict.schema_types import Count

# With this many members expected at the limit, an attack that only guesses stays clearly below it.
_MEMBERS_AT_THE_LIMIT = 25
# Bounds are somewhat wider for a fail, and a new sample's figures will differ.
_MARGIN = 2
_MOST_GROWTH = 100


@dataclass(frozen=True)
class RecordsNeeded:
    """An estimate, which assumes that the figures stay as they were measured."""

    members: Count
    non_members: Count


class _Figure(NamedTuple):
    value: float
    reach: float  # How far its interval extends above it.
    limit: float


def records_needed(findings: Sequence[Finding], limits: Limits, members: int, non_members: int) -> RecordsNeeded | None:
    """How many records would settle an audit of that many `members` and `non_members`. None if more would not help."""
    growth_to_pass, growth_to_fail = [], []
    for value, reach, limit in _limited_figures(findings, limits):
        if value + reach <= limit:
            continue
        # An interval's width falls with the root of the number of records.
        growth = _MARGIN * (reach / max(abs(limit - value), 1e-9)) ** 2
        growth = max(min(growth, _MOST_GROWTH), _MARGIN)
        if value <= limit:
            growth_to_pass.append(growth)
        else:
            growth_to_fail.append(growth)
    # One sure breach settles it, while a pass needs every interval.
    growth = min(growth_to_fail) if growth_to_fail else max(growth_to_pass, default=1.0)
    fewest = fewest_records(limits)
    if growth == 1 and non_members >= fewest.non_members:
        return None
    return RecordsNeeded(
        members=_grown(members, growth, fewest=fewest.members),
        non_members=_grown(non_members, growth, fewest=fewest.non_members),
    )


def fewest_records(limits: Limits) -> RecordsNeeded:
    """With fewer, even a model that leaks nothing is unlikely to pass."""
    fpr = limits.lowest_required_fpr()
    return RecordsNeeded(math.ceil(_MEMBERS_AT_THE_LIMIT / limits.tpr_by_fpr()[fpr] - 1e-6), non_members_needed(fpr))


def _limited_figures(findings: Sequence[Finding], limits: Limits) -> Iterator[_Figure]:
    """Each figure that was measured and has a limit. An AUC has one in each direction."""
    for finding in findings:
        auc = finding.auc
        yield _Figure(auc.value, auc.high - auc.value, limits.max_auc)
        yield _Figure(1 - auc.value, auc.value - auc.low, limits.max_auc)
        for rate in finding.tpr:
            if rate.value is not None and rate.high is not None and rate.fpr in limits.tpr_by_fpr():
                yield _Figure(rate.value, rate.high - rate.value, limits.tpr_by_fpr()[rate.fpr])


def _grown(present: int, growth: float, *, fewest: float) -> int:
    """Rounded up to two significant digits, unless the present number will do."""
    count = math.ceil(max(growth * present, fewest) - 1e-6)
    if count <= present:
        return present
    step = 10 ** max(len(str(count)) - 2, 0)
    return math.ceil(count / step) * step
