"""What makes transformers load or run another model than a folder's plain weights and settings.

A key that transformers never reads is harmless, and published configs have many. `parity/test_config_keys.py` finds
those that it does read, and holds each against the families' readers and the refusals here.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxpriv.errors import listing, require, shortened

SCORE_ELSEWHERE = "Score the records in transformers, and give the log-probabilities to `jaxpriv attack`."

_SAVE_AGAIN = "Load the model in transformers, and save it into a new folder with save_pretrained."
# Each is refused if it is set.
_REMEDIES = {
    "quantization_config": "Give unquantised weights.",
    "configuration_files": "Copy the file that your transformers picks from that list over config.json.",
    **dict.fromkeys(
        (
            "attribute_map", "default_rope_type", "_rope_type_labels",  # These change what other keys mean.
            "text_config", "text_encoder", "decoder", "generator", "is_encoder_decoder", "sub_configs_defaults",
            "per_layer_config", "_heterogeneity_spec", "fusion_config", "kv_sharing_modes", "num_kv_shared_layers",
        ),
        SCORE_ELSEWHERE,
    ),
}  # fmt: skip
_TYPES = (None, "float32", "float", "float64", "double", "float16", "half", "bfloat16")
# Any other name stands for code that transformers fetches.
_ATTENTIONS = (None, "eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3", "flash_attention_4")
_DISTRIBUTED = re.compile(r"shard-\d{5}-model-\d{5}-of-\d{5}\.safetensors")


def check_folder(folder: Path, adapter: Path | None = None) -> None:
    """For a folder that is given as a whole model. It may hold the very `adapter` that will be applied to it."""
    require(
        not (folder / "adapter_config.json").exists() or (adapter is not None and adapter.samefile(folder)),
        "it has an adapter_config.json beside its config.json, so transformers would load the adapter too. To audit "
        "that adapter, give this folder as both --base and --adapter. To use the weights alone, copy the folder "
        "without the adapter's files.",
    )
    parts = sorted(path.name for path in folder.iterdir() if _DISTRIBUTED.fullmatch(path.name))
    require(not parts, f"transformers would load the distributed checkpoint in {listing(parts, 1)}. {_SAVE_AGAIN}")


def check_config(values: Mapping[str, Any], folder: Path, *, masked: bool) -> None:
    """For the keys that transformers reads in every family."""
    for key, value in values.items():
        require(not (key in _REMEDIES and value), f"it sets '{key}', which is not supported. {_REMEDIES.get(key)}")
        require(not re.fullmatch(r"__\w+__", key), f"'{key}' would replace a part of transformers' class. Remove it.")
    for key, allowed in {"dtype": _TYPES, "torch_dtype": _TYPES, "attn_implementation": _ATTENTIONS}.items():
        value = values.get(key)
        require(value in allowed, f"'{key}' is {shortened(repr(value))}, which is not supported. {SCORE_ELSEWHERE}")

    usual = "model.safetensors" if (folder / "model.safetensors").exists() else "model.safetensors.index.json"
    named = values.get("transformers_weights")
    require(
        named in (None, usual),
        f"'transformers_weights' makes transformers load {shortened(repr(named))} and not {usual}. {_SAVE_AGAIN}",
    )
    # A null is false here, as it is in transformers.
    require(
        "is_causal" not in values or bool(values["is_causal"]) != masked,
        "'is_causal' changes which tokens each token sees. Remove it in a copy if the model was tuned without it. "
        f"Otherwise give a {'masked' if masked else 'causal'} model.",
    )
