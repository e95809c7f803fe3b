"""Tuned weights as the files that PEFT and transformers load."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import split_state_dict_into_shards_factory
from safetensors.numpy import save

from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel, is_stacked, is_transposed
from jaxpriv.language.hf.hub import NAMED_TEMPLATES, TOKENIZER_FILES, read_settings
from jaxpriv.language.hf.tensors import open_checkpoint

Files = Iterator[tuple[str, bytes]]

_SHARD_BYTES = 2**30


class _Tensor(NamedTuple):
    """One tensor of a checkpoint, which is worked out only when it is written."""

    values: Callable[[], np.ndarray]
    size_in_bytes: int


def lora_files(
    model: LanguageModel, base_name: str, *, rank: int, alpha: float, dropout: float, revision: str | None = None
) -> Files:
    """A LoRA as PEFT saves it. `base_name` and `revision` say where to find its base."""
    adapted = lora.modules(model.variables["lora"])
    tensors = {}
    for module, factors in adapted.items():
        for layer, paths in enumerate(model.family.paths(module, model.architecture)):
            for ours, theirs in (("down", "lora_A"), ("up", "lora_B")):
                values = np.asarray(factors[ours])
                tensors[f"base_model.model.{paths[0]}.{theirs}.weight"] = _of_layer(values, module, layer)
    options = {
        "peft_type": "LORA",
        "r": rank,
        "lora_alpha": int(alpha) if alpha == int(alpha) else alpha,
        "lora_dropout": dropout,
        "target_modules": _short_names(model, list(adapted)),
        "fan_in_fan_out": model.family.transposed,
        "bias": "none",
    }
    if "language_model" in model.family.prefix:  # The encoder of images beside it has modules of the same names.
        options["exclude_modules"] = model.family.other_parts
    return _adapter_files(tensors, base_name, revision, options)


def prompt_files(model: LanguageModel, base_name: str, *, revision: str | None = None) -> Files:
    """A soft prompt as PEFT saves it."""
    vectors = np.asarray(model.variables["prompt"]["vectors"])
    options = {
        "peft_type": "PROMPT_TUNING",
        "num_virtual_tokens": len(vectors),
        "token_dim": model.architecture.embedding_width,
        "num_transformer_submodules": 1,
        "num_attention_heads": model.architecture.heads,
        "num_layers": model.architecture.depth,
    }
    return _adapter_files({"prompt_embeddings": vectors}, base_name, revision, options)


def model_files(model: LanguageModel, base_folder: Path, tokenizer_folder: Path | None = None) -> Files:
    """With any adapter merged, and a tokenizer. In float32, since 16 bits would round a small change away."""
    yield from _weight_files(_list_tensors(model) | _other_parts(model, base_folder))
    home = tokenizer_folder or base_folder
    for pattern in (*TOKENIZER_FILES, NAMED_TEMPLATES):
        for path in sorted(home.glob(pattern)):
            yield path.relative_to(home).as_posix(), path.read_bytes()
    outdated = ("torch_dtype", "transformers_weights")
    config = {key: value for key, value in read_settings(base_folder / "config.json").items() if key not in outdated}
    as_saved = {"dtype": "float32", "tie_word_embeddings": "head" not in model.variables["params"]}
    if model.family.text_config:
        config["text_config"] |= as_saved
    yield "config.json", json_bytes(config | as_saved)


def json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _weight_files(tensors: dict[str, _Tensor]) -> Files:
    """Only one shard's tensors are in the host's memory at a time."""
    split = split_state_dict_into_shards_factory(
        tensors,
        get_storage_size=lambda tensor: tensor.size_in_bytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=_SHARD_BYTES,
    )
    for name, keys in split.filename_to_tensors.items():
        yield name, _safetensors({key: tensors[key].values() for key in keys})
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        yield "model.safetensors.index.json", json_bytes(index)


def _list_tensors(model: LanguageModel) -> dict[str, _Tensor]:
    """By their keys in the checkpoint."""
    tensors = {}
    for module, leaves in lora.modules(model.variables["params"]).items():
        layers = model.family.paths(module, model.architecture)
        for layer, paths in enumerate(layers):
            path = model.family.heads[-1] if module == "head" else paths[1 if model.family.other_parts else 0]
            for name, leaf in leaves.items():
                values = partial(_merged_values, model, module, name, layer)
                tensors[f"{path}.{name}"] = _Tensor(values, 4 * leaf.size // len(layers))
    return tensors


def _other_parts(model: LanguageModel, base_folder: Path) -> dict[str, _Tensor]:
    """The base's tensors outside its language model, which transformers would fill at random if they were missing."""
    if not model.family.other_parts:
        return {}
    stored = open_checkpoint(base_folder)

    def read(key: str) -> np.ndarray:
        return stored.read(key).astype(np.float32)

    keys = filter(model.family.is_other_part, stored.names())
    return {key: _Tensor(partial(read, key), 4 * math.prod(stored.shape(key))) for key in keys}


def _merged_values(model: LanguageModel, module: str, name: str, layer: int) -> np.ndarray:
    values = _of_layer(lora.modules(model.variables["params"])[module][name], module, layer)
    factors = lora.modules(model.variables["lora"]).get(module)
    if factors and name == "weight":
        values = lora.merged_weight(values, {key: _of_layer(leaf, module, layer) for key, leaf in factors.items()})
    values = np.asarray(values, np.float32)
    return values.T if is_transposed(model.family, module, values.ndim) else values


def _of_layer(leaf: Any, module: str, layer: int) -> Any:
    return leaf[layer] if is_stacked(module) else leaf


def _adapter_files(
    tensors: dict[str, np.ndarray], base_name: str, revision: str | None, options: dict[str, Any]
) -> Files:
    yield "adapter_model.safetensors", _safetensors(tensors)
    common = {"task_type": "CAUSAL_LM", "base_model_name_or_path": base_name, "inference_mode": True}
    if revision:
        common["revision"] = revision
    yield "adapter_config.json", json_bytes(options | common)


def _safetensors(tensors: dict[str, np.ndarray]) -> bytes:
    return save({key: np.ascontiguousarray(values) for key, values in tensors.items()}, {"format": "pt"})


def _short_names(model: LanguageModel, adapted: list[str]) -> list[str]:
    """The last part of each path, which servers expect, unless that would name an unadapted module too."""
    family = model.family
    others = {path.rpartition(".")[2] for path in set(family.names.values()) - set(map(family.pattern, adapted))}
    last = {module: family.pattern(module).rpartition(".")[2] for module in adapted}
    return sorted({family.tail(module) if last[module] in others else last[module] for module in adapted})
