"""`jaxpriv attack`."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from jaxpriv.attacks.catalog import choose_attacks
from jaxpriv.attacks.settings import AttackSettings, attack_names
from jaxpriv.data.arrays import ArraysInMemory, open_npz
from jaxpriv.errors import located
from jaxpriv.progress import track
from jaxpriv.report.build import Records, build_report, run_attacks
from jaxpriv.report.folder import begin_run, note_attempt, write_report
from jaxpriv.report.limits import Limits, ReportSettings
from jaxpriv.report.report import Report
from jaxpriv.signals.imported import import_signals
from jaxpriv.storage import PathLike, as_path


def attack(
    outputs: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    attacks: str | Sequence[str] = (),
    fprs: Sequence[float | str] = (),
    max_auc: float | None = None,
    max_tpr: str | Sequence[str] = (),
    progress: bool = True,
) -> Report:
    """Audits a model from its outputs and those of its shadows, made in any framework.

    Args:
        outputs: An `.npz` file, or the same arrays by name: `labels`, `member`, `target_logits`, and optionally
            `shadow_logits`, `shadow_member`, `population`, `ids` and `groups`.
        out: The folder for the report. None writes nothing.
        attacks: Names, or `all`. By default each that the arrays allow, except `label_only`.
        fprs: The false-positive rates to show, besides those of the limits. By default 1% and 0.1%.
        max_auc: The limit on AUC. By default 0.6.
        max_tpr: Limits such as `5%@1%`. By default that and `1%@0.1%`.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If the arrays or the settings cannot be used.
    """
    if out is not None:
        note_attempt(as_path(out))
    limits = Limits().replaced(max_auc, max_tpr)
    shown = ReportSettings(tuple(fprs)) if len(fprs) else ReportSettings()
    settings = AttackSettings(attack_names(attacks))
    source = nullcontext(ArraysInMemory(outputs)) if isinstance(outputs, Mapping) else open_npz(as_path(outputs))
    with located("outputs" if isinstance(outputs, Mapping) else outputs):
        with source as arrays, track("Reading", 1, shown=progress) as advance:
            imported = import_signals(arrays, advance)
        signals = imported.signals
        names, notes = choose_attacks(settings, signals.member, signals.population, paired=False, has_weights=False)

    no_canaries = np.zeros(len(imported.labels), bool)
    records = Records(imported.ids, imported.labels, imported.groups, no_canaries, imported.class_names)
    report = build_report(
        signals,
        records,
        run_attacks(signals, records, names, settings, progress=progress),
        limits=limits,
        settings=shown,
        notes=imported.notes + notes,
        provenance={"command": "attack", "attacks": dataclasses.asdict(settings), "data_sha256": imported.content_hash},
    )
    if out is not None:
        begin_run(as_path(out))
        write_report(as_path(out), report)
    return report
