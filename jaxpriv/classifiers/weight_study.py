"""The study of `weights`: the scores of one model's weights, and what editing by those scores does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxpriv.classifiers.comparing import compare_variants
from jaxpriv.classifiers.entries import parse_weights_study, undefended
from jaxpriv.classifiers.inputs import Inputs, Objects
from jaxpriv.classifiers.stages import Stages
from jaxpriv.classifiers.study import Study, prepare_study
from jaxpriv.classifiers.weight_scores import encode_scores, study_scores
from jaxpriv.compute.trees import by_path
from jaxpriv.cwrf.masks import top_mask
from jaxpriv.cwrf.settings import CwrfSettings
from jaxpriv.inputs.config.document import Config, read_config
from jaxpriv.report.report import Report
from jaxpriv.runs.folder import RunFolder
from jaxpriv.sweep.plan import ModelRequest


def prepare_weights(config: Config, overrides: Mapping[str, Any], objects: Objects, out: epath.Path | None) -> Study:
    """Plans the study, with the finished work in `out`. Writes nothing."""
    (common, entries), config_folder = read_config(config, overrides, parse_weights_study)
    inputs = Inputs(common, config_folder, objects)
    return prepare_study(inputs, out, entries, scoring=lambda stages: list(_score_requests(stages).values()))


def conclude_weights(study: Study, run: RunFolder, *, progress: bool) -> Report:
    """Sums up the scores of a finished study, attacks each edit, and writes the report and all the scores."""
    cwrf = study.inputs.config.cwrf
    assert cwrf
    assert cwrf.rate != "auto"
    tables = {
        name: by_path(study.sweep.weights(request.job, request.stage).params)
        for name, request in _score_requests(study.stages).items()
    }
    tables["magnitude"] = {path: np.abs(leaf.astype(np.float32)) for path, leaf in tables["magnitude"].items()}
    tables["selected"] = jax.device_get(top_mask({"params": tables["pve"]}, cwrf.rate)["params"])
    entries = [variant.entry for variant in study.variants]
    pruning = {entry.name: entry.edit.rate for entry in entries if entry.edit and entry.edit.select == "lowest"}
    report = compare_variants(study, "weights", None, progress=progress)
    report = replace(report, weight_scores=study_scores(tables, cwrf.rate, pruning))
    return run.finish(report, {"weight_scores.npz": encode_scores(tables)})


def _score_requests(stages: Stages) -> dict[str, ModelRequest]:
    """The first model's weights and its scores. Beside a real reference set, PVE is also taken with a perturbed one."""
    config, for_target = stages.inputs.config, not stages.splits.paired
    cwrf = config.cwrf or CwrfSettings()
    scorings = {"pve": cwrf, "tfo": replace(cwrf, kl_weight=0.0)}
    if cwrf.needs_reference and stages.splits.reference.any():
        scorings["pve_perturbed"] = replace(cwrf, reference="perturbed")
    finals = {name: stages.scores(config, settings, for_target=for_target) for name, settings in scorings.items()}
    finals["magnitude"] = stages.final(undefended(config), for_target=for_target)
    return {name: ModelRequest(stages.splits.jobs[0], stage, keep=True) for name, stage in finals.items()}
