"""`--dry-run`."""

from collections.abc import Mapping
from typing import Any, Literal

from jaxpriv.config.tuning import is_tuning
from jaxpriv.errors import require
from jaxpriv.shadows.estimate import Estimate, estimate_sweep
from jaxpriv.storage import PathLike, as_path
from jaxpriv.workflows.defend import prepare_defense
from jaxpriv.workflows.inputs import Config, Objects, load_inputs, read_config, read_once
from jaxpriv.workflows.study import prepare_audit
from jaxpriv.workflows.weights import prepare_weights

_COMPARING = {"defend": prepare_defense, "weights": prepare_weights}


def estimate(
    config: Config = None,
    out: PathLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    command: Literal["audit", "defend", "weights"] = "audit",
    **objects: Any,
) -> Estimate:
    """What `command` would cost with the same arguments, allowing for the work in `out`. Writes nothing."""
    folder, given = None if out is None else as_path(out), Objects(**objects)
    config = read_once(config)
    require(not read_config(config, overrides, is_tuning)[0], "--dry-run is only for classifiers. Leave it out.")
    if command == "audit":
        study = prepare_audit(load_inputs(config, overrides, given), folder)
    else:
        require(command in _COMPARING, f"command is '{command}'. It must be audit, defend or weights.")
        study = _COMPARING[command](config, overrides or {}, given, folder)
    first, targets = study.variants[0], len(study.splits.member) if study.splits.paired else 1
    return estimate_sweep(
        study.sweep, subjects=len(study.variants), targets=targets, attacks=len(first.attacks), queries=first.queries
    )
