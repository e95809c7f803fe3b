"""What makes transformers load or run another model than a folder's plain weights and settings.

A key that transformers never reads is harmless, and published configs have many. `parity/test_config_keys.py` finds
those that it does read, and holds each against the families' readers and the refusals here.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxpriv.errors import InputError, listing, located, require, shortened
from jaxpriv.language.hf.foreign import folders_below, refuse_mlx_quantisation
from jaxpriv.language.hf.hub import read_settings

SCORE_BY_HAND = "Score the records yourself, and give the log-probabilities to `jaxpriv attack`."
RESTORE_CONFIG = "Restore the config.json that came with these weights."
SAVE_AGAIN = "Load the model in transformers, and save it into a new folder with save_pretrained."

# JAX runs no model that sets one of these.
_BEYOND_JAX = (
    "quantization_config",
    "attribute_map", "default_rope_type", "_rope_type_labels",  # These change what other keys mean.
    "text_config", "text_encoder", "decoder", "generator", "is_encoder_decoder", "sub_configs_defaults",
    "per_layer_config", "_heterogeneity_spec", "fusion_config", "kv_sharing_modes", "num_kv_shared_layers",
)  # fmt: skip
_TYPES = (None, "float32", "float", "float64", "double", "float16", "half", "bfloat16")
# Any other name stands for code that transformers fetches.
_ATTENTIONS = (None, "eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3", "flash_attention_4")
_DISTRIBUTED = re.compile(r"shard-\d{5}-model-\d{5}-of-\d{5}\.safetensors")


class UnsupportedError(InputError):
    """The files are sound, but only the transformers engine can run them."""


def require_supported(condition: object, cause: str) -> None:
    """Raises `UnsupportedError` unless `condition` holds. `cause` names a setting, as in "it sets 'x'"."""
    if not condition:
        raise UnsupportedError(
            f"{cause}, which is not supported in JAX. To audit it, run audit-adapter with --engine transformers."
        )


def check_folder(folder: Path, adapter: Path | None = None) -> None:
    """For a folder that is given as a whole model. It may hold the very `adapter` that will be applied to it."""
    require(
        not (folder / "adapter_config.json").exists() or (adapter is not None and adapter.samefile(folder)),
        "it has an adapter_config.json beside its config.json, so transformers would load the adapter too. To audit "
        "that adapter, give this folder as both --base and --adapter. To use the weights alone, copy the folder "
        "without the adapter's files.",
    )
    parts = sorted(path.name for path in folder.iterdir() if _DISTRIBUTED.fullmatch(path.name))
    require(not parts, f"transformers would load the distributed checkpoint in {listing(parts, 1)}. {SAVE_AGAIN}")


def read_model_config(folder: Path) -> dict[str, Any]:
    """A whole model's `config.json`, unless it sets what neither engine honours."""
    path = folder / "config.json"
    if not path.exists():
        adapter = (folder / "adapter_config.json").exists()
        elsewhere = folders_below(folder, path.name) or "Give a folder that save_pretrained wrote."
        remedy = "It is an adapter: give it as --adapter." if adapter else elsewhere
        raise InputError(f"{folder}: it has no config.json. {remedy}")
    values = read_settings(path)
    with located(path):
        refuse_mlx_quantisation(values)
        kind = values.get("model_type")
        require(isinstance(kind, str), f"its model_type is {shortened(repr(kind))}. Save the model again.")
        require(
            not values.get("configuration_files"),
            "it sets 'configuration_files', which is not supported. Copy the file that your transformers picks from "
            "that list over config.json.",
        )
        nested = values.get("text_config")
        for key in (*values, *(nested if isinstance(nested, dict) else ())):
            require(
                not re.fullmatch(r"__\w+__", key), f"'{key}' would replace a part of transformers' class. Remove it."
            )
        usual = "model.safetensors" if (folder / "model.safetensors").exists() else "model.safetensors.index.json"
        named = values.get("transformers_weights")
        require(
            named in (None, usual),
            f"'transformers_weights' makes transformers load {shortened(repr(named))} and not {usual}. {SAVE_AGAIN}",
        )
    return values


def check_config(values: Mapping[str, Any], *, masked: bool) -> None:
    """For the keys that transformers reads in every family, and JAX does not."""
    for key in _BEYOND_JAX:
        require_supported(not values.get(key), f"it sets '{key}'")
    for key, allowed in {"dtype": _TYPES, "torch_dtype": _TYPES, "attn_implementation": _ATTENTIONS}.items():
        require_supported(values.get(key) in allowed, f"'{key}' is {shortened(repr(values.get(key)))}")
    # A null is false here, as it is in transformers.
    require(
        "is_causal" not in values or bool(values["is_causal"]) != masked,
        "'is_causal' changes which tokens each token sees. Remove it in a copy if the model was tuned without it. "
        f"Otherwise give a {'masked' if masked else 'causal'} model.",
    )
