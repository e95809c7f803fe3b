"""Llama, and Qwen2 and Qwen3, which share its names."""

from dataclasses import replace

from jaxpriv.hf.families.family import Config, Family, in_layers, rotary_frequencies
from jaxpriv.models.transformer import Architecture

_NAMES = {"embed": "model.embed_tokens", "final_norm": "model.norm"} | in_layers(
    "model.layers",
    attention_norm="input_layernorm",
    query="self_attn.q_proj",
    key="self_attn.k_proj",
    value="self_attn.v_proj",
    out="self_attn.o_proj",
    query_norm="self_attn.q_norm",
    key_norm="self_attn.k_norm",
    mlp_norm="post_attention_layernorm",
    gate="mlp.gate_proj",
    up="mlp.up_proj",
    down="mlp.down_proj",
)


def _llama(config: Config, usual_head_width: int | None = None) -> Architecture:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_width = config.size("head_dim", usual_head_width or width // heads)
    attention = {"query", "key", "value", "out"} if config.get("attention_bias") else set()
    return Architecture(
        vocabulary=config.size("vocab_size"),
        width=width,
        embedding_width=width,
        inner_width=config.size("intermediate_size"),
        depth=config.size("num_hidden_layers"),
        heads=heads,
        key_heads=config.size("num_key_value_heads", heads),
        head_width=head_width,
        context=config.size("max_position_embeddings"),
        activation=config.activation("hidden_act", "silu"),
        epsilon=config.number("rms_norm_eps", 1e-6),
        tied=config.get("tie_word_embeddings", False),
        biased=frozenset(attention | ({"gate", "up", "down"} if config.get("mlp_bias") else set())),
        norm="rms",
        gated=True,
        frequencies=rotary_frequencies(config, head_width, theta=config.number("rope_theta", 10_000), share=1),
    )


def _qwen2(config: Config) -> Architecture:
    return _with_windows(replace(_llama(config), biased=frozenset({"query", "key", "value"})), config)


def _qwen3(config: Config) -> Architecture:
    return _with_windows(replace(_llama(config, usual_head_width=128), head_norms=True), config)


def _with_windows(shape: Architecture, config: Config) -> Architecture:
    if not (config.get("use_sliding_window") and config.get("sliding_window")):
        return shape
    kinds, first = config.get("layer_types"), config.get("max_window_layers", 28)
    sliding = [kinds[layer] == "sliding_attention" if kinds else layer >= first for layer in range(shape.depth)]
    return replace(shape, windows=tuple(config.size("sliding_window") if each else shape.context for each in sliding))


LLAMA = Family(_llama, _NAMES, prefix="model.")
QWEN2 = Family(_qwen2, _NAMES, prefix="model.")
QWEN3 = Family(_qwen3, _NAMES, prefix="model.")
