"""`jaxpriv weights`."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxpriv.classifiers.comparing import compare_variants
from jaxpriv.classifiers.entries import parse_weights_study, undefended
from jaxpriv.classifiers.inputs import Data, Inputs, Objects, Optimizer
from jaxpriv.classifiers.stages import Stages
from jaxpriv.classifiers.study import Study, prepare_study, run_study
from jaxpriv.compute.model import PyTree
from jaxpriv.compute.trees import by_path
from jaxpriv.cwrf.masks import top_mask
from jaxpriv.cwrf.settings import CwrfSettings
from jaxpriv.inputs.config.document import Config, read_config
from jaxpriv.models.catalog import ModelSource
from jaxpriv.report.report import Report
from jaxpriv.report.weight_scores import encode_scores, study_scores
from jaxpriv.runs.folder import attempted, write_report
from jaxpriv.storage import PathLike
from jaxpriv.sweep.orders import Order
from jaxpriv.training.augment import Augment
from jaxpriv.training.method import Loss


def weights(
    config: Config = None,
    out: PathLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    data: Data | None = None,
    model: ModelSource | None = None,
    optimizer: Optimizer | None = None,
    loss: Loss | None = None,
    augment: Augment | None = None,
    target: PyTree = None,
    initial: PyTree = None,
    members: Any = None,
    progress: bool = True,
) -> Report:
    """Scores one model's weights by PVE and TFO, and audits what pruning, zeroing and rewinding by them do.

    The report's `weight_scores` sums the scores up, and `out/weight_scores.npz` holds them all. The arguments are as
    for `defend`.

    Raises:
        InputError: If the input cannot be used, or a model diverges.
    """
    folder = attempted(out)
    objects = Objects(data, model, optimizer, loss, augment, None, target, members, initial)
    study = prepare_weights(config, overrides or {}, objects, folder)
    return run_study(study, folder, functools.partial(_conclude, folder, progress), progress=progress)


def _conclude(folder: epath.Path | None, progress: bool, study: Study) -> Report:
    tables = {
        name: by_path(study.sweep.weights(order.job, order.stage).params)
        for name, order in _orders(study.stages).items()
    }
    tables["magnitude"] = {path: np.abs(leaf.astype(np.float32)) for path, leaf in tables["magnitude"].items()}
    cwrf, entries = study.inputs.config.cwrf, [variant.entry for variant in study.variants]
    assert cwrf
    assert cwrf.rate != "auto"
    tables["selected"] = jax.device_get(top_mask({"params": tables["pve"]}, cwrf.rate)["params"])
    pruning = {each.name: each.edit.rate for each in entries if each.edit and each.edit.select == "lowest"}
    report = compare_variants(study, "weights", None, progress=progress)
    report = replace(report, weight_scores=study_scores(tables, cwrf.rate, pruning))
    if folder is not None:
        write_report(folder, report, {"weight_scores.npz": encode_scores(tables)})
    return report


def prepare_weights(config: Config, overrides: Mapping[str, Any], objects: Objects, out: epath.Path | None) -> Study:
    (common, entries), start = read_config(config, overrides, parse_weights_study)
    return prepare_study(
        Inputs(common, start, objects), out, entries, scoring=lambda stages: [*_orders(stages).values()]
    )


def _orders(stages: Stages) -> dict[str, Order]:
    """The first model's weights and its scores. Beside a real reference set, PVE is also taken with a perturbed one."""
    config, target = stages.inputs.config, not stages.splits.paired
    cwrf = config.cwrf or CwrfSettings()
    variants = {"pve": cwrf, "tfo": replace(cwrf, kl_weight=0.0)}
    if cwrf.needs_reference and stages.splits.reference.any():
        variants["pve_perturbed"] = replace(cwrf, reference="perturbed")
    finals = {name: stages.scores(config, each, target) for name, each in variants.items()}
    finals["magnitude"] = stages.final(undefended(config), target)
    return {name: Order(stages.splits.jobs[0], stage, keep=True) for name, stage in finals.items()}
