"""Phi-3, whose type Phi-3.5 and Phi-4 have too."""

from dataclasses import replace

from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.families.family import (
    FULL,
    SLIDING,
    Config,
    Family,
    check_layer_types,
    in_layers,
    with_windows,
)
from jaxpriv.language.hf.families.llama import like_llama
from jaxpriv.language.hf.families.rope import rope_of, rope_type, with_partial_rotation


def _architecture(config: Config) -> Architecture:
    config = config.with_defaults(rms_norm_eps=1e-5, original_max_position_embeddings=4096)
    architecture = replace(like_llama(config), biased=frozenset(), fused="blocks", fused_gate=True)
    rope = rope_of(config)
    if rope_type(rope) in ("su", "yarn"):  # In this family, both are older names of LongRoPE.
        rope = Config({**rope.values, "rope_type": "longrope"})
    architecture = with_partial_rotation(architecture, config, rope, usual_share=1.0)
    kind = FULL if config.get("sliding_window") is None else SLIDING
    check_layer_types(config, kind)
    return with_windows(architecture, config, [kind] * architecture.depth)


PHI3 = Family(
    _architecture,
    {"embed": "model.embed_tokens", "final_norm": "model.norm"}
    | in_layers(
        "model.layers",
        attention_norm="input_layernorm",
        qkv="self_attn.qkv_proj",
        out="self_attn.o_proj",
        mlp_norm="post_attention_layernorm",
        gate_up="mlp.gate_up_proj",
        down="mlp.down_proj",
    ),
    prefix="model.",
    usual_targets=("qkv_proj",),
    cache_windows=("attention_chunk_size",),
)
