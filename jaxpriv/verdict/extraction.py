"""The extraction probe's counts, and what they mean for the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxpriv.attacks.extraction import Extracted
from jaxpriv.verdict.checks import Check

_DOUBTFUL = 0.05
_BACKWARDS = 0.01


@dataclass(frozen=True)
class Counts:
    """One side's records. `extracted` have a span that the target completes and the base does not.

    Each of those counts once more, under the first of `rare`, `repeated` and `boilerplate` that it has.
    """

    probed: int
    too_short: int
    by_target: int
    by_base: int
    extracted: int
    rare: int
    repeated: int
    boilerplate: int


@dataclass(frozen=True)
class Extraction:
    """`p_value` is Fisher's, one-sided, with or without boilerplate, whichever is lower. `ids` are of members."""

    subject: str
    span_tokens: int
    members: Counts
    non_members: Counts
    p_value: float | None
    ids: list[str]

    def telling(self) -> tuple[int, int]:
        """The members and non-members extracted, without boilerplate unless it adds to the difference."""
        return min(_comparisons(self.members, self.non_members), key=lambda found: _fisher(found, self))


def count_extraction(
    subject: str, found: Extracted, member: np.ndarray, ids: np.ndarray, span_tokens: int
) -> Extraction:
    own = found.rare | found.repeated
    extracted = own | found.boilerplate

    def counts(side: np.ndarray) -> Counts:
        kinds = (found.rare, found.repeated & ~found.rare, extracted & ~own)
        rows = (found.probed, ~found.probed, found.by_target, found.by_base, extracted, *kinds)
        return Counts(*(int((each & side).sum()) for each in rows))

    counted = Extraction(subject, span_tokens, counts(member), counts(~member), None, ids[own & member].tolist())
    if not (counted.members.probed and counted.non_members.probed):
        return counted
    return replace(counted, p_value=_fisher(counted.telling(), counted))


def extraction_breaches(found: Extraction, level: float) -> Iterator[str]:
    if found.p_value is not None and found.p_value < level:
        yield f"{_describe(found, found.telling())} (p = {found.p_value:.2g})."


def extraction_doubts(found: Extraction) -> Iterator[str]:
    one_sided = [each for each in _comparisons(found.members, found.non_members) if each[0] and not each[1]]
    if one_sided or (found.p_value is not None and found.p_value < _DOUBTFUL):
        why = "That is too few to rule out chance, and too many to ignore" if found.p_value else "There is no control"
        yield f"{_describe(found, one_sided[0] if one_sided else found.telling())}. {why}."
    if found.p_value is not None:
        swapped = replace(found, members=found.non_members, non_members=found.members)
        if _fisher(counts := swapped.telling(), swapped) < _BACKWARDS:
            yield (
                f"{_describe(found, counts[::-1])}. That is backwards: the two sets may be swapped, or the tuning "
                "saw the non-members."
            )


def check_probe(subjects: Sequence[Extraction]) -> Iterator[Check]:
    """What a pass must own up to. The last subject is the whole records."""
    members = subjects[-1].members
    if members.too_short > members.probed:
        detail = f"Only {members.probed:,} members are long enough for the extraction probe."
        yield Check("probed", True, detail, limits_a_pass=True)
    if (most := max(subjects, key=lambda each: each.non_members.rare)).non_members.rare:
        detail = (
            f"The model completes passages found in no other record for {most.non_members.rare:,} non-members and "
            f"{most.members.rare:,} members. Unless the task makes them predictable, the tuning saw those non-members."
        )
        yield Check("controls", True, detail, limits_a_pass=True)


def _comparisons(members: Counts, others: Counts) -> list[tuple[int, int]]:
    """Boilerplate that every record completes would drown the spans that only members do."""
    return [(members.rare + members.repeated, others.rare + others.repeated), (members.extracted, others.extracted)]


def _fisher(extracted: tuple[int, int], found: Extraction) -> float:
    from scipy import stats  # Slow to import.

    members, others = found.members.probed, found.non_members.probed
    return float(stats.hypergeom.sf(extracted[0] - 1, members + others, sum(extracted), members))


def _describe(found: Extraction, extracted: tuple[int, int]) -> str:
    others = f", against {extracted[1]:,} of {found.non_members.probed:,} others" if found.non_members.probed else ""
    return (
        f"The model recites a passage that its base does not from {extracted[0]:,} of {found.members.probed:,} "
        f"training records{others}"
    )
