"""Joining the reports on several tunings into one, and judging that again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxpriv.metrics import paired
from jaxpriv.metrics.roc import rank
from jaxpriv.report.comparison import worst_verdict
from jaxpriv.report.notes import joined_notes
from jaxpriv.report.remedies import Gap, Remedies, Remedy, recommend
from jaxpriv.report.report import Report
from jaxpriv.verdict.findings import strongest_by_auc
from jaxpriv.verdict.limits import Limits
from jaxpriv.verdict.rules import judge

_BY_SUBJECT = ("findings", "most_exposed", "blind_findings", "extraction", "exposure")


def join_reports(entries: Sequence[tuple[Remedy, Report]], *, released: str | None) -> Report:
    """The reports share their non-members. The first is on the undefended tuning."""
    reports, first = {row.name: report for row, report in entries}, entries[0][1]
    # The answers', unless no non-member has any within the cut.
    view = next((place for place, each in enumerate(first.subjects) if each.utility["perplexity"]), -1)
    base = first.subjects[view].utility["base_perplexity"] or math.nan
    gains = {row.name: base - (report.subjects[view].utility["perplexity"] or math.nan) for row, report in entries}
    best = max((row.name for row, _ in entries if row.publishable), key=gains.__getitem__, default=entries[0][0].name)
    yardstick = next((name for name in (entries[0][0].name, best) if gains[name] > 0), None)
    rows = [
        replace(
            row,
            verdict=report.verdict,
            reasons=report.reasons,
            subjects=_subject_names(row.name, report),
            perplexity=base - gains[row.name],
            kept=gains[row.name] / gains[yardstick] if yardstick else None,
        )
        for row, report in entries
    ]
    gaps = [
        gap
        for row in rows[1:]
        for name in dict.fromkeys([rows[0].name, *row.controls])
        if (gap := _gap(row.name, name, reports))
    ]
    renamed: dict[str, Any] = {
        key: [each for row in rows for each in _renamed(getattr(reports[row.name], key), row.subjects)]
        for key in _BY_SUBJECT
    }
    joined = replace(
        first,
        **renamed,
        subjects=[replace(each, name=row.subjects[each.name]) for row in rows for each in reports[row.name].subjects],
        checks=[replace(check, subject=name) for name, own in reports.items() for check in own.checks],
        notes=joined_notes(reports),
        next_steps=[],
        records_needed=None,
        provenance={key: value for key, value in first.provenance.items() if key in ("command", "devices", "versions")}
        | {"entries": {name: own.provenance for name, own in reports.items()}},
        _attack_scores={
            name: reports[row.name]._attack_scores[view] for row in rows for view, name in row.subjects.items()
        },
    )
    return _decided(joined, Remedies(rows, gaps, base, yardstick, None, released))


def _subject_names(entry: str, report: Report) -> dict[str, str]:
    """Plain texts have no answers, and their usual subject goes by the entry's name alone."""
    names = {each.name: f"{entry}: {each.name}" for each in report.subjects}
    return names if "answers" in names else names | {"whole": entry}


def judge_entries(report: Report, limits: Limits, fprs: Sequence[float]) -> Report:
    assert report.remedies
    rows, findings = [], []
    for row in report.remedies.entries:
        views = {name: view for view, name in row.subjects.items()}
        judgement = judge(
            {view: report._attack_scores[name] for name, view in views.items()},
            [check for check in report.checks if check.subject == row.name],
            limits,
            fprs,
            _renamed([each for each in report.extraction if each.subject in views], views),
            report.candidates,
        )
        rows.append(replace(row, verdict=judgement.verdict, reasons=judgement.reasons))
        findings += _renamed(judgement.findings, row.subjects)
    return _decided(replace(report, limits=limits, findings=findings), replace(report.remedies, entries=rows))


def _decided(report: Report, remedies: Remedies) -> Report:
    rows = remedies.entries
    verdict, reasons = worst_verdict([(repr(row.name), row.verdict, row.reasons) for row in rows])
    if row := next((row for row in rows if row.name == remedies.released), None):
        verdict, reasons = row.verdict, row.reasons
    return replace(report, verdict=verdict, reasons=reasons, remedies=replace(remedies, recommended=recommend(rows)))


def _renamed(items: Sequence[Any], names: Mapping[str, str]) -> list[Any]:
    return [replace(each, subject=names[each.subject]) for each in items]


def _gap(subject: str, baseline: str, reports: Mapping[str, Report]) -> Gap | None:
    """None unless both were audited on the same records."""
    figures, ids = [], []
    for report in (reports[subject], reports[baseline]):
        strongest = strongest_by_auc(report.findings)
        attack_scores, sign = report._attack_scores[strongest.subject], math.copysign(1, strongest.auc.value - 0.5)
        figures.append(
            paired.auc_figure(
                rank(sign * attack_scores.scores[strongest.attack], attack_scores.member), attack_scores.sides
            )
        )
        ids.append(attack_scores.ids)
    return Gap(subject, baseline, paired.difference(*figures)) if np.array_equal(ids[0], ids[1]) else None
