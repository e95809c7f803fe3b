"""A comparison's figures as text, the same on the page and in the terminal."""

from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from jaxpriv.metrics.intervals import Interval
from jaxpriv.metrics.shares import percent
from jaxpriv.report import wording
from jaxpriv.report.comparison import Comparison, Difference, Row
from jaxpriv.report.remedies import Remedies, Remedy
from jaxpriv.report.weight_scores import Agreement, Entanglement
from jaxpriv.verdict.findings import Finding, headline_rate, strongest_by_auc, strongest_first

if TYPE_CHECKING:
    from jaxpriv.report.report import Report, Subject

HEADLINES = {
    "fail": "At least one entry gives away which records it trained on, beyond the limits.",
    "inconclusive": "No entry is surely beyond the limits, and not all are surely within them.",
    "pass": "No attack that was run found a leak beyond the limits, in any entry.",
}
GAP_TITLES = ("Entry", "Against", "Difference in AUC")


@dataclass(frozen=True)
class Standing:
    """An entry with the findings of its strongest attacks."""

    row: Row | Remedy
    subject: "Subject"
    by_auc: Finding
    by_tpr: Finding
    on_canaries: Finding | None

    @property
    def status(self) -> str:
        return "useless" if self.row.useless else self.row.verdict

    @property
    def accuracy(self) -> float:
        return self.subject.utility["test_accuracy"] or 0.0

    def leak(self, by_tpr: bool) -> tuple[float, float, float]:
        found = (by_tpr and headline_rate(self.by_tpr)) or self.by_auc.auc
        return found.value or 0.0, found.low or 0.0, found.high or 0.0

    def figures(self) -> list[tuple[str, str, str]]:
        """One (value, interval, attack) for each of `titles`."""
        rate, canaries = headline_rate(self.by_tpr), self.on_canaries
        return [
            (*wording.auc(self.by_auc.auc), self.by_auc.attack),
            *([(*wording.rate(rate), self.by_tpr.attack)] if rate else []),
            *([(*wording.auc(canaries.auc), canaries.attack)] if canaries else []),
        ]

    @property
    def epsilon(self) -> str:
        return wording.epsilon(self.subject.dp["epsilon"]) if self.subject.dp else ""

    @property
    def seconds(self) -> str:
        return "" if self.row.seconds is None else f"{self.row.seconds:,.{1 if self.row.seconds < 100 else 0}f} s"


def standings(report: "Report") -> list[Standing]:
    if report.remedies:
        return [_of_remedy(row, report) for row in report.remedies.entries]
    assert report.comparison
    found = {(each.subject, each.attack): each for each in report.findings}

    def standing(row: Row, subject: "Subject") -> Standing:
        canaries = [each for each in report.canary_findings if each.subject == row.name]
        by_auc, by_tpr = found[row.name, row.auc_attack], found[row.name, row.tpr_attack]
        return Standing(row, subject, by_auc, by_tpr, strongest_by_auc(canaries) if canaries else None)

    return list(map(standing, report.comparison.entries, report.subjects))


def shown_fpr(report: "Report") -> float | None:
    """`gate` may have measured other rates than the run did."""
    rate = headline_rate(strongest_first(report.findings)[0])
    return rate.fpr if rate else None


def titles(report: "Report") -> list[str]:
    return [*leak_titles(shown_fpr(report)), *["AUC on canaries"] * bool(report.canary_findings)]


def leak_titles(fpr: float | None) -> list[str]:
    return ["AUC", *([f"TPR at {percent(fpr)} FPR"] if fpr else [])]


def changes(difference: Difference) -> list[tuple[str, str, bool]]:
    """One (value, interval, whether the interval excludes 0) for accuracy, AUC and any TPR. Shares are in points."""

    def change(found: Interval, scale: int, digits: int) -> tuple[str, str, bool]:
        value, low, high = (f"{scale * each:+.{digits}f}" for each in (found.value, found.low, found.high))
        return value, f"{low} to {high}", not found.low <= 0 <= found.high

    tpr = [change(difference.tpr, 100, 1)] if difference.tpr else []
    return [change(difference.test_accuracy, 100, 1), change(difference.auc, 1, 3), *tpr]


def advice(comparison: Comparison) -> str:
    row = next((row for row in comparison.entries if row.name == comparison.recommended), None)
    if row is None:
        return (
            "No entry is recommended. That takes a pass without HAMP's output step, exported weights that do not fail, "
            "and half of the best entry's lead over guessing."
        )
    own = f" Its exported weights' own verdict is {row.weights_verdict}." if row.weights_verdict else ""
    return f"Recommended: '{row.name}', the most accurate entry that passes.{own}"


def utility(row: Remedy) -> list[str]:
    return [wording.perplexity(row.perplexity), "" if row.kept is None else f"{row.kept:.0%}"]


def yardstick(report: "Report") -> str:
    name = report.remedies and report.remedies.yardstick
    gain = f"Gains are shares of what '{name}' takes off the base's held-out perplexity." if name else ""
    return f"{gain} A pass rests on intervals that allow for a choice among {report.candidates}.".strip()


def gaps(remedies: Remedies) -> list[list[str]]:
    return [
        [each.subject, each.baseline, "{:+.3f} ({:+.3f} to {:+.3f})".format(*astuple(each.auc))]
        for each in remedies.differences
    ]


def entanglement(row: Entanglement) -> list[str]:
    """Pearson, Spearman and overlap of the two scores, and then each one's Pearson with magnitude."""
    return _coefficients(*astuple(row.pve_tfo), row.pve_magnitude.pearson, row.tfo_magnitude.pearson)


def perturbed(found: Agreement) -> str:
    return (
        "With perturbed members in place of real reference records, PVE agrees with the real one by Pearson {}, "
        "Spearman {} and overlap {}.".format(*_coefficients(*astuple(found)))
    )


def _of_remedy(row: Remedy, report: "Report") -> Standing:
    findings = [each for each in report.findings if each.subject in row.subjects.values()]
    subject = next(each for each in report.subjects if each.name in row.subjects.values())
    return Standing(row, subject, strongest_by_auc(findings), strongest_first(findings)[0], None)


def _coefficients(*values: float | None) -> list[str]:
    return ["none" if value is None else f"{value:.3f}" for value in values]
