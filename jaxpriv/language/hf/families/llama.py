"""Llama, and the families that differ from it in a few switches: Qwen2, Qwen3, Mistral and SmolLM3."""

from dataclasses import replace

from jaxpriv.errors import require
from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.families.family import (
    FULL,
    SLIDING,
    Config,
    Family,
    check_layer_types,
    in_layers,
    layer_types,
    with_windows,
)
from jaxpriv.language.hf.families.rope import Rotation, read_rotation, rope_of, rope_type, with_rotations
from jaxpriv.language.hf.unsupported import RESTORE_CONFIG, require_supported

MLP = frozenset({"gate", "up", "down"})
NAMES = {"embed": "model.embed_tokens", "final_norm": "model.norm"} | in_layers(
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


def like_llama(config: Config) -> Architecture:
    """All but the rotary positions."""
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    biased: set[str] = set()
    if config.get("attention_bias"):
        biased |= {"query", "key", "value", "out"}
    if config.get("mlp_bias"):
        biased |= MLP
    return Architecture(
        vocabulary=config.size("vocab_size"),
        width=width,
        embedding_width=width,
        inner_width=config.size("intermediate_size"),
        depth=config.size("num_hidden_layers"),
        heads=heads,
        key_heads=config.size("num_key_value_heads", heads),
        head_width=config.size("head_dim", width // heads),
        context=config.size("max_position_embeddings"),
        activation=config.activation("hidden_act", "silu"),
        epsilon=config.number("rms_norm_eps", 1e-6),
        tied=config.get("tie_word_embeddings", False),
        biased=frozenset(biased),
        norm="rms",
        gated=True,
    )


def whole_rotation(config: Config, rope: Config, head_width: int, *, theta: float) -> Rotation:
    """For a family that cannot rotate only a part of each head."""
    require(head_width % 2 == 0, f"rotary positions need an even 'head_dim', and it is {head_width}. Check the config.")
    # Plain rotary positions turn the whole head whatever this says, and transformers fails on a part under the others.
    share = rope.get("partial_rotary_factor", config.get("partial_rotary_factor", 1))
    require(
        share == 1 or rope_type(rope) == "default",
        f"'partial_rotary_factor' is {share}, which transformers cannot run in this family. Remove it.",
    )
    return read_rotation(config, rope, head_width, theta=theta)


def with_whole_rotation(architecture: Architecture, config: Config) -> Architecture:
    theta = config.number("rope_theta", 10_000)
    return with_rotations(architecture, [whole_rotation(config, rope_of(config), architecture.head_width, theta=theta)])


def _llama(config: Config) -> Architecture:
    check_layer_types(config, FULL)
    return with_whole_rotation(like_llama(config), config)


def _qwen2(config: Config) -> Architecture:
    return _as_qwen(replace(like_llama(config), biased=frozenset({"query", "key", "value"})), config)


def _qwen3(config: Config) -> Architecture:
    architecture = like_llama(config)
    head_width, biased = config.size("head_dim", 128), architecture.biased - MLP
    return _as_qwen(replace(architecture, head_width=head_width, head_norms=True, biased=biased), config)


def _as_qwen(architecture: Architecture, config: Config) -> Architecture:
    architecture = with_whole_rotation(architecture, config)
    config = config.with_defaults(sliding_window=4096)
    if not config.get("use_sliding_window") or config.get("sliding_window") is None:
        check_layer_types(config, FULL)
        return architecture
    usual = [SLIDING if layer >= config.get("max_window_layers", 28) else FULL for layer in range(architecture.depth)]
    return with_windows(architecture, config, layer_types(config, usual, FULL, SLIDING))


def _mistral(config: Config) -> Architecture:
    """With `layer_types`, transformers loads it as Ministral, whose layers may differ."""
    config = config.with_defaults(num_key_value_heads=8, max_position_embeddings=131_072, sliding_window=4096)
    architecture = with_whole_rotation(replace(like_llama(config), biased=frozenset()), config)
    usual = FULL if config.get("sliding_window") is None else SLIDING
    return with_windows(architecture, config, layer_types(config, [usual] * architecture.depth, FULL, usual))


def _smollm3(config: Config) -> Architecture:
    config = config.with_defaults(num_key_value_heads=4, tie_word_embeddings=True)
    architecture = like_llama(config)
    interval, depth = config.size("no_rope_layer_interval", 4), architecture.depth
    # Despite its name, a 1 in this list marks a layer that has rotary positions.
    rotates = config.get("no_rope_layers", [(layer + 1) % interval for layer in range(depth)])[:depth]
    require(
        len(rotates) == depth, f"'no_rope_layers' must name {depth} layers, and names {len(rotates)}. {RESTORE_CONFIG}"
    )
    theta = config.number("rope_theta", 2_000_000)
    rotation = whole_rotation(config, rope_of(config), architecture.head_width, theta=theta)
    unrotated = Rotation(0 * rotation.frequencies)
    architecture = with_rotations(architecture, [rotation if each else unrotated for each in rotates])

    has_window = config.get("use_sliding_window") and config.get("sliding_window") is not None
    kinds = layer_types(config, [SLIDING if has_window and not each else FULL for each in rotates], FULL, SLIDING)
    require_supported(
        has_window or SLIDING not in kinds,
        "'layer_types' holds 'sliding_attention' without 'use_sliding_window' and 'sliding_window'",
    )
    return with_windows(architecture, config, kinds)


LLAMA = Family(_llama, NAMES, prefix="model.")
QWEN2 = Family(_qwen2, NAMES, prefix="model.", cache_windows=())
QWEN3 = Family(_qwen3, NAMES, prefix="model.", cache_windows=())
MISTRAL = Family(_mistral, NAMES, prefix="model.", cache_windows=("attention_chunk_size",))
SMOLLM3 = Family(_smollm3, NAMES, prefix="model.", cache_windows=())
