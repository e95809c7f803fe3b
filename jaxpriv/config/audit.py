"""The settings of `audit`, checked."""

import contextlib
import dataclasses
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic

from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.data.plan import CanarySettings
from jaxpriv.data.sources import DataSettings
from jaxpriv.errors import InputError, listing, located, require, suggest
from jaxpriv.models.catalog import ARCHITECTURES
from jaxpriv.report.limits import Limits, ReportSettings
from jaxpriv.shadows.settings import ShadowSettings, TargetSettings
from jaxpriv.training.settings import TrainSettings

T = TypeVar("T")


@dataclass(frozen=True)
class ModelSettings:
    """A built-in model's `name` with its `options`, or the user's `factory`, or neither for a module in memory."""

    name: str | None = None
    options: Any = None
    factory: str | None = None


@dataclass(frozen=True)
class AuditConfig:
    seed: int
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    shadows: ShadowSettings
    canaries: CanarySettings
    target: TargetSettings
    attacks: AttackSettings
    limits: Limits
    report: ReportSettings


def parse_audit_config(document: Mapping[str, Any]) -> AuditConfig:
    kinds = typing.get_type_hints(AuditConfig)
    _check_keys(document, list(kinds), "")
    seed = document.get("seed", 0)
    require(type(seed) is int and seed >= 0, f"seed is {seed!r}. It must be a whole number, 0 or more.")
    sections = {
        name: _section(name, kind, document.get(name)) for name, kind in kinds.items() if name not in ("seed", "model")
    }
    return AuditConfig(seed=seed, model=_model(document.get("model")), **sections)


def _model(section: Any) -> ModelSettings:
    options = _as_mapping("model", section)
    if "factory" in options:
        _check_keys(options, ["factory"], "model.")
        return ModelSettings(factory=str(options["factory"]))
    if not options:
        return ModelSettings()
    if "name" not in options:
        raise InputError(
            f"model has {listing(options)}, but no name. Add one of {listing(ARCHITECTURES)}, or a factory."
        )
    name = str(options.pop("name"))
    require(name in ARCHITECTURES, f"model.name: there is no model '{name}'. {suggest(name, ARCHITECTURES)}")
    return ModelSettings(name, _section("model", ARCHITECTURES[name].Settings, options))


def _section(name: str, kind: type[T], section: Any) -> T:
    values = _as_mapping(name, section)
    hints = typing.get_type_hints(kind)
    _check_keys(values, list(hints), f"{name}.")
    typed = {key: _convert(f"{name}.{key}", hints[key], value) for key, value in values.items()}
    with located(name):
        return kind(**typed)


def _as_mapping(name: str, section: Any) -> dict[str, Any]:
    require(
        section is None or isinstance(section, Mapping),
        f"{name} is {section!r}. It must be a section of keys and values.",
    )
    return dict(section or {})


def _check_keys(values: Mapping[str, Any], known: list[str], prefix: str) -> None:
    for key in values:
        require(key in known, f"unknown key '{prefix}{key}'. {suggest(str(key), known)}")


def _convert(key: str, kind: Any, value: Any) -> Any:
    def plain(item: Any) -> Any:
        # Pydantic would take true as the number 1.
        require(
            kind is bool or not isinstance(item, bool),
            f"{key} is {item}, but it is not a switch. Give a value, in quotes if it is text.",
        )
        return os.fspath(item) if isinstance(item, os.PathLike) else item

    adapter = pydantic.TypeAdapter(kind)
    value = [plain(item) for item in value] if isinstance(value, list | tuple) else plain(value)
    try:
        return adapter.validate_python(value)
    except pydantic.ValidationError as error:
        with contextlib.suppress(pydantic.ValidationError):
            return adapter.validate_python([value])  # One item stands for a list of one.
        expected = error.errors()[0]["msg"].removeprefix("Input should be ").replace("tuple", "list")
        raise InputError(f"{key} is {value!r}. It should be {expected}.") from None


def describe(config: AuditConfig) -> dict[str, Any]:
    """The settings in the form of a config file."""
    model = config.model
    options = {"name": model.name, **dataclasses.asdict(model.options)} if model.name else {"factory": model.factory}
    return dataclasses.asdict(config) | {"model": options}
