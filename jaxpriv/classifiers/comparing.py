"""From a finished study of several variants to one report."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from jaxpriv.classifiers.attacking import audit_variant, training_cost
from jaxpriv.classifiers.compare import Contender, compare, contender
from jaxpriv.classifiers.config import describe
from jaxpriv.classifiers.study import Study, Variant
from jaxpriv.errors import listing
from jaxpriv.progress import track
from jaxpriv.report.report import Report


def compare_variants(
    study: Study, command: str, export: Callable[[Variant], tuple[str | None, Report]] | None, *, progress: bool
) -> Report:
    """`export` hands out a variant's weights, and returns their folder and their own report."""
    contenders: list[Contender] = []
    names = {variant.entry.name for variant in study.variants}
    with track("Attacking", len(study.variants), shown=progress) as advance:
        for variant in study.variants:
            audited = audit_variant(study, variant, command, progress=False)
            own = contender(audited.report, audited.signals, audited.records, *training_cost(study, variant))
            folder, on_weights = export(variant) if export else (None, None)
            row = replace(
                own.row,
                controls=[name for name in variant.entry.controls if name in names],
                folder=folder,
                weights_verdict=on_weights.verdict if on_weights else None,
            )
            contenders.append(replace(own, row=row))
            advance(1)
    report = compare(contenders)
    alike = defaultdict(list)
    for variant in study.variants:
        alike[variant.entry.config, variant.entry.edit, variant.entry.own_recipe].append(repr(variant.entry.name))
    repeats = [f"{listing(own)} have the same settings." for own in alike.values() if len(own) > 1]
    report = replace(report, notes=[*repeats, *report.notes])
    entries = {
        each.row.name: {key: each.report.provenance[key] for key in ("config", "model_fingerprints")}
        for each in contenders
    }
    provenance = {key: value for key, value in report.provenance.items() if key != "target_sha256"}
    return replace(report, provenance=provenance | {"config": describe(study.inputs.config), "entries": entries})
