"""OPT."""

from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.families.family import Config, Family, check_layer_types, in_layers


def _architecture(config: Config) -> Architecture:
    check_layer_types(config, "full_attention")
    config.require_only("layer_norm_elementwise_affine", supported=True)
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    norm_first = config.get("do_layer_norm_before", True)
    linear = {"query", "key", "value", "out", "up", "down"}
    return Architecture(
        vocabulary=config.size("vocab_size"),
        width=width,
        embedding_width=config.size("word_embed_proj_dim", width),
        inner_width=config.size("ffn_dim"),
        depth=config.size("num_hidden_layers"),
        heads=heads,
        key_heads=heads,
        head_width=width // heads,
        context=config.size("max_position_embeddings"),
        activation=config.activation("activation_function", "relu"),
        epsilon=1e-5,
        tied=config.get("tie_word_embeddings", True),
        biased=frozenset(linear if config.get("enable_bias", True) else ()),
        order="pre" if norm_first else "post",
        final_norm=norm_first and not config.get("_remove_final_layer_norm", False),
        position_offset=2,
    )


OPT = Family(
    _architecture,
    {
        "embed": "model.decoder.embed_tokens",
        "positions": "model.decoder.embed_positions",
        "project_in": "model.decoder.project_in",
        "project_out": "model.decoder.project_out",
        "final_norm": "model.decoder.final_layer_norm",
    }
    | in_layers(
        "model.decoder.layers",
        attention_norm="self_attn_layer_norm",
        query="self_attn.q_proj",
        key="self_attn.k_proj",
        value="self_attn.v_proj",
        out="self_attn.out_proj",
        mlp_norm="final_layer_norm",
        up="fc1",
        down="fc2",
    ),
    prefix="model.",
)
