"""Several tunings of a language model side by side, and which of them to publish."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxpriv.metrics.intervals import Interval
from jaxpriv.report.wording import perplexity
from jaxpriv.verdict.rules import Verdict

_SHARE_TO_KEEP = 0.5


@dataclass(frozen=True)
class Remedy:
    """One entry. Its figures are in the report's subjects and findings.

    Attributes:
        subjects: The name of its subject for each view, `answers` or `whole`.
        perplexity: Held out, on the answers.
        kept: Its gain in perplexity over the base, as a share of the yardstick's. None if no entry gained.
        folder: Where its weights and its own report are, in the run's folder.
        publishable: False for a study of a trap, and for examples in a prompt.
        controls: The entries that are its controls.
    """

    name: str
    seconds: float
    folder: str | None
    publishable: bool
    controls: list[str]
    verdict: Verdict = "inconclusive"
    reasons: list[str] = field(default_factory=list)
    subjects: dict[str, str] = field(default_factory=dict)
    perplexity: float = 0.0
    kept: float | None = None

    @property
    def useless(self) -> bool:
        return self.verdict != "fail" and (self.kept or 0) <= 0


@dataclass(frozen=True)
class Gap:
    """The AUC of `subject` less that of `baseline`, each under its strongest attack, with a paired 95% interval."""

    subject: str
    baseline: str
    auc: Interval


@dataclass(frozen=True)
class Remedies:
    """The first entry is the undefended one.

    Attributes:
        yardstick: The entry whose gain counts as 100%: the first or, if that gained nothing, the best.
        released: The entry in the run's own folder, whose verdict is the run's. Without one, the worst decides.
    """

    entries: list[Remedy]
    differences: list[Gap]
    base_perplexity: float
    yardstick: str | None
    recommended: str | None
    released: str | None

    def advice(self) -> str:
        if row := next((row for row in self.entries if row.name == self.recommended), None):
            where = f", in {row.folder}" if row.folder not in (None, ".") else ""
            instead = f" of '{self.yardstick}', since '{self.entries[0].name}' gains nothing"
            return (
                f"Recommended: '{row.name}'{where}. It passes, and takes the perplexity from "
                f"{perplexity(self.base_perplexity)} to {perplexity(row.perplexity)}. That is {row.kept or 0:.0%} of "
                f"the gain{instead * (self.yardstick != self.entries[0].name)}."
            )
        return "No entry is recommended: none both passes and keeps half of the gain in perplexity."


def recommend(rows: Sequence[Remedy]) -> str | None:
    fit = [row for row in rows if row.verdict == "pass" and row.publishable and (row.kept or 0) >= _SHARE_TO_KEEP]
    return min(fit, key=lambda row: row.perplexity).name if fit else None
