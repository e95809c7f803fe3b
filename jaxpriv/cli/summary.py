"""What the commands print."""

import io
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box, filesize
from rich.console import Console
from rich.table import Table

from jaxpriv import hosts
from jaxpriv.errors import printable
from jaxpriv.progress import clock

if TYPE_CHECKING:
    from jaxpriv.report.comparison import Comparison
    from jaxpriv.report.recovery import Recovery
    from jaxpriv.report.remedies import Remedies
    from jaxpriv.report.report import Report, Subject
    from jaxpriv.sweep.estimate import Estimate
    from jaxpriv.verdict.findings import Finding

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_MOST_ROWS = 12


def say(text: str, *, style: str = "", error: bool = False) -> None:
    """Prints text as it is: a name from a user's file can neither style nor steer the terminal."""
    _console(error).print(printable(text), style=style, soft_wrap=True)


def show_report(report: "Report", out: str | None = None) -> None:
    from jaxpriv.report import openings, readings

    if hosts.team().index > 0:
        return
    say(f"{report.verdict.upper()}: {openings.headline(report)}", style=f"bold {_COLOURS[report.verdict]}")
    for reason in report.reasons:
        say(f"- {reason}")
    say(openings.scope(report))
    if report.comparison:
        _show_comparison(report, report.comparison, out)
    elif report.remedies:
        _show_remedies(report, report.remedies)
    elif report.recovery:
        _show_recovery(report.recovery)
    elif report.base_check:
        for titles, rows in report.base_check.tables():
            _show_table(titles, rows[:_MOST_ROWS])
    else:
        for subject in report.subjects:
            if subject.name in readings.shown_in_full(report):
                _show_subject(report, subject)
        _show_table(*readings.summary_table(report))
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
    from jaxpriv.verdict import exposure

    if len(report.subjects) > 1:
        say(f"On {wording.SUBJECTS[subject.name]}", style="bold")
    if figures := wording.utility(subject.utility):
        say(", ".join(f"{title} {value}" for title, value in figures).capitalize() + ".")
    for line in wording.privacy(subject):
        say(line)
    for title, findings in (("Attack", report.findings), ("On canaries", report.canary_findings)):
        if own := [each for each in findings if each.subject == subject.name]:
            _show_findings(title, own)
    if blind := [each for each in report.blind_findings if each.subject == subject.name]:
        aucs = ", ".join(f"{each.auc.value:.3f} by {wording.BLIND_ATTACKS[each.attack]}" for each in blind)
        say(f"AUC without the tuned model: {aucs}.")
    for found in (each for each in report.extraction if each.subject == subject.name):
        members, others = (f"{side.extracted:,} of {side.probed:,}" for side in (found.members, found.non_members))
        say(f"Recited: {members} members, {others} non-members.")
    _show_table(exposure.TITLES, exposure.rows([each for each in report.exposure if each.subject == subject.name]))


def _show_remedies(report: "Report", remedies: "Remedies") -> None:
    from jaxpriv.report import standings, wording

    _show_table(
        ["Entry", "Verdict", "Perplexity", "Gain kept", *standings.titles(report), "ε", "Time"],
        (
            [
                row.name,
                each.status,
                *standings.utility(row),
                *(f"{value} ({interval})" for value, interval, _ in each.figures()),
                each.epsilon,
                each.seconds,
            ]
            for row, each in zip(remedies.entries, standings.standings(report), strict=True)
        ),
    )
    _show_table(standings.GAP_TITLES, standings.gaps(remedies))
    say(f"The base's perplexity is {wording.perplexity(remedies.base_perplexity)}. {standings.yardstick(report)}")
    say(remedies.advice())


def _show_recovery(recovery: "Recovery") -> None:
    first, *others = recovery.trials
    for table in (first.table(), first.pool_table(), recovery.stage_table()):
        _show_table(*table)
    for line in recovery.asides():
        say(line)
    for trial in others:
        home = f", in {trial.folder}" if trial.folder else ""
        say(f"{trial.name}{home}: {trial.verdict}", style=f"bold {_COLOURS[trial.verdict]}")
        for reason in trial.reasons:
            say(f"- {reason}")
        _show_table(*trial.table())


def _show_comparison(report: "Report", comparison: "Comparison", out: str | None) -> None:
    from jaxpriv.report import standings, wording

    if scores := report.weight_scores:
        _show_table(
            ["Layers", "Weights", "PVE and TFO: Pearson", "Spearman", "Top overlap", "PVE and |w|", "TFO and |w|"],
            ([each.kind, wording.percent(each.share), *standings.entanglement(each)] for each in scores.entanglement),
        )
        if scores.perturbed:
            say(standings.perturbed(scores.perturbed))
    titles = standings.titles(report)
    _show_table(
        ["Entry", "Verdict", *["Its weights"] * (not scores), "Test accuracy", *titles, "ε", "Time"],
        (
            [
                row.name,
                each.status,
                *[row.weights_verdict or ""] * (not scores),
                wording.percent(each.accuracy),
                *(f"{value} ({interval})" for value, interval, _ in each.figures()),
                each.epsilon,
                each.seconds,
            ]
            for row, each in zip(comparison.entries, standings.standings(report), strict=True)
        ),
    )
    if comparison.differences:
        _show_table(
            ["Difference", "Against", "Test accuracy", *standings.leak_titles(comparison.fpr)],
            (
                [each.subject, each.baseline, *(f"{value} ({span})" for value, span, _ in standings.changes(each))]
                for each in comparison.differences
            ),
        )
    if not scores:
        say(standings.advice(comparison))
        shown = next((row for row in comparison.entries if row.name == comparison.recommended), comparison.entries[-1])
        path = f"{(out or 'DIR').rstrip('/')}/{shown.folder}"
        say(f"Each entry's weights are a run of their own, as in: jaxpriv gate {shlex.quote(path)}")


def _show_findings(title: str, findings: Sequence["Finding"]) -> None:
    from jaxpriv.report.wording import column_titles, figures
    from jaxpriv.verdict.findings import strongest_first

    _show_table(
        [title, *column_titles(findings[0])],
        (
            [finding.attack, *(f"{value} ({interval})" for value, interval in figures(finding))]
            for finding in strongest_first(findings)
        ),
    )


def _show_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(printable(title), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    if table.rows:
        _console(error=False).print(table)


def _console(error: bool) -> Console:
    # On Windows a redirected output has a code page, which lacks ε and most alphabets.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
    width = None if sys.stdout.isatty() else 200
    return Console(stderr=error, markup=False, highlight=False, emoji=False, width=width)
