"""Pass, fail or inconclusive, and why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxpriv.errors import listing
from jaxpriv.metrics.roc import non_members_needed, rank, trace_curve
from jaxpriv.metrics.shares import percent
from jaxpriv.threads import in_threads
from jaxpriv.verdict.checks import Check
from jaxpriv.verdict.extraction import Extraction, extraction_breaches, extraction_doubts
from jaxpriv.verdict.findings import Assessment, Finding, Rate, assess
from jaxpriv.verdict.limits import Limits
from jaxpriv.verdict.needs import RecordsNeeded, records_needed
from jaxpriv.verdict.scores import AttackScores
from jaxpriv.verdict.subject_names import SUBJECTS

Verdict = Literal["pass", "fail", "inconclusive"]

_FALSE_ALARMS = 0.05
# An attack this far above the blind baseline is beyond what a shift in the split can explain.
_BEYOND_BLIND = 0.2


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: list[str]
    findings: list[Finding]
    canary_findings: list[Finding]
    records_needed: RecordsNeeded | None


@dataclass(frozen=True)
class _Part:
    """Records that are held to the limits on their own. `prefix` starts each sentence about them."""

    prefix: str
    canaries: bool
    attack_scores: AttackScores
    assessed: list[Assessment]

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.assessed]

    @property
    def for_pass(self) -> list[Finding]:
        return [each.for_pass for each in self.assessed]


def judge(
    subjects: Mapping[str, AttackScores],
    checks: Sequence[Check],
    limits: Limits,
    fprs: Sequence[float],
    extraction: Sequence[Extraction] = (),
    candidates: int = 1,
) -> Judgement:
    """Measures every attack on each subject's ordinary records and canaries. The worst of them decides.

    `fprs` must include those of the limits. One of several `candidates` passes only on wider intervals, since the
    best of them is partly luck.
    """
    prefixes = {name: f"On {SUBJECTS[name]}: " if len(subjects) > 1 else "" for name in subjects}
    records = [(name, False, own.ordinary) for name, own in subjects.items() if own.two_sided]
    records += [(name, True, own.canaries) for name, own in subjects.items() if own.canaries]
    level = _FALSE_ALARMS / max(sum(len(own.scores) for _, _, own in records), 1)

    def assessed(name: str, own: AttackScores) -> list[Assessment]:
        return list(in_threads(lambda attack: assess(name, attack, own, fprs, level, candidates), own.scores))

    parts = [
        _Part("On canaries: " if canaries else prefixes[name], canaries, own, assessed(name, own))
        for name, canaries, own in records
    ]
    recited = [prefixes[each.subject] + reason for each in extraction for reason in extraction_breaches(each, level)]
    doubts = [prefixes[each.subject] + reason for each in extraction for reason in extraction_doubts(each)]
    verdict, reasons = _decide(parts, checks, limits, recited, doubts, candidates)

    findings, on_canaries = (
        [each for part in parts if part.canaries == kind for each in part.findings] for kind in (False, True)
    )
    needed = None
    if verdict == "inconclusive":
        sides = next(iter(subjects.values())).ordinary.sides
        # Under a shift the intervals measure the shift, and more of the same records would not help.
        usable = (
            [each for part in parts if not part.canaries for each in part.for_pass]
            if _blind_bound(checks) is None
            else []
        )
        needed = records_needed(usable, limits, sides.members.records, sides.non_members.records)
    return Judgement(verdict, reasons, findings, on_canaries, needed)


def _decide(
    parts: list[_Part], checks: Sequence[Check], limits: Limits, recited: list[str], doubts: list[str], candidates: int
) -> tuple[Verdict, list[str]]:
    unmet = [check.detail for check in checks if not check.passed]
    ordinary = [part for part in parts if not part.canaries]
    if not ordinary:
        return "inconclusive", unmet + doubts
    blind, surest = _blind_bound(checks), max(each.strict_auc.low for part in ordinary for each in part.assessed)
    if blind is not None and surest < blind + _BEYOND_BLIND:
        return "inconclusive", unmet + recited
    breaches = [part.prefix + reason for part in parts for reason in _breaches(part.assessed, limits)]
    if breaches or recited:
        return "fail", breaches + recited

    fewest = min((part.findings[0] for part in ordinary), key=lambda finding: finding.distinct_non_members)
    unmeasured = [rate for rate in _limited_rates(fewest, limits) if rate.value is None]
    unmet += [
        f"{_too_few(rate, fewest)} Add records, or set a limit at a higher FPR."
        for rate in unmeasured
        if rate.fpr >= limits.lowest_required_fpr()
    ]
    unmet += doubts + [part.prefix + reason for part in parts for reason in _doubts(part.for_pass, limits)]
    canaries = [part for part in parts if part.canaries]
    unmet += [part.prefix + reason for part in canaries for reason in _too_few_and_too_high(part, limits)]
    if unmet:
        return "inconclusive", unmet
    uncovered = [_too_few(rate, fewest) for rate in unmeasured]
    uncovered += [
        part.prefix + _too_few(rate, part.findings[0])
        for part in canaries
        for rate in _limited_rates(part.findings[0], limits)
        if rate.value is None and rate not in unmeasured
    ]
    pooled = (part for part in parts if len(part.attack_scores.member) > 1)
    if hidden := [part.prefix + reason for part in pooled for reason in _hidden_by_pooling(part.attack_scores, limits)]:
        return "inconclusive", hidden[:1]
    widened = f", widened for a choice among {candidates} candidates" if candidates > 1 else ""
    return "pass", [
        f"Every 95% interval that could be measured{widened}, for all {len(ordinary[0].assessed)} attacks, is "
        f"within the limits: {limits.describe()}.",
        *(f"{each} The pass does not cover that limit." for each in uncovered),
        *(check.detail for check in checks if check.limits_a_pass),
        "This shows that these attacks failed, not that no attack can succeed.",
    ]


def _blind_bound(checks: Sequence[Check]) -> float | None:
    return max((check.blind_auc_high for check in checks if check.blind_auc_high is not None), default=None)


def _breaches(part: list[Assessment], limits: Limits) -> Iterator[str]:
    """One sentence per limit that is surely exceeded, led by the attack that exceeds it most."""

    def others(guilty: list[Assessment], worst: Assessment) -> str:
        names = [each.finding.attack for each in guilty if each is not worst]
        return f" Also beyond it: {listing(names, 12)}." if names else ""

    for fpr, most in limits.tpr_by_fpr().items():
        if guilty := [each for each in part if each.strict_tpr[fpr].low > most]:
            worst = max(guilty, key=lambda each: each.strict_tpr[fpr].low)
            yield (
                f"{worst.finding.attack} picks out at least {percent(worst.strict_tpr[fpr].low)} of the training "
                f"records while wrongly flagging {percent(fpr)} of the others. The limit is {percent(most)}."
                + others(guilty, worst)
            )
    if guilty := [each for each in part if each.strict_auc.low > limits.max_auc]:
        worst = max(guilty, key=lambda each: each.strict_auc.low)
        yield (
            f"{worst.finding.attack} tells training records from others with an AUC of at least "
            f"{worst.strict_auc.low:.3f}, where 0.5 is chance. The limit is {limits.max_auc:g}." + others(guilty, worst)
        )
    elif guilty := [each for each in part if each.strict_auc.high < 1 - limits.max_auc]:
        worst = min(guilty, key=lambda each: each.strict_auc.high)
        yield (
            f"{worst.finding.attack} scores training records below the others, with an AUC of at most "
            f"{worst.strict_auc.high:.3f}. Either that gives membership away, or members and non-members were "
            f"swapped. The limit is {1 - limits.max_auc:g}." + others(guilty, worst)
        )


def _doubts(findings: list[Finding], limits: Limits) -> Iterator[str]:
    """One sentence per limit that a 95% interval reaches beyond."""
    unsure = "More records would narrow it."
    worst = max(findings, key=lambda each: max(each.auc.high, 1 - each.auc.low))
    if worst.auc.high > limits.max_auc or worst.auc.low < 1 - limits.max_auc:
        yield (
            f"The AUC of {worst.attack} may be anywhere from {worst.auc.low:.3f} to {worst.auc.high:.3f}, which "
            f"reaches beyond the limits of {1 - limits.max_auc:g} and {limits.max_auc:g}. {unsure}"
        )
    for fpr, most in limits.tpr_by_fpr().items():
        bounds = [
            (rate.high, rate.low, each.attack)
            for each in findings
            for rate in each.tpr
            if rate.fpr == fpr and rate.high is not None and rate.low is not None and rate.high > most
        ]
        if bounds:
            high, low, attack = max(bounds)
            yield (
                f"The TPR of {attack} at {percent(fpr)} FPR may be anywhere from {percent(low)} to {percent(high)}, "
                f"which reaches beyond the limit of {percent(most)}. {unsure}"
            )


def _too_few_and_too_high(part: _Part, limits: Limits) -> Iterator[str]:
    """Canaries are often too few for a limit that a pass requires. Their bare estimate must still be within it."""
    for rate in _limited_rates(part.findings[0], limits):
        if rate.value is None and rate.fpr >= limits.lowest_required_fpr():
            tprs = {
                name: trace_curve(own, part.attack_scores.member).tpr(rate.fpr)
                for name, own in part.attack_scores.scores.items()
            }
            if max(tprs.values()) > limits.tpr_by_fpr()[rate.fpr]:
                worst = max(tprs, key=tprs.__getitem__)
                yield f"{_too_few(rate, part.findings[0])} On these few, {worst} is beyond the limit. Plant more."


def _hidden_by_pooling(attack_scores: AttackScores, limits: Limits) -> Iterator[str]:
    """Models whose scores lie on different scales can each leak, and yet blur into one curve that does not."""
    measurable = {
        fpr: most
        for fpr, most in limits.tpr_by_fpr().items()
        if attack_scores.sides.non_members.records >= non_members_needed(fpr)
    }
    for attack, scores in attack_scores.scores.items():
        own = [
            rank(row, member) for row, member in zip(scores, attack_scores.member, strict=True) if 0 < member.mean() < 1
        ]
        auc = np.mean([ranking.auc for ranking in own]) if own else 0.5
        beyond = [f"AUC of {auc:.3f}"] if abs(auc - 0.5) > limits.max_auc - 0.5 else []
        for fpr, most in measurable.items():
            if own and (tpr := float(np.mean([ranking.tpr(fpr) for ranking in own]))) > most:
                beyond.append(f"TPR of {percent(tpr)} at {percent(fpr)} FPR")
        if beyond:
            yield (
                f"Model by model, {attack} has a mean {beyond[0]}, which is beyond the limit. Pooling hides that, "
                "because the models' scores lie on different scales. Audit the model to be released as a target."
            )


def _limited_rates(finding: Finding, limits: Limits) -> list[Rate]:
    return [rate for rate in finding.tpr if rate.fpr in limits.tpr_by_fpr()]


def _too_few(rate: Rate, finding: Finding) -> str:
    return (
        f"Measuring the TPR at {percent(rate.fpr)} FPR takes {rate.non_members_needed:,} non-members, and there are "
        f"{finding.distinct_non_members:,}."
    )
