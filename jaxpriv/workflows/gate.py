"""`jaxpriv gate`."""

from collections.abc import Sequence
from dataclasses import replace

from jaxpriv.errors import require
from jaxpriv.report.advice import next_steps
from jaxpriv.report.comparison import overall
from jaxpriv.report.folder import is_superseded, read_report
from jaxpriv.report.limits import ReportSettings
from jaxpriv.report.report import Report
from jaxpriv.report.verdict import judge
from jaxpriv.storage import PathLike, as_path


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
    limits = report.limits.replaced(max_auc, max_tpr)
    fprs = ReportSettings(tuple(rate.fpr for finding in report.findings for rate in finding.tpr)).rates(limits)
    if report.comparison:
        each = {
            name: judge({name: own}, [check for check in report.checks if check.subject == name], limits, fprs)
            for name, own in report._guesses.items()
        }
        judgement = overall(each)
        report = replace(report, comparison=report.comparison.judged(each, same_limits=limits == report.limits))
    else:
        judgement = judge(report._guesses, report.checks, limits, fprs, report.extraction)
    if not isinstance(run, Report) and is_superseded(as_path(run)):
        stale = "the last run here was refused or stopped, so this report is from an earlier one."
        require(judgement.verdict != "pass", f"{run}: {stale} Run it again.")
        report = replace(report, notes=[*report.notes, stale.capitalize()])
    steps = next_steps(judgement, report.checks, report.extraction) if report.kind == "language_model" else []
    return replace(report, limits=limits, next_steps=steps, **vars(judgement))
