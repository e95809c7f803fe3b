"""Figures as text, the same on the page and in the terminal."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jaxpriv.metrics.intervals import Interval
from jaxpriv.metrics.shares import percent
from jaxpriv.verdict.findings import Finding, Rate
from jaxpriv.verdict.subject_names import BLIND_ATTACKS as BLIND_ATTACKS
from jaxpriv.verdict.subject_names import SUBJECTS as SUBJECTS
from jaxpriv.verdict.subject_names import VIEWS as VIEWS

if TYPE_CHECKING:
    from jaxpriv.report.report import Subject

HEADLINES = {
    "fail": "The model gives away which records it trained on, beyond the limits.",
    "inconclusive": "This audit cannot say whether the leak is within the limits.",
    "pass": "No attack that was run found a leak beyond the limits.",
}
EXTRACTION_ROWS = {
    "probed": "Tested",
    "too_short": "Too short to test",
    "by_target": "The tuned model completes a passage",
    "by_base": "The base completes a passage",
    "extracted": "Recited: the tuned model completes a passage that the base does not",
    "rare": "… that is in no other record",
    "repeated": "… that repeats in records of the same side",
    "boilerplate": "… that both sides have in common",
}
_PERPLEXITIES = {
    "perplexity": "held-out perplexity",
    "base_perplexity": "before tuning",
    "member_perplexity": "on members",
}


def utility(values: Mapping[str, float | None]) -> list[tuple[str, str]]:
    """One (title, value) for each figure that could be measured."""
    measured = {name: value for name, value in values.items() if value is not None}
    titles = _PERPLEXITIES if "perplexity" in measured else {"member_perplexity": "perplexity on members"}
    return [
        (titles[name], perplexity(value)) if name in titles else (name.replace("_", " "), percent(value))
        for name, value in measured.items()
    ]


def perplexity(value: float) -> str:
    return f"{value:,.5g}" if value >= 1000 else f"{value:.3g}"


def column_titles(finding: Finding) -> list[str]:
    return ["AUC", *(f"TPR at {percent(rate.fpr)} FPR" for rate in finding.tpr)]


def figures(finding: Finding) -> list[tuple[str, str]]:
    """One (value, interval) for each of `column_titles`."""
    return [auc(finding.auc), *map(rate, finding.tpr)]


def auc(found: Interval) -> tuple[str, str]:
    return f"{found.value:.3f}", f"{found.low:.3f} to {found.high:.3f}"


def rate(found: Rate) -> tuple[str, str]:
    if found.value is None or found.low is None or found.high is None:
        return "too few", f"needs {found.non_members_needed:,}"
    return percent(found.value), f"{percent(found.low).removesuffix('%')} to {percent(found.high)}"


def epsilon(value: float) -> str:
    """Rounded up, as a guarantee must be."""
    return f"{math.ceil(value * 100) / 100:,.2f}"


def privacy(subject: "Subject") -> list[str]:
    lines = []
    if dp := subject.dp:
        lines.append(
            f"Differential privacy per {dp['unit']}: ε = {epsilon(dp['epsilon'])} at δ = {dp['delta']:.2g}, from "
            f"{dp['steps']:,} steps with a noise multiplier of {dp['noise_multiplier']:g}."
        )
    if (bounds := subject.epsilon_bounds) and (dp or bounds["one_run"]):
        lines.append(
            f"The attacks on one model show that ε is at least {bounds['one_run']:.2f}, with 95% confidence. Taking "
            f"its records as separate trials gives an estimate of {bounds['clopper_pearson']:.2f}."
        )
    return lines
