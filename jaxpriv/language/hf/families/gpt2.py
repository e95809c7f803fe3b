"""GPT-2."""

from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.families.family import Config, Family, check_layer_types, in_layers


def _architecture(config: Config) -> Architecture:
    check_layer_types(config, "full_attention")
    config = config.aliased(
        hidden_size="n_embd",
        max_position_embeddings="n_positions",
        num_attention_heads="n_head",
        num_hidden_layers="n_layer",
    )
    width, heads, depth = config.size("n_embd"), config.size("n_head"), config.size("n_layer")
    scale = (width // heads) ** -0.5 if config.get("scale_attn_weights", True) else 1.0
    falling = config.get("scale_attn_by_inverse_layer_idx", False)
    return Architecture(
        vocabulary=config.size("vocab_size"),
        width=width,
        embedding_width=width,
        inner_width=config.size("n_inner", 4 * width),
        depth=depth,
        heads=heads,
        key_heads=heads,
        head_width=width // heads,
        context=config.size("n_positions"),
        activation=config.activation("activation_function", "gelu_new"),
        epsilon=config.number("layer_norm_epsilon", 1e-5),
        tied=config.get("tie_word_embeddings", True),
        biased=frozenset({"qkv", "out", "up", "down"}),
        fused="blocks",
        position_offset=0,
        attention_scales=tuple(scale / (layer + 1 if falling else 1) for layer in range(depth)),
    )


GPT2 = Family(
    _architecture,
    {"embed": "transformer.wte", "positions": "transformer.wpe", "final_norm": "transformer.ln_f"}
    | in_layers(
        "transformer.h",
        attention_norm="ln_1",
        qkv="attn.c_attn",
        out="attn.c_proj",
        mlp_norm="ln_2",
        up="mlp.c_fc",
        down="mlp.c_proj",
    ),
    prefix="transformer.",
    transposed=True,
    usual_targets=("c_attn",),
)
