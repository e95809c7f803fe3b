"""Joining the reports on several ways of training, which share their splits, into one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxpriv.classifiers.report import Records
from jaxpriv.metrics import paired
from jaxpriv.metrics.roc import rank, trace_curve
from jaxpriv.report.comparison import Comparison, Difference, Row, overall, recommend
from jaxpriv.report.notes import joined_notes
from jaxpriv.report.report import Report
from jaxpriv.signals.logits import log_confidence
from jaxpriv.signals.table import Signals
from jaxpriv.verdict.findings import headline_rate, strongest_by_auc, strongest_first
from jaxpriv.verdict.rules import Judgement


@dataclass(frozen=True)
class Contender:
    report: Report
    row: Row
    accuracy: paired.Figure
    auc: paired.Figure
    tpr: paired.Figure | None


def contender(
    report: Report, signals: Signals, records: Records, seconds: float | None, gradients: int | None
) -> Contender:
    (subject,), attack_scores = report.subjects, report._attack_scores[report.subjects[0].name].ordinary
    ordinary = ~signals.population & ~records.canary
    own = {name: signals.values[name][: signals.targets, ordinary, 0] for name in ("correct", "scaled_logit")}
    accuracy = paired.mean_figure(own["correct"], attack_scores.sides.non_members)
    losses = -log_confidence(own["scaled_logit"])
    by_auc, by_tpr = strongest_by_auc(report.findings), strongest_first(report.findings)[0]
    rate, met = headline_rate(by_tpr), {check.name: check.passed for check in report.checks}
    labels = np.broadcast_to(records.labels[ordinary], attack_scores.member.shape)[~attack_scores.member]
    row = Row(
        subject.name,
        report.verdict,
        report.reasons,
        by_auc.attack,
        by_tpr.attack,
        lead=accuracy.value - float(np.bincount(labels).max() / len(labels)),
        useless=not (met["learning"] and met["useful"]),
        output_step="output_step" in met,
        train_loss=float(losses[attack_scores.member].mean()),
        test_loss=float(losses[~attack_scores.member].mean()),
        seconds=seconds,
        gradients=gradients,
    )
    # A score that is reliably wrong leaks as much as its opposite.
    sign = math.copysign(1, by_auc.auc.value - 0.5)
    auc = paired.auc_figure(rank(sign * attack_scores.scores[by_auc.attack], attack_scores.member), attack_scores.sides)
    curve = trace_curve(attack_scores.scores[by_tpr.attack], attack_scores.member)
    tpr = paired.tpr_figure(curve, attack_scores.sides, rate.fpr) if rate else None
    return Contender(report, row, accuracy, auc, tpr)


def compare(contenders: Sequence[Contender]) -> Report:
    """Sets each entry against the first, and against its controls."""
    by_name = {each.row.name: each for each in contenders}
    reports = {name: each.report for name, each in by_name.items()}
    first, rows = contenders[0], [each.row for each in contenders]
    differences = [
        _difference(each, by_name[name])
        for each in contenders
        for name in dict.fromkeys([first.row.name, *each.row.controls])
        if name != each.row.name
    ]
    rate = headline_rate(first.report.findings[0])
    judgements = (
        Judgement(own.verdict, own.reasons, own.findings, own.canary_findings, None) for own in reports.values()
    )
    return replace(
        first.report,
        **vars(overall(rows, judgements)),
        subjects=[own.subjects[0] for own in reports.values()],
        class_findings=[each for own in reports.values() for each in own.class_findings],
        most_exposed=[each for own in reports.values() for each in own.most_exposed],
        checks=[replace(check, subject=name) for name, own in reports.items() for check in own.checks],
        notes=joined_notes(reports),
        comparison=Comparison(rows, differences, rate.fpr if rate else None, recommend(rows)),
        _attack_scores={name: own._attack_scores[name] for name, own in reports.items()},
    )


def _difference(subject: Contender, baseline: Contender) -> Difference:
    return Difference(
        subject.row.name,
        baseline.row.name,
        paired.difference(subject.accuracy, baseline.accuracy),
        paired.difference(subject.auc, baseline.auc),
        paired.difference(subject.tpr, baseline.tpr) if subject.tpr and baseline.tpr else None,
    )
