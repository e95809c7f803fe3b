"""Figures as text, the same on the page and in the terminal."""

from jaxpriv.metrics.intervals import Interval
from jaxpriv.metrics.shares import percent
from jaxpriv.report.findings import Finding, Rate

HEADLINES = {
    "fail": "The model gives away which records it trained on, beyond the limits.",
    "inconclusive": "This audit cannot say whether the leak is within the limits.",
    "pass": "No attack that was run found a leak beyond the limits.",
}


def column_titles(finding: Finding) -> list[str]:
    return ["AUC", *(f"TPR at {percent(rate.fpr)} FPR" for rate in finding.tpr)]


def figures(finding: Finding) -> list[tuple[str, str]]:
    """One (value, interval) for each of `column_titles`."""
    return [_auc(finding.auc), *map(_rate, finding.tpr)]


def _auc(auc: Interval) -> tuple[str, str]:
    return f"{auc.value:.3f}", f"{auc.low:.3f} to {auc.high:.3f}"


def _rate(rate: Rate) -> tuple[str, str]:
    if rate.value is None or rate.low is None or rate.high is None:
        return "too few", f"needs {rate.non_members_needed:,}"
    return percent(rate.value), f"{percent(rate.low).removesuffix('%')} to {percent(rate.high)}"
