"""What a report shows, and in which order. The page and the summary both follow this."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxpriv.report.section import Opening, ReportView, Section

AUDIT_HEADLINES = {
    "fail": "The model gives away which records it trained on, beyond the limits.",
    "inconclusive": "This audit cannot say whether the leak is within the limits.",
    "pass": "No attack that was run found a leak beyond the limits.",
}
# Opens the first reason of a language model's pass, where it is true.
ONLY_THE_BASE = "Only the base was the reference, and an attacker with shadow adapters may find more."
_HEADLINE_WITH_ONLY_THE_BASE = "No attack found a leak beyond the limits, but only the base was the reference."


class Outline(NamedTuple):
    """The opening, the section that it comes from (None in an audit of one model), and the sections to show."""

    opening: Opening
    main: Section | None
    sections: list[Section]


def make_outline(report: ReportView, sections: Sequence[Section]) -> Outline:
    """Picks, among `sections`, those that this report has data for."""
    present = [section for section in sections if report.sections[section.key]]
    for main in present:
        if main.opening:
            opening = main.opening(report.sections[main.key], report)
            opening = _mentioning_the_base(opening, report)
            return Outline(opening, main, [section for section in present if not section.by_subject])
    scope = f"{report.subjects[0].describe()} Limits: {report.limits.describe()}."
    headline = AUDIT_HEADLINES[report.verdict]
    if report.verdict == "fail":
        headline = next((section.fail_headline for section in present if section.fail_headline), headline)
    return Outline(_mentioning_the_base(Opening(headline, scope, f"{report.kind}.html"), report), None, present)


def _mentioning_the_base(opening: Opening, report: ReportView) -> Opening:
    if report.reasons[0].startswith(ONLY_THE_BASE):
        return opening._replace(headline=_HEADLINE_WITH_ONLY_THE_BASE)
    return opening
