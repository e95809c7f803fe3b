"""Tuned weights as the files that PEFT and transformers load."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel, is_stacked, is_transposed
from jaxpriv.language.hf.hub import NAMED_TEMPLATES, TOKENIZER_FILES, read_settings

Files = Iterator[tuple[str, bytes]]

_SHARD_BYTES = 2**30


def lora_files(
    model: LanguageModel, base_name: str, *, rank: int, alpha: float, dropout: float, revision: str | None = None
) -> Files:
    adapted, family, tensors = lora.modules(model.variables["lora"]), model.family, {}
    for module, factors in adapted.items():
        for layer, (path, *_) in enumerate(family.paths(module, model.architecture.depth)):
            for ours, theirs in (("down", "A"), ("up", "B")):
                values = np.asarray(factors[ours])
                tensors[f"base_model.model.{path}.lora_{theirs}.weight"] = (
                    values[layer] if is_stacked(module) else values
                )
    options = {
        "peft_type": "LORA",
        "r": rank,
        "lora_alpha": int(alpha) if alpha == int(alpha) else alpha,
        "lora_dropout": dropout,
        "target_modules": _short_names(model, list(adapted)),
        "fan_in_fan_out": family.transposed,
        "bias": "none",
    }
    return _adapter_files(tensors, base_name, revision, options)


def prompt_files(model: LanguageModel, base_name: str, *, revision: str | None = None) -> Files:
    vectors, shape = np.asarray(model.variables["prompt"]["vectors"]), model.architecture
    options = {
        "peft_type": "PROMPT_TUNING",
        "num_virtual_tokens": len(vectors),
        "token_dim": shape.embedding_width,
        "num_transformer_submodules": 1,
        "num_attention_heads": shape.heads,
        "num_layers": shape.depth,
    }
    return _adapter_files({"prompt_embeddings": vectors}, base_name, revision, options)


def model_files(model: LanguageModel, base_folder: Path, tokenizer_folder: Path | None = None) -> Files:
    """With any adapter merged, and a tokenizer. In float32, since 16 bits would round a small change away."""
    shards: list[dict[str, tuple[str, str, int]]] = [{}]
    params, adapter, size = lora.modules(model.variables["params"]), lora.modules(model.variables["lora"]), 0
    for module, leaves in params.items():
        for layer, paths in enumerate(model.family.paths(module, model.architecture.depth)):
            for name, leaf in leaves.items():
                if size >= _SHARD_BYTES:
                    shards, size = [*shards, {}], 0
                path = model.family.heads[-1] if module == "head" else paths[0]
                shards[-1][f"{path}.{name}"] = module, name, layer
                size += 4 * leaf.size // (len(leaf) if is_stacked(module) else 1)

    def tensor(module: str, name: str, layer: int) -> np.ndarray:
        def own(leaf: Any) -> Any:
            return leaf[layer] if is_stacked(module) else leaf

        values = own(params[module][name])
        if name == "weight" and module in adapter:
            values = lora.merged_weight(values, {key: own(leaf) for key, leaf in adapter[module].items()})
        values = np.asarray(values, np.float32)
        return values.T if is_transposed(model.family, module, values.ndim) else values

    names = [f"model-{number:05d}-of-{len(shards):05d}.safetensors" for number in range(1, len(shards) + 1)]
    for name, shard in zip(names if len(shards) > 1 else ["model.safetensors"], shards, strict=True):
        yield name, _safetensors({key: tensor(*place) for key, place in shard.items()})
    if len(shards) > 1:
        homes = {key: name for name, shard in zip(names, shards, strict=True) for key in shard}
        yield "model.safetensors.index.json", json_bytes({"metadata": {}, "weight_map": homes})
    home = tokenizer_folder or base_folder
    copied = (path for pattern in (*TOKENIZER_FILES, NAMED_TEMPLATES) for path in sorted(home.glob(pattern)))
    yield from ((path.relative_to(home).as_posix(), path.read_bytes()) for path in copied)
    outdated = ("torch_dtype", "transformers_weights")
    config = {key: value for key, value in read_settings(base_folder / "config.json").items() if key not in outdated}
    yield "config.json", json_bytes(config | {"dtype": "float32", "tie_word_embeddings": "head" not in params})


def json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _adapter_files(
    tensors: dict[str, np.ndarray], base_name: str, revision: str | None, options: dict[str, Any]
) -> Files:
    yield "adapter_model.safetensors", _safetensors(tensors)
    common = {"task_type": "CAUSAL_LM", "base_model_name_or_path": base_name, "inference_mode": True}
    yield "adapter_config.json", json_bytes(options | common | ({"revision": revision} if revision else {}))


def _safetensors(tensors: dict[str, np.ndarray]) -> bytes:
    return save({key: np.ascontiguousarray(values) for key, values in tensors.items()}, {"format": "pt"})


def _short_names(model: LanguageModel, adapted: list[str]) -> list[str]:
    """The last part of each path, which servers expect, unless that would name an unadapted module too."""
    last = {module: path.rpartition(".")[2] for module, path in model.family.names.items()}
    others = {name for module, name in last.items() if module not in adapted}
    return sorted({model.family.tail(module) if last[module] in others else last[module] for module in adapted})
