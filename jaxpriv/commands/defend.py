"""`jaxpriv defend`."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from etils import epath

from jaxpriv.adapters.config import is_tuning, parse_remedies
from jaxpriv.adapters.tuning_run import run_entries
from jaxpriv.classifiers.attacking import audit_export
from jaxpriv.classifiers.comparing import compare_variants
from jaxpriv.classifiers.entries import Entry, parse_comparison, undefended
from jaxpriv.classifiers.inputs import Data, Inputs, Objects, Optimizer
from jaxpriv.classifiers.study import Study, Variant, prepare_study, run_study
from jaxpriv.compute.model import PyTree
from jaxpriv.errors import listing, require
from jaxpriv.inputs.config.document import Config, read_config, read_once
from jaxpriv.inputs.config.entries import CONTROLS_OFFER, check_names
from jaxpriv.inputs.texts.records import Source
from jaxpriv.models.catalog import ModelSource
from jaxpriv.report.report import Report
from jaxpriv.runs.folder import MODELS, attempted, exporting, write_report
from jaxpriv.storage import PathLike
from jaxpriv.sweep.export import check_replaceable, write_checkpoint
from jaxpriv.training.augment import Augment
from jaxpriv.training.method import Loss
from jaxpriv.training.user_recipe import TrainFunction


def defend(
    config: Config = None,
    out: PathLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    controls: bool = False,
    data: Data | Source | None = None,
    model: ModelSource | None = None,
    optimizer: Optimizer | None = None,
    loss: Loss | None = None,
    augment: Augment | None = None,
    recipe: TrainFunction | None = None,
    target: PyTree = None,
    initial: PyTree = None,
    members: Any = None,
    progress: bool = True,
) -> Report:
    """Audits each entry of the config's `compare` on the same splits, and exports one model of each.

    The report's verdict is the worst entry's, and its `comparison` holds each entry's own. `out/models/NAME` gets an
    Orbax checkpoint with a report on those weights alone. Arguments that are not described here are as for `audit`.

    A config with `base` compares tunings of a language model, as `tune` makes them. Each entry's verdict is then in
    `remedies`, and its adapter in `out/models/NAME/adapter`.

    Args:
        controls: Whether to add each CWRF entry's controls, as `controls: true` does.
        recipe: `recipe(key, x, y)`, a whole training function. It becomes a further entry, named `own`.
        target: Trained weights. CWRF starts from them, and other defences train anew on the same members.
        initial: The weights that the target's training started from, which CWRF needs.

    Raises:
        InputError: If the input cannot be used, or a model diverges.
    """
    folder = attempted(out)
    objects = Objects(cast(Data, data), model, optimizer, loss, augment, recipe, target, members, initial)
    overrides = {**(overrides or {}), **({"controls": True} if controls else {})}
    config = read_once(config)
    if read_config(config, overrides, is_tuning)[0]:
        unused = [name for name, given in vars(objects).items() if given is not None and name != "data"]
        require(not unused, f"a config with `base` tunes a language model, which takes no {listing(unused)}.")
        return run_entries(
            "defend", *read_config(config, overrides, parse_remedies), cast(Source, data), folder, progress
        )
    study = prepare_defense(config, overrides, objects, folder)
    return run_study(study, folder, functools.partial(_conclude, folder, progress), progress=progress)


def _conclude(folder: epath.Path | None, progress: bool, study: Study) -> Report:
    report = compare_variants(study, "defend", functools.partial(_export, study, folder), progress=progress)
    if any(variant.entry.lacks_controls for variant in study.variants):
        report = replace(report, notes=[*report.notes, CONTROLS_OFFER])
    if folder is not None:
        write_report(folder, report)
    return report


def prepare_defense(config: Config, overrides: Mapping[str, Any], objects: Objects, out: epath.Path | None) -> Study:
    (common, entries), start = read_config(config, overrides, parse_comparison)
    if objects.recipe is not None:
        entries.append(Entry("own", undefended(common).config, own_recipe=True))
    require(
        len(entries) > 1 or entries[0].config != undefended(common).config,
        "there is nothing to compare. Add `defense`, `cwrf` or `compare` to the config, or run `jaxpriv audit`.",
    )
    check_names(entries)
    inputs = Inputs(common, start, objects)
    for folder in [] if out is None else [out / MODELS / entry.folder for entry in entries]:
        check_replaceable(folder)
        for path in inputs.checkpoint_paths():
            require(
                not path.resolve().is_relative_to(folder.resolve()),
                f"{path}: this run would replace that checkpoint. Choose another --out.",
            )
    return prepare_study(inputs, out, entries, export=True)


def _export(study: Study, out: epath.Path | None, variant: Variant) -> tuple[str | None, Report]:
    report = audit_export(study, variant)
    if out is None or variant.export is None:
        return None, report
    name, job = f"{MODELS}/{variant.entry.folder}", variant.export.job
    refuted = any(check.name == "epsilon" and not check.passed for check in report.checks)
    with exporting(out, out / name, judges_its_weights=False):
        write_checkpoint(out / name, study.sweep.weights(job, variant.export.stage), None if refuted else variant.dp)
    write_report(out / name, report)
    return name, report
