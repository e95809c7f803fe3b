"""From guesses to figures with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxpriv.metrics.epsilon import best_bounds
from jaxpriv.metrics.intervals import LEVEL_95, Interval, auc_interval, tpr_interval
from jaxpriv.metrics.roc import Ranking, non_members_needed, rank
from jaxpriv.threads import in_threads
from jaxpriv.verdict.scores import AttackScores

_FEWEST_IN_A_CLASS = 10


@dataclass(frozen=True)
class Rate:
    """The TPR at one FPR. The figures are None if there are fewer non-members than `non_members_needed`."""

    fpr: float
    value: float | None
    low: float | None
    high: float | None
    non_members_needed: int


@dataclass(frozen=True)
class Finding:
    """One attack's result with 95% intervals, pooled over `targets` models.

    `members` and `non_members` are those of the first target. `distinct_non_members` counts the records that
    are a non-member of any target, and sets how low an FPR can be measured.
    """

    subject: str
    attack: str
    members: int
    non_members: int
    targets: int
    distinct_non_members: int
    auc: Interval
    tpr: list[Rate]


@dataclass(frozen=True)
class ClassFinding(Finding):
    label: str


@dataclass(frozen=True)
class ExposedRecord:
    """A member's mean score, and the share of non-members that it outscores."""

    subject: str
    attack: str
    id: str
    score: float
    outscores: float


@dataclass(frozen=True)
class Assessment:
    """A finding, with the wider bounds that a fail must rest on because many attacks were tried.

    `for_pass` has the intervals that a pass rests on, which are wider if the weights are one of several candidates.
    """

    finding: Finding
    for_pass: Finding
    strict_auc: Interval
    strict_tpr: dict[float, Interval]


def assess(
    subject: str,
    attack: str,
    attack_scores: AttackScores,
    fprs: Sequence[float],
    strict_level: float,
    candidates: int = 1,
) -> Assessment:
    ranking = rank(attack_scores.scores[attack], attack_scores.member)
    finding = _finding(subject, attack, ranking, attack_scores, fprs)
    return Assessment(
        finding,
        finding if candidates == 1 else _finding(subject, attack, ranking, attack_scores, fprs, LEVEL_95 / candidates),
        auc_interval(ranking, attack_scores.sides, strict_level),
        {fpr: tpr_interval(ranking, attack_scores.sides, fpr, strict_level) for fpr in fprs},
    )


def headline_rate(finding: Finding) -> Rate | None:
    """The TPR at the measurable FPR nearest to 1%."""
    measured = [rate for rate in finding.tpr if rate.value is not None]
    return min(measured, key=lambda rate: (abs(np.log(rate.fpr / 0.01)), rate.fpr), default=None)


def strongest_first(findings: Sequence[Finding]) -> list[Finding]:
    """Orders by `headline_rate`, then by AUC."""

    def strength(finding: Finding) -> tuple[float, float]:
        return ((rate := headline_rate(finding)) and rate.value) or 0.0, finding.auc.value

    return sorted(findings, key=strength, reverse=True)


def strongest_by_auc(findings: Sequence[Finding]) -> Finding:
    return max(findings, key=lambda finding: abs(finding.auc.value - 0.5))


def class_findings(
    like: Finding, attack_scores: AttackScores, labels: np.ndarray, class_names: Sequence[str]
) -> list[ClassFinding]:
    """Repeats a finding within each class that has enough records on both sides."""
    attack_scores = replace(attack_scores, scores={like.attack: attack_scores.scores[like.attack]})

    def within(number: int) -> ClassFinding | None:
        own = attack_scores.of(labels == number)
        if min(own.sides.members.records, own.sides.non_members.records) < _FEWEST_IN_A_CLASS:
            return None
        ranking = rank(own.scores[like.attack], own.member)
        finding = _finding(like.subject, like.attack, ranking, own, [rate.fpr for rate in like.tpr])
        return ClassFinding(**vars(finding), label=class_names[number])

    return [finding for finding in in_threads(within, range(len(class_names))) if finding]


def most_exposed(like: Finding, attack_scores: AttackScores, count: int) -> list[ExposedRecord]:
    """The members that outscore most non-members, averaged over the targets that trained on them.

    A bounded score may give many members its top value. All the attacks together then settle the order.
    """
    ranking = rank(attack_scores.scores[like.attack], attack_scores.member)
    times = attack_scores.member.sum(axis=0)

    def as_member(values: np.ndarray) -> np.ndarray:
        return (values * attack_scores.member).sum(axis=0) / np.maximum(times, 1)

    score, wins = as_member(ranking.scores), as_member(ranking.wins)
    places = np.sum([as_member(each).argsort().argsort() for each in attack_scores.scores.values()], axis=0)
    order = np.lexsort((-places, -score, -wins))
    return [
        ExposedRecord(
            like.subject, like.attack, str(attack_scores.ids[record]), float(score[record]), float(wins[record])
        )
        for record in order[times[order] > 0][:count]
    ]


def _finding(
    subject: str,
    attack: str,
    ranking: Ranking,
    attack_scores: AttackScores,
    fprs: Sequence[float],
    level: float = LEVEL_95,
) -> Finding:
    distinct = attack_scores.sides.non_members.records

    def rate(fpr: float) -> Rate:
        needed = non_members_needed(fpr)
        if distinct < needed:
            return Rate(fpr, None, None, None, needed)
        found = tpr_interval(ranking, attack_scores.sides, fpr, level)
        return Rate(fpr, found.value, found.low, found.high, needed)

    first = attack_scores.member[0]
    counts = int(first.sum()), int((~first).sum()), len(attack_scores.member), distinct
    return Finding(
        subject, attack, *counts, auc_interval(ranking, attack_scores.sides, level), [rate(fpr) for fpr in fprs]
    )


def epsilon_bounds(attack_scores: AttackScores, delta: float) -> dict[str, float] | None:
    """From the first target, on canaries if there are any. Records of one person do not enter by their own coins."""
    own = attack_scores.canaries or attack_scores
    alone = np.bincount(attack_scores.groups)[own.groups] == 1
    member = own.member[0, alone]
    if member.all() or not member.any():
        return None
    return best_bounds((scores[0, alone] for scores in own.scores.values()), member, delta)
