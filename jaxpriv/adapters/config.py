"""The settings of `tune`, and the entries that `defend` compares on a language model."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxpriv.adapters.holdout import TextSettings
from jaxpriv.compute.devices import check_devices_per_model
from jaxpriv.errors import listing, require
from jaxpriv.inputs.config.entries import common_sections, folder_name, listed_entries, wants_controls, within_entry
from jaxpriv.inputs.config.sections import (
    as_document,
    as_mapping,
    check_keys,
    convert,
    parse_optional,
    parse_section,
    parse_seed,
)
from jaxpriv.language.hf.sizing import DevicesPerModel
from jaxpriv.language.measurements.setup import TextAttackSettings
from jaxpriv.tuning.rewinding import fine_tuning
from jaxpriv.tuning.settings import (
    LoraSettings,
    Method,
    PrivacySettings,
    PromptSettings,
    RewindSettings,
    SecretSettings,
    TrapSettings,
    TuneSettings,
)
from jaxpriv.verdict.limits import Limits

_REPLACEABLE = ("method", "lora", "prompt", "train", "defense", "cwrf", "precurious")
_READERS = {"lora": {"lora"}, "prompt": {"soft_prompt", "in_context"}}
_MOST_AUDITED_EPOCHS = 1_000
_OPTIONAL: dict[str, type] = {"cwrf": RewindSettings, "precurious": TrapSettings}


@dataclass(frozen=True)
class TuneConfig:
    seed: int
    base: str
    data: TextSettings
    method: Method
    lora: LoraSettings
    prompt: PromptSettings
    train: TuneSettings
    defense: PrivacySettings | None
    cwrf: RewindSettings | None
    precurious: TrapSettings | None
    canaries: SecretSettings
    attacks: TextAttackSettings
    limits: Limits
    each_epoch: bool
    merged: bool
    devices_per_model: DevicesPerModel

    def __post_init__(self) -> None:
        check_devices_per_model(self.devices_per_model)
        for key in ("defense", "cwrf", "merged"):
            require(
                self.method == "lora" or not getattr(self, key),
                f"`{key}` applies only to the method lora, and this is {self.method}. Remove it.",
            )
        require(
            not self.each_epoch or self.train.epochs <= _MOST_AUDITED_EPOCHS,
            f"each_epoch audits at most {_MOST_AUDITED_EPOCHS:,} epochs. Remove it, or lower train.epochs.",
        )
        require(not (self.each_epoch and self.cwrf), "each_epoch cannot be combined with cwrf. Remove one.")
        require(
            self.method != "in_context" or not self.canaries.count,
            "canaries are planted in a tuning, and in_context has none. Remove them.",
        )

    @property
    def needs_auxiliary(self) -> bool:
        return bool(self.precurious or (self.cwrf and self.cwrf.needs_scores and self.cwrf.kl_weight))

    def describe(self) -> dict[str, Any]:
        """In the form of a config file."""
        defense = {"name": "dp_sgd", **dataclasses.asdict(self.defense)} if self.defense else None
        unread = {key: None for key, readers in _READERS.items() if self.method not in readers}
        return as_document(self, defense=defense, **unread)


@dataclass(frozen=True)
class TuneEntry:
    """One set of weights to audit. `epochs` stops its config's tuning early."""

    name: str
    config: TuneConfig
    epochs: float | None = None
    controls: tuple[str, ...] = ()
    lacks_controls: bool = False

    @property
    def folder(self) -> str:
        return folder_name(self.name)

    @property
    def length(self) -> float:
        return self.epochs or self.config.train.epochs


def is_tuning(document: Mapping[str, Any]) -> bool:
    return "base" in document


def parse_tuning(document: Mapping[str, Any]) -> list[TuneEntry]:
    """The whole tuning, and then its earlier epochs if they are to be audited."""
    for key in ("compare", "controls"):
        require(document.get(key) is None, f"`{key}` is for `jaxpriv defend`. Run that, or add --set {key}=null.")
    config = _parse(common_sections(document))
    _refuse_unread(document, [config])
    earlier = _earlier_epochs(config)
    return [TuneEntry(f"epoch {config.train.epochs:g}", config), *(TuneEntry(f"epoch {n}", config, n) for n in earlier)]


def parse_remedies(document: Mapping[str, Any]) -> list[TuneEntry]:
    """The undefended tuning, one with fewer epochs, and those of `compare` or else the usual remedies."""
    common = common_sections(document)
    config, entries = _parse(common), []
    for name, sections in listed_entries(document, _REPLACEABLE):
        with within_entry(name):
            own = _parse(common | sections)
            require(
                own.train.max_tokens in (None, config.train.max_tokens),
                "all entries are audited on the same tokens, so max_tokens belongs in the config's own `train`.",
            )
            _refuse_unread(sections, [own])
        entries.append(TuneEntry(name, replace(own, train=replace(own.train, max_tokens=config.train.max_tokens))))
    plain = replace(config, defense=None, cwrf=None, precurious=None)
    entries = entries or _usual_remedies(config, plain)
    first = next((entry for entry in entries if entry.config == plain), TuneEntry("undefended", plain))
    entries = [first, *(entry for entry in entries if entry is not first)]
    _refuse_unread(common, [entry.config for entry in entries])
    if (
        plain.method != "in_context"
        and not _earlier_epochs(plain)
        and not any(_is_shorter(each, plain) for each in entries)
    ):
        epochs = plain.train.epochs
        entries.insert(1, TuneEntry("fewer epochs", _lasting(plain, epochs // 3 or min(1, epochs / 2))))
    add = wants_controls(document, any(entry.config.cwrf for entry in entries))
    return [
        each
        for entry in _with_controls(entries, add=add)
        for each in (
            entry,
            *(TuneEntry(f"{entry.name}, epoch {n}", entry.config, n) for n in _earlier_epochs(entry.config)),
        )
    ]


def _parse(document: Mapping[str, Any]) -> TuneConfig:
    kinds = typing.get_type_hints(TuneConfig)
    require(document.get("base"), "there is no `base`. Name the language model to tune: a folder or a hub name.")
    check_keys(document, list(kinds), "")
    plain = {"base": "", "method": "lora", "each_epoch": False, "merged": False}
    values = {key: convert(key, kinds[key], document.get(key) or default) for key, default in plain.items()}
    values["devices_per_model"] = convert(
        "devices_per_model", DevicesPerModel, document.get("devices_per_model", "auto")
    )
    values |= {"seed": parse_seed(document), "defense": _defense(document.get("defense"))}
    values |= {key: parse_optional(document, key, kind) for key, kind in _OPTIONAL.items()}
    sections = {key: parse_section(key, kind, document.get(key)) for key, kind in kinds.items() if key not in values}
    return TuneConfig(**values, **sections)


def _defense(section: Any) -> PrivacySettings | None:
    options = as_mapping("defense", section)
    name = options.pop("name", None) or "none"
    require(
        name in ("none", "dp_sgd"),
        f"defense.name is '{name}', and for a language model it must be none or dp_sgd. The other remedies are "
        "lora.dropout, lora.exclude, train.weight_decay and train.epochs.",
    )
    require(name != "none" or not options, f"defense has {listing(options)}, which needs `name: dp_sgd`.")
    return parse_section("defense", PrivacySettings, options) if name == "dp_sgd" else None


def _refuse_unread(document: Mapping[str, Any], configs: list[TuneConfig]) -> None:
    methods = {config.method for config in configs}
    for key, readers in _READERS.items():
        require(not document.get(key) or methods & readers, f"`{key}` has no effect on this method. Remove it.")


def _earlier_epochs(config: TuneConfig) -> list[int]:
    wanted = config.each_epoch and config.method != "in_context"
    return list(range(1, math.ceil(config.train.epochs))) if wanted else []


def _lasting(config: TuneConfig, epochs: float) -> TuneConfig:
    return replace(config, train=replace(config.train, epochs=epochs))


def _is_shorter(entry: TuneEntry, plain: TuneConfig) -> bool:
    return entry.length < plain.train.epochs and entry.config == _lasting(plain, entry.length)


def _usual_remedies(config: TuneConfig, plain: TuneConfig) -> list[TuneEntry]:
    """The config as it stands if that is defended, or else LoRA-Leak's four."""
    if config != plain:
        parts = {"dp_sgd": config.defense, "cwrf": config.cwrf, "precurious": config.precurious}
        return [TuneEntry("+".join(name for name, given in parts.items() if given), config)]
    remedies = {"weight decay": replace(plain, train=replace(plain.train, weight_decay=0.1))}
    if plain.method == "lora":
        remedies = {
            "dropout": replace(plain, lora=replace(plain.lora, dropout=0.85)),
            "without up and gate": replace(
                plain, lora=replace(plain.lora, exclude=(*plain.lora.exclude, "up", "gate"))
            ),
            **remedies,
            "dp_sgd": replace(plain, defense=PrivacySettings(epsilon=8)),
        }
    return [TuneEntry(name, own) for name, own in remedies.items() if own != plain]


def _with_controls(entries: list[TuneEntry], *, add: bool) -> list[TuneEntry]:
    """Links each CWRF entry to those of its controls that are listed. If `add`, the others follow it."""
    result: list[TuneEntry] = []
    for entry in entries:
        names, added, controls = [], [], _controls(entry.config)
        for title, config in controls.items():
            known = next((each for each in (*entries, *result) if each.config == config), None)
            added += [TuneEntry(f"{entry.name}, {title}", config)] if add and not known else []
            names += [known.name] if known else [added[-1].name] if add else []
        result += [replace(entry, controls=tuple(names), lacks_controls=len(names) < len(controls)), *added]
    return result


def _controls(config: TuneConfig) -> dict[str, TuneConfig]:
    if not (cwrf := config.cwrf) or not cwrf.needs_scores:
        return {}
    same_tuning = RewindSettings(0.0, epochs=cwrf.epochs, learning_rate=cwrf.learning_rate)
    rate = (fine_tuning(cwrf, config.train) or config.train).learning_rate
    return {
        "rate 0": replace(config, cwrf=same_tuning),
        "random mask": replace(config, cwrf=replace(same_tuning, rate=cwrf.rate, mask="random")),
        "from scratch": replace(config, cwrf=None, train=replace(config.train, learning_rate=rate)),
    }
