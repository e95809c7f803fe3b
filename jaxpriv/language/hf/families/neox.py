"""GPT-NeoX, which Pythia uses."""

from jaxpriv.errors import require
from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.families.family import Config, Family, check_layer_types, in_layers
from jaxpriv.language.hf.families.rope import read_rotation, rope_of, with_rotations


def _architecture(config: Config) -> Architecture:
    check_layer_types(config, "full_attention")
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    share = rope_of(config).number("partial_rotary_factor", config.number("rotary_pct", 0.25))
    # `head_dim` sizes the rotation here, and not the heads.
    rotated = int(config.size("head_dim", width // heads) * share)
    require(
        0 < rotated + rotated % 2 <= width // heads,
        f"its rotary positions turn {rotated} entries of a head of {width // heads}. Check 'head_dim' and "
        "'partial_rotary_factor' or 'rotary_pct'.",
    )
    architecture = Architecture(
        vocabulary=config.size("vocab_size"),
        width=width,
        embedding_width=width,
        inner_width=config.size("intermediate_size"),
        depth=config.size("num_hidden_layers"),
        heads=heads,
        key_heads=heads,
        head_width=width // heads,
        context=config.size("max_position_embeddings"),
        activation=config.activation("hidden_act", "gelu"),
        epsilon=config.number("layer_norm_eps", 1e-5),
        tied=config.get("tie_word_embeddings", False),
        biased=frozenset({"up", "down", "qkv", "out"} if config.get("attention_bias", True) else {"up", "down"}),
        fused="heads",
        order="parallel" if config.get("use_parallel_residual", True) else "pre",
    )
    rotation = read_rotation(config, rope_of(config), rotated, theta=config.number("rotary_emb_base", 10_000))
    return with_rotations(architecture, [rotation])


NEOX = Family(
    _architecture,
    {"embed": "gpt_neox.embed_in", "final_norm": "gpt_neox.final_layer_norm"}
    | in_layers(
        "gpt_neox.layers",
        attention_norm="input_layernorm",
        qkv="attention.query_key_value",
        out="attention.dense",
        mlp_norm="post_attention_layernorm",
        up="mlp.dense_h_to_4h",
        down="mlp.dense_4h_to_h",
    ),
    prefix="gpt_neox.",
    heads=("lm_head", "embed_out"),
    usual_targets=("query_key_value",),
)
