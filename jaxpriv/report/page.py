"""The HTML report."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jinja2

from jaxpriv.report import comparison_plots, openings, plots, readings, standings, wording
from jaxpriv.report.recovery import points
from jaxpriv.report.recovery_plot import recovery_plot
from jaxpriv.verdict import exposure
from jaxpriv.verdict.findings import Finding, strongest_first
from jaxpriv.verdict.limits import Limits
from jaxpriv.verdict.scores import AttackScores

if TYPE_CHECKING:
    from jaxpriv.report.report import Report


@dataclass(frozen=True)
class _Section:
    findings: list[Finding]
    roc: str
    distributions: str | None


def render_page(report: "Report", attack_scores: Mapping[str, AttackScores]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxpriv.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals |= {"wording": wording, "exposure_titles": exposure.TITLES, "exposure_rows": exposure.rows}
    environment.filters["count"] = "{:,}".format
    common = {
        "report": report,
        "headline": openings.headline(report),
        "scope": openings.scope(report),
        "provenance": json.dumps(report.provenance, indent=2, ensure_ascii=False),
    }
    if report.comparison:
        return environment.get_template("comparison.html").render(**common, **_comparison(report))
    if report.remedies:
        return environment.get_template("remedies.html").render(**common, **_entries(report))
    if report.recovery:
        plot = recovery_plot(report.recovery.trials[0])
        return environment.get_template("recovery.html").render(**common, sections={}, plot=plot, points=points)
    if not attack_scores:
        return environment.get_template(f"{report.kind}.html").render(**common, sections={})
    common |= {"shown": (shown := readings.shown_in_full(report)), "also_scored": readings.summary_table(report)}
    sections = {
        name: _section(own.ordinary, report.findings, name, report.limits, histograms=True)
        for name, own in attack_scores.items()
        if own.two_sided and name in shown
    }
    first, own = next(iter(attack_scores.items()))
    canaries = own.canaries and _section(own.canaries, report.canary_findings, first, report.limits, histograms=False)
    return environment.get_template(f"{report.kind}.html").render(**common, sections=sections, canaries=canaries)


def _entries(report: "Report") -> dict[str, Any]:
    entries = standings.standings(report)
    return {
        "sections": {},
        "standings": entries,
        "text": standings,
        "strongest_first": strongest_first,
        "tradeoff": comparison_plots.tradeoff_plot(entries, report.limits, standings.shown_fpr(report)),
    }


def _comparison(report: "Report") -> dict[str, Any]:
    assert report.comparison
    entries, scores, fpr = standings.standings(report), report.weight_scores, standings.shown_fpr(report)
    sparsities = scores.pruning if scores else {}
    pruned = sorted(
        (each for each in entries if each.row.name in sparsities), key=lambda each: sparsities[each.row.name]
    )
    return _entries(report) | {
        "layers": scores and comparison_plots.layer_plot(scores.layers),
        "pruning": len(pruned) > 1
        and comparison_plots.pruning_plot(pruned, sorted(sparsities.values()), report.limits, fpr),
    }


def _section(
    attack_scores: AttackScores, findings: list[Finding], subject: str, limits: Limits, *, histograms: bool
) -> _Section:
    """Draws the two strongest attacks, and the loss attack as a yardstick."""
    own = strongest_first([each for each in findings if each.subject == subject])
    featured = [each.attack for place, each in enumerate(own) if place < 2 or each.attack == "loss"]
    return _Section(
        own,
        plots.roc_plot(attack_scores, featured, limits),
        plots.score_plot(attack_scores, featured) if histograms else None,
    )
