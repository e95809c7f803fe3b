"""The settings of a classifier's audit, checked."""

import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.cwrf.settings import CwrfSettings
from jaxpriv.defenses.catalog import DEFENSES, Defense
from jaxpriv.errors import InputError, listing, require, suggest
from jaxpriv.inputs.config.sections import (
    as_document,
    as_mapping,
    check_keys,
    convert,
    parse_optional,
    parse_section,
    parse_seed,
)
from jaxpriv.inputs.labelled.plan import CanarySettings
from jaxpriv.inputs.labelled.sources import DataSettings
from jaxpriv.models.catalog import ARCHITECTURES
from jaxpriv.sweep.settings import ShadowSettings, TargetSettings
from jaxpriv.training.settings import TrainSettings
from jaxpriv.verdict.limits import Limits, ReportSettings

_OF_ONE_COMMAND = {"compare": "defend", "controls": "defend", "weights": "weights"}


@dataclass(frozen=True)
class ModelSettings:
    """A built-in model's `name` with its `options`, or the user's `factory`, or neither for a module in memory.

    `pretrained_elsewhere` is the user's word that any weights which the model brings never saw the audited records.
    """

    name: str | None = None
    options: Any = None
    factory: str | None = None
    pretrained_elsewhere: bool = False


@dataclass(frozen=True)
class AuditConfig:
    seed: int
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    defense: Defense
    cwrf: CwrfSettings | None
    shadows: ShadowSettings
    canaries: CanarySettings
    target: TargetSettings
    attacks: AttackSettings
    limits: Limits
    report: ReportSettings


def parse_audit_config(document: Mapping[str, Any]) -> AuditConfig:
    kinds = typing.get_type_hints(AuditConfig)
    require("base" not in document, "`base` names a language model. Run `jaxpriv tune` or `jaxpriv defend`.")
    for key, owner in _OF_ONE_COMMAND.items():
        require(document.get(key) is None, f"`{key}` is for `jaxpriv {owner}`. Run that, or add --set {key}=null.")
    check_keys(document, [*kinds, *_OF_ONE_COMMAND], "")
    special: dict[str, Any] = {
        "seed": parse_seed(document),
        "model": _model(document.get("model")),
        "defense": _defense(document.get("defense")),
        "cwrf": parse_optional(document, "cwrf", CwrfSettings),
    }
    plain = {name: parse_section(name, kind, document.get(name)) for name, kind in kinds.items() if name not in special}
    return AuditConfig(**special, **plain)


def _defense(section: Any) -> Defense:
    options = as_mapping("defense", section)
    if not options:
        return Defense()
    require("name" in options, f"defense has {listing(options)}, but no name. Add one of {listing(DEFENSES)}.")
    name = str(options.pop("name") or "none")
    require(name in DEFENSES, f"defense.name: there is no defence '{name}'. {suggest(name, DEFENSES)}")
    require(name != "none" or not options, f"defense is none, so {listing(options)} would have no effect. Remove it.")
    return Defense(name, parse_section("defense", DEFENSES[name].Settings, options))


def _model(section: Any) -> ModelSettings:
    options = as_mapping("model", section)
    elsewhere = convert("model.pretrained_elsewhere", bool, options.pop("pretrained_elsewhere", False))
    return dataclasses.replace(_architecture(options), pretrained_elsewhere=elsewhere)


def _architecture(options: dict[str, Any]) -> ModelSettings:
    if "factory" in options:
        check_keys(options, ["factory"], "model.")
        return ModelSettings(factory=str(options["factory"]))
    if not options:
        return ModelSettings()
    if "name" not in options:
        raise InputError(
            f"model has {listing(options)}, but no name. Add one of {listing(ARCHITECTURES)}, or a factory."
        )
    name = str(options.pop("name"))
    require(name in ARCHITECTURES, f"model.name: there is no model '{name}'. {suggest(name, ARCHITECTURES)}")
    return ModelSettings(name, parse_section("model", ARCHITECTURES[name].Settings, options))


def describe(config: AuditConfig) -> dict[str, Any]:
    """The settings in the form of a config file."""
    model = config.model
    options: dict[str, Any] = (
        {"name": model.name, **dataclasses.asdict(model.options)} if model.name else {"factory": model.factory}
    )
    if model.pretrained_elsewhere:
        options["pretrained_elsewhere"] = True
    defense = {"name": config.defense.name, **dataclasses.asdict(config.defense.options)}
    return as_document(config, model=options, defense=defense)
