"""From a classifier's signals to its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxpriv.attacks.catalog import CLASSIFIER_ATTACKS
from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.inputs.labelled.plan import group_numbers
from jaxpriv.progress import track
from jaxpriv.report.provenance import with_versions
from jaxpriv.report.report import Report, Subject
from jaxpriv.signals.table import Signals
from jaxpriv.threads import in_threads
from jaxpriv.verdict import checks
from jaxpriv.verdict.findings import class_findings, epsilon_bounds, most_exposed, strongest_first
from jaxpriv.verdict.limits import Limits, ReportSettings
from jaxpriv.verdict.rules import judge
from jaxpriv.verdict.scores import AttackScores

_DELTA = 1e-5


@dataclass(frozen=True)
class Records:
    """What a report knows of the N records, which is nothing of their content. The arrays are [N]."""

    ids: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    canary: np.ndarray
    class_names: Sequence[str]


def run_attacks(
    signals: Signals, records: Records, names: Sequence[str], settings: AttackSettings, *, progress: bool
) -> AttackScores:
    scores = {}
    with track("Attacking", len(names), shown=progress) as advance:
        scored = in_threads(lambda name: CLASSIFIER_ATTACKS[name].score(signals, settings), names)
        for name, own in zip(names, scored, strict=True):
            scores[name] = own
            advance(1)
    audited = signals.audited
    groups = group_numbers(records.groups, len(records.ids))[audited]
    return AttackScores(
        scores, signals.of_targets(signals.member), records.ids[audited], groups, records.canary[audited]
    )


def build_report(
    signals: Signals,
    records: Records,
    attack_scores: AttackScores,
    *,
    limits: Limits,
    settings: ReportSettings,
    notes: Sequence[str],
    provenance: Mapping[str, Any],
    more_checks: Sequence[checks.Check] = (),
    name: str = "target",
    defense: Mapping[str, Any] | None = None,
) -> Report:
    """`defense` holds `dp` and `cwrf` of a subject that is defended, or compared with one that is."""
    ordinary = ~signals.population & ~records.canary
    labels = records.labels[ordinary]
    fit = checks.measure_fit(signals, records.labels, ordinary)
    utility: dict[str, float | None] = {
        "train_accuracy": float(np.nanmean(fit.train_accuracy[: signals.targets])),
        "test_accuracy": float(np.nanmean(fit.test_accuracy[: signals.targets])),
    }
    subject = Subject(name, "recipe" if signals.paired else "weights", signals.shadows, utility)

    made = [checks.check_learning(fit, signals.targets), checks.check_shadows(signals, fit)]
    made.append(checks.check_attacks(list(attack_scores.scores)))
    # In a paired sweep each record is a member as often as not, and groups stay whole, by construction.
    if not signals.paired:
        made.append(checks.check_class_mix(attack_scores.ordinary.member[0], labels, attack_scores.ordinary.groups))
        if records.groups is not None:
            made.append(checks.check_groups(attack_scores.member[0], attack_scores.groups))
    if attack_scores.canary.any() and not attack_scores.canaries:
        made.append(checks.Check("canaries", False, "All canaries fell on one side of this model's split. Plant more."))
    made.extend(more_checks)
    if defense is not None:
        dp, tested = defense["dp"], labels[attack_scores.ordinary.sides.non_members.mask.any(axis=0)]
        bounds = epsilon_bounds(attack_scores, dp["delta"] if dp else _DELTA)
        subject = replace(subject, **defense, epsilon_bounds=bounds)
        made.append(checks.check_useful(utility["test_accuracy"] or 0.0, tested))
        made += [checks.check_epsilon(dp["epsilon"], bounds["one_run"])] if dp and bounds else []

    judgement = judge({name: attack_scores}, made, limits, settings.rates(limits))
    strongest = strongest_first(judgement.findings)[0]
    return Report(
        **vars(judgement),
        limits=limits,
        subjects=[subject],
        class_findings=class_findings(strongest, attack_scores.ordinary, labels, records.class_names),
        most_exposed=most_exposed(strongest, attack_scores.ordinary, settings.most_exposed),
        checks=made,
        notes=list(notes),
        provenance=with_versions({**provenance, "queries": signals.values["correct"].shape[-1]}),
        _attack_scores={name: attack_scores},
    )
