"""Llama, and Qwen2 and Qwen3, which share its names."""

from dataclasses import replace

from jaxpriv.errors import require
from jaxpriv.language.hf.families.family import (
    Config,
    Family,
    check_layer_types,
    in_layers,
    rope_of,
    rope_type,
    rotary_frequencies,
)
from jaxpriv.language.transformer import Architecture

_USUAL_WINDOW = 4096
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


def _shared(config: Config, usual_head_width: int | None = None) -> Architecture:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_width = config.size("head_dim", usual_head_width or width // heads)
    require(head_width % 2 == 0, f"rotary positions need an even 'head_dim', and it is {head_width}. Check the config.")
    biased = set()
    if config.get("attention_bias"):
        biased |= {"query", "key", "value", "out"}
    if config.get("mlp_bias"):
        biased |= {"gate", "up", "down"}
    # Plain rotary positions turn the whole head whatever this says, and transformers fails on a part under the others.
    share = rope_of(config).get("partial_rotary_factor", config.get("partial_rotary_factor", 1))
    require(
        share == 1 or rope_type(rope_of(config)) == "default",
        f"'partial_rotary_factor' is {share}, which transformers cannot run in this family. Remove it.",
    )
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
        biased=frozenset(biased),
        norm="rms",
        gated=True,
        frequencies=rotary_frequencies(config, head_width, theta=config.number("rope_theta", 10_000)),
    )


def _llama(config: Config) -> Architecture:
    check_layer_types(config, "full_attention")
    return _shared(config)


def _qwen2(config: Config) -> Architecture:
    return _with_windows(replace(_shared(config), biased=frozenset({"query", "key", "value"})), config)


def _qwen3(config: Config) -> Architecture:
    architecture = _shared(config, usual_head_width=128)
    biased = architecture.biased - {"gate", "up", "down"}
    return _with_windows(replace(architecture, head_norms=True, biased=biased), config)


def _with_windows(architecture: Architecture, config: Config) -> Architecture:
    # A null turns the window off, but a missing key means the usual one.
    if not (config.get("use_sliding_window") and config.values.get("sliding_window", _USUAL_WINDOW) is not None):
        check_layer_types(config, "full_attention")
        return architecture
    check_layer_types(config, "full_attention", "sliding_attention")
    kinds = config.get("layer_types")
    if kinds:
        sliding = [kinds[layer] == "sliding_attention" for layer in range(architecture.depth)]
    else:
        sliding = [layer >= config.get("max_window_layers", 28) for layer in range(architecture.depth)]
    window = config.size("sliding_window", _USUAL_WINDOW)
    return replace(architecture, windows=tuple(window if slides else architecture.context for slides in sliding))


LLAMA = Family(_llama, _NAMES, prefix="model.")
QWEN2 = Family(_qwen2, _NAMES, prefix="model.", cache_windows=())
QWEN3 = Family(_qwen3, _NAMES, prefix="model.", cache_windows=())
