"""The HTML report."""

import json
from typing import TYPE_CHECKING

import jinja2

from jaxpriv.metrics.shares import percent
from jaxpriv.report import plots, wording
from jaxpriv.report.findings import Finding, strongest_first
from jaxpriv.report.guesses import Guesses

if TYPE_CHECKING:
    from jaxpriv.report.report import Report


def render_page(report: "Report", guesses: Guesses) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxpriv.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = percent
    featured = _featured(report.findings)
    canaries = guesses.canaries
    return environment.get_template("page.html").render(
        report=report,
        subject=report.subjects[0],
        wording=wording,
        strongest_first=strongest_first,
        roc=plots.roc_plot(guesses.ordinary, featured, report.limits),
        distributions=plots.score_plot(guesses.ordinary, featured),
        canary_roc=canaries and plots.roc_plot(canaries, _featured(report.canary_findings), report.limits),
        provenance=json.dumps(report.provenance, indent=2, ensure_ascii=False),
    )


def _featured(findings: list[Finding]) -> list[str]:
    """The two strongest attacks, and the loss attack as a yardstick."""
    names = [finding.attack for finding in strongest_first(findings)]
    return [name for place, name in enumerate(names) if place < 2 or name == "loss"]
