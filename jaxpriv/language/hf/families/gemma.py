"""Gemma 2 and Gemma 3, and the language model of a Gemma 3 that also reads images."""

from dataclasses import replace

from jaxpriv.language.architecture import Architecture
from jaxpriv.language.head import LogitMap
from jaxpriv.language.hf.families.family import FULL, SLIDING, Config, Family, in_layers, layer_types, with_windows
from jaxpriv.language.hf.families.llama import MLP, NAMES, like_llama, whole_rotation, with_whole_rotation
from jaxpriv.language.hf.families.rope import Rotation, with_rotations

_NAMES = NAMES | in_layers(
    "model.layers",
    after_attention_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    after_mlp_norm="post_feedforward_layernorm",
)
# A nested config leaves out whatever has transformers' default.
_DEFAULTS = {
    "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
    "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
    "tie_word_embeddings": True,
}  # fmt: skip


def _shared(config: Config) -> Architecture:
    config.require_only("use_bidirectional_attention", supported=False)
    architecture = like_llama(Config({**config.values, "hidden_act": None}))
    return replace(
        architecture,
        activation=config.activation("hidden_activation", "gelu_pytorch_tanh"),
        biased=architecture.biased - MLP,
        norm="rms_plus_one",
        order="both",
        embedding_scale=architecture.width**0.5,
        attention_scales=(config.number("query_pre_attn_scalar") ** -0.5,) * architecture.depth,
        logit_map=LogitMap(cap=_cap(config, "final_logit_softcapping")),
    )


def _cap(config: Config, key: str) -> float | None:
    return None if config.get(key) is None else config.number(key)


def _layer_types(config: Config, *, full_every: int) -> list[str]:
    usual = [SLIDING if (layer + 1) % full_every else FULL for layer in range(config.size("num_hidden_layers"))]
    return layer_types(config, usual, FULL, SLIDING)


def _gemma2(config: Config) -> Architecture:
    config = config.with_defaults(**_DEFAULTS, final_logit_softcapping=30, attn_logit_softcapping=50)
    architecture = replace(_shared(config), attention_cap=_cap(config, "attn_logit_softcapping"))
    return with_windows(with_whole_rotation(architecture, config), config, _layer_types(config, full_every=2))


def _gemma3(config: Config) -> Architecture:
    """transformers does not apply `attn_logit_softcapping` in this family."""
    config = config.with_defaults(**_DEFAULTS, vocab_size=262_208, max_position_embeddings=131_072)
    architecture = replace(_shared(config), head_norms=True)
    kinds = _layer_types(config, full_every=config.size("sliding_window_pattern", 6))
    rotations = [_gemma3_rotation(config, kind, architecture.head_width) for kind in kinds]
    return with_windows(with_rotations(architecture, rotations), config, kinds)


def _gemma3_rotation(config: Config, kind: str, head_width: int) -> Rotation:
    """Each type of layer has its own settings. The older key adds to those of full attention."""
    by_kind = config.get("rope_parameters", {})
    rope = by_kind.get(kind, {"rope_type": "default"}) or {}
    if kind == FULL:
        rope, theta = rope | config.get("rope_scaling", {}), config.number("rope_theta", 1_000_000)
    else:
        theta = config.number("rope_local_base_freq", 10_000)
    # transformers looks for this one key beside the types, and not inside them.
    return whole_rotation(config, Config(rope | {"truncate": by_kind.get("truncate", True)}), head_width, theta=theta)


def _text_config(whole: Config) -> Config:
    text = Config({**whole.get("text_config", {}), "tie_word_embeddings": whole.get("tie_word_embeddings", True)})
    # transformers caps the logits if it loads the language model alone, and not if it loads the whole.
    text.require_only("final_logit_softcapping", supported=None)
    return text


GEMMA2 = Family(_gemma2, _NAMES, prefix="model.", cache_windows=())
GEMMA3 = Family(_gemma3, _NAMES, prefix="model.", cache_windows=())
GEMMA3_WITH_IMAGES = replace(
    GEMMA3.under("model.language_model."),
    heads=("lm_head", "language_model.lm_head"),
    other_prefixes=("language_model.model.",),
    other_parts=r"(model\.)?(vision_tower|multi_modal_projector)\..*",
    text_config=_text_config,
)
