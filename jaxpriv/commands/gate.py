"""`jaxpriv gate`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from jaxpriv.errors import InputError, require
from jaxpriv.report.advice import next_steps
from jaxpriv.report.comparison import Row, overall
from jaxpriv.report.join import judge_entries
from jaxpriv.report.report import Report
from jaxpriv.runs.folder import is_superseded
from jaxpriv.runs.report_files import read_report
from jaxpriv.storage import PathLike, as_path
from jaxpriv.verdict.limits import Limits, ReportSettings
from jaxpriv.verdict.rules import Verdict, judge


def gate(run: PathLike | Report, *, max_auc: float | None = None, max_tpr: str | Sequence[str] = ()) -> Report:
    """Judges a finished run again from its stored scores. Writes nothing.

    A comparison gets the verdict of its worst entry. Each entry's exported weights are a run of their own.

    Args:
        run: The run's folder, or its report.
        max_auc: Replaces the run's limit on AUC.
        max_tpr: Limits such as `5%@1%`, which replace all of the run's limits on TPR.

    Raises:
        InputError: If the run is unfinished or damaged, if it passed but a later run was refused, or if a limit is
            malformed.
    """
    report = run if isinstance(run, Report) else read_report(as_path(run))
    if report.findings or report.extraction:
        report = _judged(run, report, report.limits.replaced(max_auc, max_tpr))
    else:
        require(
            max_auc is None and not max_tpr, "that run measured no membership attack, so these limits do not apply."
        )
    if not isinstance(run, Report) and is_superseded(as_path(run)):
        stale = "the last run here was refused, stopped or about something else, so this report is from an earlier one."
        require(report.verdict != "pass", f"{run}: {stale} Run it again.")
        report = replace(report, notes=[*report.notes, stale.capitalize()])
    return report


def _judged(run: PathLike | Report, report: Report, limits: Limits) -> Report:
    fprs = ReportSettings(tuple(rate.fpr for finding in report.findings for rate in finding.tpr)).rates(limits)
    if report.remedies:
        return judge_entries(report, limits, fprs)
    if report.comparison:
        each = {
            name: judge({name: own}, [check for check in report.checks if check.subject == name], limits, fprs)
            for name, own in report._attack_scores.items()
        }
        on_weights = {row.name: _judge_export(run, row, report.limits, limits) for row in report.comparison.entries}
        comparison = report.comparison.judged(each, on_weights)
        report, judgement = replace(report, comparison=comparison), overall(comparison.entries, each.values())
    else:
        judgement = judge(report._attack_scores, report.checks, limits, fprs, report.extraction, report.candidates)
    steps = next_steps(judgement, report.checks, report.extraction) if report.kind == "language_model" else []
    return replace(report, limits=limits, next_steps=steps, **vars(judgement))


def _judge_export(run: PathLike | Report, row: Row, before: Limits, limits: Limits) -> Verdict | None:
    """Where its scores are not at hand, only a fail carries over to other limits."""
    if limits == before:
        return row.weights_verdict
    if row.folder and not isinstance(run, Report):
        with suppress(InputError):
            return gate(as_path(run) / row.folder, max_auc=limits.max_auc, max_tpr=limits.max_tpr).verdict
    return "fail" if row.weights_verdict == "fail" else None
