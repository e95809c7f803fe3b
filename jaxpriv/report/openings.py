"""The first and last sentence of a verdict, for each kind of report."""

from typing import TYPE_CHECKING

from jaxpriv.report import base_check, recovery, standings, wording

if TYPE_CHECKING:
    from jaxpriv.report.report import Report


def headline(report: "Report") -> str:
    if report.base_check:
        return base_check.HEADLINES[report.verdict]
    if report.recovery:
        return recovery.HEADLINES[report.verdict]
    several = report.comparison or (report.remedies and not report.remedies.released)
    return (standings if several else wording).HEADLINES[report.verdict]


def scope(report: "Report") -> str:
    if report.base_check:
        return base_check.SCOPE
    if report.recovery:
        return report.recovery.scope()
    about = report.subjects[0].describe()
    if remedies := report.remedies:
        whose = f"that of '{remedies.released}', in this folder" if remedies.released else "the worst entry's"
        about = f"This verdict is {whose}. Each entry's rests on its own weights' scores."
    return f"{about} Limits: {report.limits.describe()}."
