"""What a report must say about how a variant was defended."""

from dataclasses import asdict
from typing import Any

from jaxpriv.core.recipe import Job
from jaxpriv.metrics.shares import percent
from jaxpriv.report.checks import Check
from jaxpriv.workflows.study import FRESH_WEIGHTS, Study, Variant

_FIXED_START = (
    "Every model began from the given NNX module's weights. If those were trained on these records, a leak may not "
    f"show. {FRESH_WEIGHTS}"
)
_MASKED = "Outputs went through HAMP's output step. That protects nothing once the weights are released."


def assumptions(variant: Variant, *, masked: bool) -> list[Check]:
    details = {"start": _FIXED_START * variant.fixed_start, "output_step": _MASKED * masked}
    return [Check(name, True, detail, limits_a_pass=True) for name, detail in details.items() if detail]


def describe_cwrf(study: Study, variant: Variant) -> dict[str, Any] | None:
    """`cwrf` of a report's subject."""
    cwrf = variant.entry.config.cwrf
    if not cwrf or variant.entry.edit:
        return None
    held_out = cwrf.reference == "held_out" and study.splits.reference.any()
    return {
        "rate": variant.choice.rate if variant.choice else cwrf.rate,
        "mask": cwrf.mask,
        "reference": ("held_out" if held_out else "perturbed") if cwrf.needs_scores and cwrf.kl_weight else None,
        "auto": asdict(variant.choice) if variant.choice else None,
    }


def cwrf_notes(study: Study, variant: Variant) -> list[str]:
    described, notes = describe_cwrf(study, variant), []
    if described and described["reference"] == "perturbed":
        notes.append("CWRF had no real reference records. Its reference set was made by perturbing members.")
    if choice := variant.choice:
        lost = 100 * (choice.undefended_accuracy - choice.accuracies[choice.rates.index(choice.rate)])
        how = "the highest within" if choice.within_budget else "the most accurate, since none is within"
        notes.append(
            f"The rate {percent(choice.rate)} was chosen as {how} the budget of {100 * choice.accuracy_budget:g} "
            f"points of accuracy. Two pilot models {'lost' if lost > 0 else 'gained'} {abs(lost):.1f} at that rate, on "
            f"{study.splits.validation.sum():,} records that are neither trained on nor audited."
        )
    return notes


def dp_notes(study: Study, variant: Variant, *, secret: bool) -> list[str]:
    """`secret` is whether the audited model's noise came from the operating system."""
    config = variant.entry.config
    if config.defense.name != "dp_sgd":
        return []
    if config.cwrf:
        return [
            "No ε is reported for CWRF with DP-SGD. The weights that it starts from and its mask come from the members "
            "without noise, so the result is not differentially private."
        ]
    if not variant.dp:
        return ["No ε is reported for a supplied target, since jaxpriv did not see its training."]
    notes = [
        "The noise and batches of these weights came from the operating system, not from the seed, and were not stored."
        if secret
        else "ε holds for weights that `jaxpriv defend` exports, whose noise is secret. The noise of the sweep's own "
        "models follows from the seed, so do not release them."
    ]
    if variant.fixed_start:
        notes.append(
            "ε holds only if the given NNX module's weights, where training began, owe nothing to these records."
        )
    if study.splits.examples.groups is not None:
        notes.append("ε protects a record. A person with several records has a weaker guarantee.")
    if config.data.scale == "standard":
        notes.append("ε does not cover the means and spreads that data.scale took from the records.")
    return notes


def export_notes(study: Study, job: Job) -> list[str]:
    canaries = study.splits.canary[job.members].sum()
    note = f"These weights trained on {canaries:,} canaries, whose labels are wrong. Plant none for a model to release."
    return [note] if canaries else []
