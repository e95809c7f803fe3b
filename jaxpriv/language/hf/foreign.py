"""Folders that look like PEFT's or transformers' and are not, each with its true cause and the way forward."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxpriv.errors import listing, require

# Unsloth adds these to an adapter's config. They do not change what it computes.
_NOTES = ("unsloth_training_method", "unsloth_load_in_4bit", "unsloth_version", "unsloth_fixed")
_FUSE = "`mlx_lm.fuse --model BASE --adapter-path ADAPTER --save-path fused --dequantize`"
_DEQUANTISE = "`mlx_lm.convert --hf-path MODEL --mlx-path unpacked --dequantize`"
# A wrapper's name gets into the keys when its state is saved, and not that of the model inside.
_WRAPPERS = {
    "_orig_mod": "torch.compile",
    "_fsdp_wrapped_module": "FSDP",
    "_checkpoint_wrapped_module": "activation checkpointing",
}
_GATHER = (
    "DeepSpeed's ZeRO-3 and FSDP leave such a file when they save without gathering the weights, which are then not in "
    "it. Resume from the trainer's checkpoint, and call trainer.save_model() on every process, with "
    "stage3_gather_16bit_weights_on_model_save or FSDP's FULL_STATE_DICT."
)


def without_notes(adapter_config: Mapping[str, Any]) -> dict[str, Any]:
    """An adapter's config without what other tools have noted in it."""
    return {key: value for key, value in adapter_config.items() if key not in _NOTES}


def refuse_mlx_adapter(config: Mapping[str, Any]) -> None:
    """mlx-lm gives its file the same name as PEFT does."""
    require(
        "peft_type" in config or not config.keys() & {"fine_tune_type", "lora_parameters"},
        f"this adapter is mlx-lm's, and not PEFT's. Merge it with {_FUSE}, and give that folder as --model.",
    )


def refuse_mlx_quantisation(config: Mapping[str, Any]) -> None:
    """Unlike the methods that transformers knows, MLX's has no `quant_method`."""
    settings = config.get("quantization")
    require(
        not (isinstance(settings, dict) and "bits" in settings and "quant_method" not in settings),
        f"MLX quantised its weights, which no engine reads. Unpack them with {_DEQUANTISE}, and give that folder.",
    )


def refuse_wrong_save(shapes: Mapping[str, tuple[int, ...]]) -> None:
    """For the tensors of a model or an adapter. These faults would otherwise look like those of a wrong base."""
    require(shapes, f"it holds no tensor. {_GATHER}")
    weights = {key: shape for key, shape in shapes.items() if key.endswith(("weight", "prompt_embeddings"))}
    empty = [key for key, shape in weights.items() if shape == (0,)]
    require(not empty, f"these tensors are empty: {listing(empty, 2)}. {_GATHER}")
    flat = [
        key for key, shape in weights.items() if key.endswith(("lora_A.weight", "lora_B.weight")) and len(shape) == 1
    ]
    require(not flat, f"these tensors are flat pieces of matrices: {listing(flat, 2)}. {_GATHER}")
    for name, tool in _WRAPPERS.items():
        require(
            not any(name in key.split(".") for key in shapes),
            f"its tensors were saved with the wrapper of {tool}, and fit no model. Remove '{name}.' from "
            "their names: safetensors' load_file and save_file read and write them as a dict.",
        )


def folders_below(folder: Path, name: str) -> str | None:
    """Advice for a folder that lacks the file `name`, if folders in it have one, as a trainer's checkpoints do."""
    found = sorted(path.parent for path in folder.glob(f"*/{name}"))
    return f"Give one of the folders in it: {listing(found)}." if found else None
