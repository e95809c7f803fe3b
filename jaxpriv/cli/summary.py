"""What the commands print."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box, filesize
from rich.console import Console
from rich.table import Table

from jaxpriv.metrics.shares import percent
from jaxpriv.progress import clock

if TYPE_CHECKING:
    from jaxpriv.report.findings import Finding
    from jaxpriv.report.report import Report
    from jaxpriv.shadows.estimate import Estimate

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def say(text: str, *, style: str = "", error: bool = False) -> None:
    """Prints text as it is: a name from a user's file can neither style nor steer the terminal."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    _console(error).print(shown, style=style, soft_wrap=True)


def show_report(report: "Report", out: str | None = None) -> None:
    from jaxpriv.report.wording import HEADLINES

    subject = report.subjects[0]
    say(f"{report.verdict.upper()}: {HEADLINES[report.verdict]}", style=f"bold {_COLOURS[report.verdict]}")
    for reason in report.reasons:
        say(f"- {reason}")
    say(f"{subject.describe()} Limits: {report.limits.describe()}.")
    say(
        ", ".join(f"{name.replace('_', ' ')} {percent(value)}" for name, value in subject.utility.items()).capitalize()
        + "."
    )
    _show_findings("Attack", report.findings)
    if report.canary_findings:
        _show_findings("On canaries", report.canary_findings)
    for note in report.notes:
        say(note)
    if out is not None:
        say(f"Report: {out.rstrip('/')}/report.html")


def show_estimate(estimate: "Estimate") -> None:
    say(f"Models: {estimate.models}, of which {estimate.models_to_train} need training")
    say(f"Time: about {clock(estimate.seconds)} ({estimate.seconds:.0f} s)")
    device = "" if estimate.device_bytes is None else f", and {filesize.decimal(estimate.device_bytes)} on each device"
    say(f"Memory: about {filesize.decimal(estimate.memory_bytes)}{device}")
    say(f"Disk: about {filesize.decimal(estimate.disk_bytes)}")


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
