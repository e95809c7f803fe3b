"""`jaxpriv audit`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxpriv.config.audit import describe
from jaxpriv.core.model import PyTree
from jaxpriv.data.examples import hash_arrays
from jaxpriv.models.catalog import ModelSource
from jaxpriv.report.build import Records, build_report, run_attacks
from jaxpriv.report.checks import check_copies
from jaxpriv.report.folder import begin_run, note_attempt, write_report
from jaxpriv.report.report import Report
from jaxpriv.shadows.estimate import Estimate, estimate_sweep
from jaxpriv.shadows.sweep import run_sweep
from jaxpriv.signals.table import Signals, collect_signals
from jaxpriv.storage import PathLike, as_path
from jaxpriv.training.augment import Augment
from jaxpriv.training.own import TrainFunction
from jaxpriv.training.plain import Loss
from jaxpriv.workflows.inputs import Config, Data, Objects, Optimizer, load_inputs
from jaxpriv.workflows.study import Study, prepare_study


def audit(
    config: Config = None,
    out: PathLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    data: Data | None = None,
    model: ModelSource | None = None,
    optimizer: Optimizer | None = None,
    loss: Loss | None = None,
    augment: Augment | None = None,
    recipe: TrainFunction | None = None,
    target: PyTree = None,
    members: Any = None,
    progress: bool = True,
) -> Report:
    """Trains shadow models, attacks each in turn or a supplied target, and judges the result.

    Args:
        config: A YAML file, or its content as a mapping. An object given below replaces its part of it.
        out: The run's folder, where finished work is reused and the report is written. None keeps nothing.
        overrides: Values by dotted key, such as `{"train.epochs": 5}`.
        data: `(x, y)`, or a mapping with `x`, `y` and optionally `ids` and `groups`.
        model: A Flax module, or a function of `num_classes` (and, for NNX, `rngs`) that returns one.
        optimizer: An optax optimizer, or a function of the number of steps that returns one.
        loss: `loss(outputs, labels)`, per record or for the batch.
        augment: `augment(key, batch)`.
        recipe: `recipe(key, x, y)`, a whole training function that returns `model`'s weights. A change in it
            cannot be detected, so its work is never reused.
        target: Trained weights to audit: linen variables, a train state, an NNX module, or an Orbax folder.
        members: The ids of the records that the target trained on, one boolean per record, or a file of either.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If the input cannot be used, or a model diverges.
    """
    folder = None if out is None else as_path(out)
    if folder is not None:
        note_attempt(folder)
    objects = Objects(data, model, optimizer, loss, augment, recipe, target, members)
    study = prepare_study(load_inputs(config, overrides, objects), folder)
    if folder is not None:
        begin_run(folder)
    trained = run_sweep(study.sweep, progress=progress)

    examples, signals = study.sweep.examples, _read_signals(study)
    records = Records(examples.ids, examples.y, examples.groups, study.canary, examples.class_names)
    copies = examples.copies_across(study.member[0], ~study.population)
    report = build_report(
        signals,
        records,
        run_attacks(signals, records, study.attacks, study.config.attacks, progress=progress),
        limits=study.config.limits,
        settings=study.config.report,
        notes=study.notes,
        provenance=_provenance(study, objects, trained),
        more_checks=[check_copies(copies, len(signals.audited)), *study.assumptions],
    )
    if folder is not None:
        write_report(folder, report)
    return report


def estimate(
    config: Config = None, out: PathLike | None = None, *, overrides: Mapping[str, Any] | None = None, **objects: Any
) -> Estimate:
    """What `audit` would cost with the same arguments, allowing for the work already in `out`. Writes nothing."""
    study = prepare_study(load_inputs(config, overrides, Objects(**objects)), None if out is None else as_path(out))
    return estimate_sweep(study.sweep, targets=study.targets, attacks=len(study.attacks), queries=study.queries)


def _read_signals(study: Study) -> Signals:
    sweep = study.sweep
    measured = {
        name: np.stack([sweep.read(model, name) for model in range(study.targets)])
        for name in sweep.measurements
        if name != "logits"
    }
    logits = (sweep.read(model, "logits") for model in range(len(study.member)))
    return collect_signals(
        logits, sweep.examples.y, study.member, study.population, paired=study.paired, measured=measured
    )


def _provenance(study: Study, objects: Objects, trained: int) -> dict[str, Any]:
    sweep = study.sweep
    weights = {} if study.paired else {"target_sha256": hash_arrays(*jax.tree.leaves(sweep.entries[0].source))}
    return {
        "command": "audit",
        "config": describe(study.config),
        "given_in_memory": [name for name, value in vars(objects).items() if value is not None],
        "data_sha256": sweep.examples.content_hash,
        **weights,
        "model_fingerprints": [entry.fingerprint for entry in sweep.entries],
        "models_trained": trained,
        "devices": f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}",
    }
