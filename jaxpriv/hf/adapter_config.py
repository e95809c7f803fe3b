"""A PEFT `adapter_config.json`. Each option is honoured, known to be harmless, or refused by name."""

import json
import math
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from jaxpriv.errors import InputError, blamed_on, listing, located, require, shortened
from jaxpriv.hf.hub import read_settings

# These act only in training or at its start, or their effect is already in the tensors.
_HARMLESS = {
    "auto_mapping", "astra_config", "corda_config", "ensure_weight_tying", "eva_config", "fan_in_fan_out",
    "inference_mode", "init_lora_weights", "loftq_config", "lora_dropout", "lora_ga_config", "megatron_core",
    "peft_type", "peft_version", "qalora_group_size", "revision", "runtime_config", "task_type",
}  # fmt: skip
_STARTS_THAT_LEAVE_THE_BASE = (True, False, None, "gaussian", "eva", "orthogonal", "mica", "nora")
_RESTORE = "Restore the file that PEFT saved."
_LARGEST = 2**31
_MERGE = "Merge the adapter in PEFT, and give the result as --model."


@dataclass(frozen=True)
class AdapterConfig:
    """The options that decide what an adapter computes, under PEFT's names. A `path` is a module's in the base."""

    r: int = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    use_dora: bool = False
    lora_bias: bool = False
    bias: str = "none"
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, float] | None = None
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    modules_to_save: list[str] | None = None
    trainable_token_indices: list[int] | dict[str, list[int]] | None = None
    base_model_name_or_path: str | None = None

    def rank(self, path: str) -> int:
        return _first_match(self.rank_pattern, path, self.r)

    def scale(self, path: str) -> float:
        rank = self.rank(path)
        return _first_match(self.alpha_pattern, path, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)

    def saves(self, path: str) -> bool:
        return any(f".{name}." in f".{path}." for name in self.modules_to_save or ())

    def targets(self, path: str, *, assumed: bool = False) -> bool:
        """`assumed` counts it among `target_modules`, for a shorthand that only the model can spell out."""
        named = assumed or _matches(self.target_modules, path)
        if self.saves(path) or _matches(self.exclude_modules, path) or not named:
            return False
        layers = [self.layers_to_transform] if isinstance(self.layers_to_transform, int) else self.layers_to_transform
        if not layers or not isinstance(self.target_modules, list) or path in self.target_modules:
            return True
        layer = re.search(r"\.(\d+)\.", path)
        return layer is not None and int(layer[1]) in layers

    def trained_tokens(self, path: str) -> list[int] | None:
        if isinstance(self.trainable_token_indices, dict):
            return next((ids for name, ids in self.trainable_token_indices.items() if path.endswith(name)), None)
        return self.trainable_token_indices


def read_adapter_config(folder: Path) -> AdapterConfig:
    path = folder / "adapter_config.json"
    if not path.exists():
        whole = (folder / "config.json").exists()
        remedy = "It is a whole model: give it as --model." if whole else "Give the folder that PEFT saved."
        raise InputError(f"{folder}: it has no adapter_config.json. {remedy}")
    values = read_settings(path)
    with located(path):
        kind, task, start = (values.get(key) for key in ("peft_type", "task_type", "init_lora_weights"))
        require(kind, f"it gives no peft_type. {_RESTORE}")
        require(kind == "LORA", f"its peft_type is {kind}, and only LORA and PROMPT_TUNING are supported. {_MERGE}")
        require(task in (None, "CAUSAL_LM"), f"its task_type is {task}, and only CAUSAL_LM is supported.")
        require(
            start in _STARTS_THAT_LEAVE_THE_BASE,
            f"its init_lora_weights is '{start}', so it belongs on a changed base. Save it in PEFT with "
            "path_initial_model_for_weight_conversion, or merge it there and give the result as --model.",
        )
        honoured = {field.name for field in fields(AdapterConfig)}
        unknown = [key for key, value in values.items() if key not in honoured | _HARMLESS and value]
        require(not unknown, f"it sets {listing(unknown)}, which jaxpriv does not support. {_MERGE}")
        config = AdapterConfig(**{key: values[key] for key in honoured if values.get(key) is not None})
        _check_values(config)
    return config


def _check_values(config: AdapterConfig) -> None:
    import pydantic

    try:
        pydantic.TypeAdapter(AdapterConfig).validate_json(json.dumps(vars(config)), strict=True)
    except pydantic.ValidationError as error:
        key = next(map(str, error.errors()[0]["loc"]), None)
        cause = f"'{key}' cannot be {shortened(repr(getattr(config, key)))}" if key else "it holds a damaged text"
        raise InputError(f"{cause}. {_RESTORE}") from None
    require(config.bias in ("none", "lora_only", "all"), f"'bias' cannot be '{config.bias}'.")
    ranks = [config.r, *(config.rank_pattern or {}).values()]
    require(all(0 < rank < _LARGEST for rank in ranks), f"every rank must be above 0 and below {_LARGEST:,}.")
    alphas = [config.lora_alpha, *(config.alpha_pattern or {}).values()]
    require(all(abs(alpha) < _LARGEST for alpha in alphas), f"every alpha must be a number below {_LARGEST:,}.")
    patterns = [each for each in (config.target_modules, config.exclude_modules) if isinstance(each, str)]
    for pattern in (*patterns, *(config.rank_pattern or {}), *(config.alpha_pattern or {})):
        with blamed_on(f"'{pattern}' is no regular expression", _RESTORE):
            re.compile(rf"(.*\.)?({pattern})" if pattern not in patterns else pattern)


def _first_match(patterns: dict[str, Any] | None, path: str, default: Any) -> Any:
    return next((value for key, value in (patterns or {}).items() if re.fullmatch(rf"(.*\.)?({key})", path)), default)


def _matches(names: list[str] | str | None, path: str) -> bool:
    if isinstance(names, str):
        return re.fullmatch(names, path) is not None
    return any(path == name or path.endswith(f".{name}") for name in names or ())
