"""`--dry-run`."""

from collections.abc import Mapping
from typing import Any

from jaxpriv.shadows.estimate import Estimate, estimate_sweep
from jaxpriv.storage import PathLike, as_path
from jaxpriv.workflows.defend import prepare_defense
from jaxpriv.workflows.inputs import Config, Objects, load_inputs
from jaxpriv.workflows.study import prepare_audit


def estimate(
    config: Config = None,
    out: PathLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    defend: bool = False,
    **objects: Any,
) -> Estimate:
    """What `audit`, or `defend`, would cost with the same arguments, allowing for the work in `out`. Writes nothing."""
    folder, given = None if out is None else as_path(out), Objects(**objects)
    if defend:
        study = prepare_defense(config, overrides or {}, given, folder)
    else:
        study = prepare_audit(load_inputs(config, overrides, given), folder)
    first, targets = study.variants[0], len(study.splits.member) if study.splits.paired else 1
    return estimate_sweep(
        study.sweep, subjects=len(study.variants), targets=targets, attacks=len(first.attacks), queries=first.queries
    )
