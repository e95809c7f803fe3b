"""Which of an audit's subjects are shown in full. The other readings get a line each."""

from typing import TYPE_CHECKING

from jaxpriv.report import wording
from jaxpriv.verdict.findings import strongest_by_auc, strongest_first

if TYPE_CHECKING:
    from jaxpriv.report.report import Report


def shown_in_full(report: "Report") -> list[str]:
    """The usual subjects, and any other with the strongest attack, the most recitals or the worst shift."""
    names = [subject.name for subject in report.subjects]
    if report.kind != "language_model":
        return names
    shown = set(wording.VIEWS)
    if report.findings:
        shown |= {strongest_by_auc(report.findings).subject, strongest_first(report.findings)[0].subject}
    if report.extraction:
        shown.add(max(report.extraction, key=lambda each: len(each.ids)).subject)
    shown.update([each.subject for each in report.blind_findings if each.suspect][:1])
    return [name for name in names if name in shown]


def summary_table(report: "Report") -> tuple[list[str], list[list[str]]]:
    """The titles, and a row for each subject that is not shown in full."""
    shown, rows = shown_in_full(report), []
    for name in (subject.name for subject in report.subjects if subject.name not in shown):
        if findings := [each for each in report.findings if each.subject == name]:
            strongest = strongest_by_auc(findings)
            rows.append([wording.SUBJECTS[name], strongest.attack, "{} ({})".format(*wording.auc(strongest.auc))])
    return ["Also scored", "Strongest attack", "AUC"], rows
