"""What the commands print."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box, filesize
from rich.console import Console
from rich.table import Table

from jaxpriv.progress import clock

if TYPE_CHECKING:
    from jaxpriv.report.findings import Finding
    from jaxpriv.report.report import Report, Subject
    from jaxpriv.shadows.estimate import Estimate

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def say(text: str, *, style: str = "", error: bool = False) -> None:
    """Prints text as it is: a name from a user's file can neither style nor steer the terminal."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    _console(error).print(shown, style=style, soft_wrap=True)


def show_report(report: "Report", out: str | None = None) -> None:
    from jaxpriv.report import wording

    say(f"{report.verdict.upper()}: {wording.HEADLINES[report.verdict]}", style=f"bold {_COLOURS[report.verdict]}")
    for reason in report.reasons:
        say(f"- {reason}")
    say(f"{report.subjects[0].describe()} Limits: {report.limits.describe()}.")
    for subject in report.subjects:
        if len(report.subjects) > 1:
            say(f"On {wording.SUBJECTS[subject.name]}", style="bold")
        _show_subject(report, subject)
    if report.canary_findings:
        _show_findings("On canaries", report.canary_findings)
    for note in report.notes:
        say(note)
    for number, step in enumerate(report.next_steps, start=1):
        say(f"Next {number}: {step}")
    if out is not None:
        say(f"Report: {out.rstrip('/')}/report.html")


def show_estimate(estimate: "Estimate") -> None:
    say(f"Models: {estimate.models}, of which {estimate.models_to_train} need training")
    say(f"Time: about {clock(estimate.seconds)} ({estimate.seconds:.0f} s)")
    device = "" if estimate.device_bytes is None else f", and {filesize.decimal(estimate.device_bytes)} on each device"
    say(f"Memory: about {filesize.decimal(estimate.memory_bytes)}{device}")
    say(f"Disk: about {filesize.decimal(estimate.disk_bytes)}")


def _show_subject(report: "Report", subject: "Subject") -> None:
    from jaxpriv.report import wording

    if figures := wording.utility(subject.utility):
        say(", ".join(f"{title} {value}" for title, value in figures).capitalize() + ".")
    if findings := [each for each in report.findings if each.subject == subject.name]:
        _show_findings("Attack", findings)
    if blind := [each for each in report.blind_findings if each.subject == subject.name]:
        aucs = ", ".join(f"{each.auc.value:.3f} by {wording.BLIND_ATTACKS[each.attack]}" for each in blind)
        say(f"AUC without the tuned model: {aucs}.")
    for found in (each for each in report.extraction if each.subject == subject.name):
        members, others = (f"{side.extracted:,} of {side.probed:,}" for side in (found.members, found.non_members))
        say(f"Recited: {members} members, {others} non-members.")


def _show_findings(title: str, findings: Sequence["Finding"]) -> None:
    from jaxpriv.report.findings import strongest_first
    from jaxpriv.report.wording import column_titles, figures

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in (title, *column_titles(findings[0])):
        table.add_column(column, overflow="fold")
    for finding in strongest_first(findings):
        table.add_row(finding.attack, *(f"{value} ({interval})" for value, interval in figures(finding)))
    _console(error=False).print(table)


def _console(error: bool) -> Console:
    width = None if sys.stdout.isatty() else 200
    return Console(stderr=error, markup=False, highlight=False, emoji=False, width=width)
