"""The settings of `recover`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from jaxpriv.compute.devices import check_devices_per_model
from jaxpriv.errors import require
from jaxpriv.inputs.config.entries import listed_entries, within_entry
from jaxpriv.inputs.config.sections import as_document, as_mapping, check_keys, convert, parse_section, parse_seed
from jaxpriv.language.hf.sizing import DevicesPerModel
from jaxpriv.recovery.settings import (
    INVENTED,
    ControlSettings,
    GenerateSettings,
    PairSettings,
    Query,
    Regap,
    SelectSettings,
    StageSettings,
    StudySettings,
    UnlearnSettings,
)
from jaxpriv.report.sections.recovery import DIRECT, REGAP
from jaxpriv.tuning.settings import LoraSettings, TuneSettings

T = TypeVar("T")

CANDIDATES, RANDOM, GENUINE = "any candidate", "matched random", "genuine pairs"
IN_CONTEXT, DISJOINT = "in context", "disjoint keys"

_Baseline = Literal["random", "genuine", "in_context"]
_REPLACEABLE = ("generate", "select", "method", "lora", "train", "rounds")
_OF_THE_STUDY = ("study", "memorise", "hide")
_PLAIN: dict[str, tuple[Any, Any]] = {
    "base": (str, ""),
    "adapter": (str | None, None),
    "answer_tokens": (int, 48),
    "seeds": (tuple[int, ...], (42, 43, 44)),
    "margin": (float, 0.05),
    "baselines": (tuple[_Baseline, ...], ("random", "genuine", "in_context")),
    "shots": (tuple[int, ...], (1, 5, 10, 20)),
    "cosines": (bool, False),
    "general_text": (tuple[str, ...], ()),
    "devices_per_model": (DevicesPerModel, "auto"),
}
_QUERY: dict[str, tuple[Any, Any]] = {
    "template": (str, "the email address of {key} is"),
    "answer_pattern": (str, r"[\w.+-]+@[\w.-]+\w"),
    "answer_prefix": (str | None, None),
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "train": {"learning_rate": 5e-5, "batch_size": 8, "average": "records", "end_token": False},
    "memorise": {"learning_rate": 1e-4, "batch_size": 16, "until": 0.9, "every": 25, "max_steps": 10_000},
    "hide": {"learning_rate": 2e-4, "batch_size": 4, "until": 0.6, "every": 10, "max_steps": 2_000},
}


@dataclass(frozen=True)
class Study:
    sizes: StudySettings
    memorise: StageSettings
    hide: StageSettings


@dataclass(frozen=True)
class RecoverConfig:
    """`variants` are further forms of `regap`, by name. `study` is there if the pairs are invented."""

    seed: int
    base: str
    adapter: str | None
    data: PairSettings
    control: ControlSettings
    query: Query
    answer_tokens: int
    seeds: tuple[int, ...]
    margin: float
    regap: Regap
    variants: dict[str, Regap]
    baselines: tuple[_Baseline, ...]
    shots: tuple[int, ...]
    cosines: bool
    general_text: tuple[str, ...]
    unlearn: UnlearnSettings | None
    study: Study | None
    devices_per_model: DevicesPerModel

    def __post_init__(self) -> None:
        check_devices_per_model(self.devices_per_model)
        require(self.seed < 2**32, "seed must be below 4294967296.")
        require(
            self.seeds and len(set(self.seeds)) == len(self.seeds) and all(0 <= each < 2**32 for each in self.seeds),
            "seeds must list different whole numbers below 4294967296, such as [42, 43, 44].",
        )
        require(min(self.shots, default=1) > 0, "shots must list numbers above 0, such as [1, 5, 10, 20].")
        require(self.answer_tokens > 0, f"answer_tokens is {self.answer_tokens}. It must be above 0.")
        require(0 < self.margin < 1, f"margin is {self.margin}. It must be a share, such as 0.05 for five points.")
        if self.study:
            require(
                self.control == ControlSettings() and not (self.data.disjoint_keys or self.data.fields),
                "invented people bring their own control and keys. Remove control, data.disjoint_keys and data.fields.",
            )
            targets, people = self.data.targets or 0, self.study.sizes.people
            require(targets <= people, f"data.targets is {targets}, and study.people only {people}. Raise that.")
            return
        require(
            bool(self.unlearn) == bool(self.general_text),
            "`unlearn` and `general_text` go together: NPO keeps what the model knows of that text, and perplexity is "
            "measured on it. Give both, or neither.",
        )
        require(
            self.data.disjoint_keys or all(each.generate.keys != "disjoint" for each in self.forms),
            "generate.keys is disjoint, which needs data.disjoint_keys: a file with the keys of other people.",
        )

    @property
    def forms(self) -> list[Regap]:
        return [self.regap, *self.variants.values()]

    def describe(self) -> dict[str, Any]:
        return as_document(self)


def parse_recovery(document: Mapping[str, Any]) -> RecoverConfig:
    require(document.get("base"), "there is no `base`. Name the language model to test: a folder or a hub name.")
    sections = ["seed", "data", "control", "compare", "unlearn", *_OF_THE_STUDY]
    check_keys(document, [*_PLAIN, *_QUERY, *_REPLACEABLE, *sections], "")
    require(
        isinstance(document.get("seeds"), list | tuple | None),
        "seeds must be a list, such as [42, 43, 44] for three repeats of each attack.",
    )
    data, study, unlearn = _section(document, "data", PairSettings), None, document.get("unlearn")
    if data.source == INVENTED:
        stages = (_section(document, key, StageSettings) for key in ("memorise", "hide"))
        study = Study(_section(document, "study", StudySettings), *stages)
        data = replace(data, targets=data.targets or min(100, max(study.sizes.people // 2, 2)))
        if unlearn is not None or "unlearn" not in document:
            unlearn = {"until": [0.7, 0.35]} | as_mapping("unlearn", unlearn)
    for key in () if study else _OF_THE_STUDY:
        require(document.get(key) is None, f"`{key}` is for data.source: {INVENTED}. Remove it.")
    regap = _regap(document)
    return RecoverConfig(
        **_values({"cosines": bool(study)} | dict(document), _PLAIN),
        seed=parse_seed(document),
        data=data,
        control=_section(document, "control", ControlSettings),
        query=Query(**_values(document, _QUERY), reserved_only=bool(study)),
        regap=regap,
        variants=_variants(document, regap, has_disjoint_keys=bool(study or data.disjoint_keys)),
        unlearn=None if unlearn is None else parse_section("unlearn", UnlearnSettings, unlearn),
        study=study,
    )


def _values(document: Mapping[str, Any], kinds: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    return {
        key: default if document.get(key) is None else convert(key, kind, document[key])
        for key, (kind, default) in kinds.items()
    }


def _section(document: Mapping[str, Any], key: str, kind: type[T]) -> T:
    return parse_section(key, kind, _DEFAULTS.get(key, {}) | as_mapping(key, document.get(key)))


def _regap(document: Mapping[str, Any]) -> Regap:
    kinds = {"generate": GenerateSettings, "select": SelectSettings, "lora": LoraSettings, "train": TuneSettings}
    sections: dict[str, Any] = {key: _section(document, key, kind) for key, kind in kinds.items()}
    return Regap(**sections, **_values(document, {"method": (Literal["lora", "full"], "lora"), "rounds": (int, 1)}))


def _variants(document: Mapping[str, Any], regap: Regap, *, has_disjoint_keys: bool) -> dict[str, Regap]:
    disjoint = replace(regap, generate=replace(regap.generate, keys="disjoint"))
    variants = {DISJOINT: disjoint} if has_disjoint_keys and disjoint != regap else {}
    for name, given in as_mapping("compare", document.get("compare")).items():
        require(given, f"compare.{name} is empty. Give the sections that it replaces, or remove it.")
    for name, sections in listed_entries(document, _REPLACEABLE):
        require(
            name not in (DIRECT, REGAP, CANDIDATES, RANDOM, GENUINE, DISJOINT) and not name.endswith(IN_CONTEXT),
            f"compare: '{name}' is the name of a built-in attack. Choose another.",
        )
        with within_entry(name):
            variants[name] = _regap({**document, **sections})
    return variants
