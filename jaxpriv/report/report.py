"""The one result type."""

import dataclasses
import html
import json
from dataclasses import dataclass, field
from typing import Any, Literal

from jaxpriv.report.base_check import BaseCheck
from jaxpriv.report.comparison import Comparison
from jaxpriv.report.excerpts import Excerpt
from jaxpriv.report.recovery import Recovery
from jaxpriv.report.remedies import Remedies
from jaxpriv.report.weight_scores import WeightScores
from jaxpriv.verdict.blind import BlindFinding
from jaxpriv.verdict.checks import Check
from jaxpriv.verdict.exposure import Exposure
from jaxpriv.verdict.extraction import Extraction
from jaxpriv.verdict.findings import ClassFinding, ExposedRecord, Finding
from jaxpriv.verdict.limits import Limits
from jaxpriv.verdict.needs import RecordsNeeded
from jaxpriv.verdict.rules import Verdict
from jaxpriv.verdict.scores import AttackScores

REPORT_SCHEMA = 1

Kind = Literal["classifier", "language_model", "base", "recovery"]

_SCOPES = {
    "recipe": "This verdict is about the training recipe: it pools the scores of all the models trained with it.",
    "weights": "This verdict is about one model's weights: it rests on that model's own scores.",
}


@dataclass(frozen=True)
class Subject:
    """What was audited. `scope` says whether the verdict judges a recipe or one set of weights.

    Attributes:
        dp: The guarantee of its training, and all that is needed to compute it again.
        cwrf: The rate, mask and kind of reference set, and how any automatic rate was chosen.
        epsilon_bounds: The lower bounds on ε that the attacks give.
    """

    name: str
    scope: Literal["recipe", "weights"]
    shadows: int
    utility: dict[str, float | None]
    dp: dict[str, Any] | None = None
    cwrf: dict[str, Any] | None = None
    epsilon_bounds: dict[str, float] | None = None

    def describe(self) -> str:
        return _SCOPES[self.scope]


@dataclass(frozen=True)
class Report:
    """The result of an audit. Its attributes are the keys of `report.json`, and it draws itself in a notebook."""

    verdict: Verdict
    reasons: list[str]
    limits: Limits
    subjects: list[Subject]
    findings: list[Finding] = field(repr=False)
    canary_findings: list[Finding] = field(repr=False)
    class_findings: list[ClassFinding] = field(repr=False)
    most_exposed: list[ExposedRecord] = field(repr=False)
    checks: list[Check] = field(repr=False)
    notes: list[str] = field(repr=False)
    provenance: dict[str, Any] = field(repr=False)
    _attack_scores: dict[str, AttackScores] = field(repr=False, compare=False)
    kind: Kind = "classifier"
    records_needed: RecordsNeeded | None = field(default=None, repr=False)
    next_steps: list[str] = field(default_factory=list, repr=False)
    blind_findings: list[BlindFinding] = field(default_factory=list, repr=False)
    extraction: list[Extraction] = field(default_factory=list, repr=False)
    excerpts: list[Excerpt] = field(default_factory=list, repr=False)
    comparison: Comparison | None = field(default=None, repr=False)
    weight_scores: WeightScores | None = field(default=None, repr=False)
    candidates: int = field(default=1, repr=False)
    exposure: list[Exposure] = field(default_factory=list, repr=False)
    remedies: Remedies | None = field(default=None, repr=False)
    changed_tensors: list[str] | None = field(default=None, repr=False)
    base_check: BaseCheck | None = field(default=None, repr=False)
    recovery: Recovery | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The content of `report.json`."""
        content = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return json.loads(json.dumps({"schema": REPORT_SCHEMA} | content, default=dataclasses.asdict, allow_nan=False))

    def to_html(self) -> str:
        """One page that loads nothing."""
        from jaxpriv.report.page import render_page  # Matplotlib is slow to import, and `gate` draws nothing.

        return render_page(self, self._attack_scores)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles away from the notebook's.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self.to_html())}" style="width:100%;height:48rem;border:0"></iframe>'
        )


def report_without_attacks(kind: Kind, verdict: Verdict, reasons: list[str], **parts: Any) -> Report:
    lists = ("subjects", "findings", "canary_findings", "class_findings", "most_exposed", "checks", "notes")
    parts = {name: [] for name in lists} | parts
    return Report(verdict, reasons, Limits(), kind=kind, _attack_scores={}, **parts)
