"""Several ways of training side by side: each one's verdict, and which to choose."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jaxpriv.errors import listing
from jaxpriv.metrics.intervals import Interval
from jaxpriv.verdict.rules import Judgement, Verdict

_WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")
_SAYINGS = {"fail": "Beyond the limits", "inconclusive": "Inconclusive", "pass": "Within the limits"}


@dataclass(frozen=True)
class Row:
    """One entry. Its figures are in the report's subject and findings of the same name.

    Attributes:
        auc_attack, tpr_attack: The strongest attack by each measure.
        lead: Its test accuracy less that of the best constant guess.
        useless: Whether it does no better than that guess, or has learned nothing.
        output_step: Whether attacks saw only the outputs that HAMP's step lets through.
        seconds, gradients: What training one model takes, with any stages that it shares.
        folder: Where its exported weights are, in the run's folder.
        weights_verdict: That of the exported weights, from their own scores.
    """

    name: str
    verdict: Verdict
    reasons: list[str]
    auc_attack: str
    tpr_attack: str
    lead: float
    useless: bool
    output_step: bool
    train_loss: float
    test_loss: float
    seconds: float | None
    gradients: int | None
    controls: list[str] = field(default_factory=list)
    folder: str | None = None
    weights_verdict: Verdict | None = None


@dataclass(frozen=True)
class Difference:
    """`subject` less `baseline`, each under its strongest attack, with paired 95% intervals."""

    subject: str
    baseline: str
    test_accuracy: Interval
    auc: Interval
    tpr: Interval | None


@dataclass(frozen=True)
class Comparison:
    """`fpr` is where TPRs are compared, and None if there are too few records for any."""

    entries: list[Row]
    differences: list[Difference]
    fpr: float | None
    recommended: str | None

    def judged(self, judgements: Mapping[str, Judgement], on_weights: Mapping[str, Verdict | None]) -> "Comparison":
        rows = [
            replace(
                row,
                verdict=judgements[row.name].verdict,
                reasons=judgements[row.name].reasons,
                weights_verdict=on_weights[row.name],
            )
            for row in self.entries
        ]
        return replace(self, entries=rows, recommended=recommend(rows))


def recommend(rows: Sequence[Row]) -> str | None:
    """The most accurate entry that passes, keeps half of the best lead over guessing, and may be released."""
    best = max(row.lead for row in rows)
    fit = [
        row
        for row in rows
        if row.verdict == "pass"
        and row.weights_verdict != "fail"
        and row.lead >= best / 2
        and not (row.useless or row.output_step)
    ]
    return max(fit, key=lambda row: row.lead).name if fit else None


def overall(rows: Sequence[Row], judgements: Iterable[Judgement]) -> Judgement:
    """The worst entry decides, so that no pipeline takes a comparison's pass for that of a model that leaks."""

    def worst_of(row: Row) -> Verdict:
        if row.weights_verdict == "fail":
            return "fail"
        # Through the output step, a pass says nothing of the weights.
        unproven = row.verdict == "pass" and row.output_step and row.weights_verdict != "pass"
        return "inconclusive" if unproven else row.verdict

    def named(row: Row) -> str:
        return repr(row.name) if worst_of(row) == row.verdict else f"the exported weights of {row.name!r}"

    verdict, reasons = worst_verdict([(named(row), worst_of(row), row.reasons) for row in rows])
    each = list(judgements)
    return Judgement(
        verdict,
        reasons,
        [finding for own in each for finding in own.findings],
        [finding for own in each for finding in own.canary_findings],
        None,
    )


def worst_verdict(entries: Sequence[tuple[str, Verdict, list[str]]]) -> tuple[Verdict, list[str]]:
    """From each entry's name, verdict and reasons. A pass keeps their caveats."""
    names = {verdict: [name for name, own, _ in entries if own == verdict] for verdict in _WORST_FIRST}
    verdict = next(verdict for verdict in _WORST_FIRST if names[verdict])
    reasons = [f"{_SAYINGS[verdict]}: {listing(own, 6)}." for verdict, own in names.items() if own]
    if verdict == "pass":
        reasons += dict.fromkeys(reason for _, _, own in entries for reason in own[1:])
    return verdict, reasons
