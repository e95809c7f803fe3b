"""Qwen3.5 without experts, and the language model of one that also reads images."""

from dataclasses import replace

from jaxpriv.errors import require
from jaxpriv.language.architecture import Architecture, DeltaNet
from jaxpriv.language.hf.families.family import FULL, Config, Family, in_layers, layer_types
from jaxpriv.language.hf.families.llama import MLP, NAMES, like_llama
from jaxpriv.language.hf.families.rope import rope_of, with_partial_rotation
from jaxpriv.language.hf.unsupported import RESTORE_CONFIG, require_supported

_LINEAR = "linear_attention"
# The encoder of images, and the layers that draft further tokens for faster decoding.
_OTHER_PARTS = r"(model\.visual|mtp)\..*"


def _architecture(config: Config) -> Architecture:
    """Its rotary positions have three axes for images. In a text all three agree, so `mrope_section` does nothing."""
    config = config.with_defaults(num_key_value_heads=4, head_dim=256)
    architecture = like_llama(config)
    sizes = DeltaNet(
        in_a_row=_delta_layers_in_a_row(config, architecture.depth),
        key_heads=config.size("linear_num_key_heads", 16),
        key_width=config.size("linear_key_head_dim", 128),
        value_heads=config.size("linear_num_value_heads", 32),
        value_width=config.size("linear_value_head_dim", 128),
        kernel=config.size("linear_conv_kernel_dim", 4),
    )
    require(
        sizes.value_heads % sizes.key_heads == 0,
        f"'linear_num_value_heads' is no multiple of 'linear_num_key_heads'. {RESTORE_CONFIG}",
    )
    architecture = replace(
        architecture,
        biased=architecture.biased - MLP,
        norm="rms_plus_one",
        head_norms=True,
        attention_gate=True,
        delta_net=sizes,
    )
    return with_partial_rotation(architecture, config, rope_of(config), usual_share=0.25)


def _delta_layers_in_a_row(config: Config, depth: int) -> int:
    interval = config.size("full_attention_interval", 4)
    kinds = layer_types(config, [_LINEAR if (layer + 1) % interval else FULL for layer in range(depth)], FULL, _LINEAR)
    in_a_row = kinds.index(FULL) if FULL in kinds else 0
    block = [_LINEAR] * in_a_row + [FULL]
    require_supported(
        in_a_row > 0 and kinds == block * (depth // len(block)),
        f"its 'layer_types' are not equal blocks of '{_LINEAR}' that each end in one '{FULL}'",
    )
    return in_a_row


def _text_config(whole: Config) -> Config:
    text = Config(whole.get("text_config", {}))
    # Under another type, transformers would not find the weights, and would start them at random.
    kind = text.values.get("model_type", "qwen3_5_text")
    require(kind == "qwen3_5_text", f"the 'model_type' in its 'text_config' is {kind}. Set it to qwen3_5_text.")
    return text.with_defaults(tie_word_embeddings=whole.get("tie_word_embeddings"))


QWEN3_5 = Family(
    _architecture,
    NAMES
    | in_layers(
        "model.layers",
        delta_qkv="linear_attn.in_proj_qkv",
        delta_gate="linear_attn.in_proj_z",
        delta_step="linear_attn.in_proj_a",
        delta_strength="linear_attn.in_proj_b",
        delta_norm="linear_attn.norm",
        delta_out="linear_attn.out_proj",
        convolution="linear_attn.conv1d",
        decay="linear_attn",
    ),
    prefix="model.",
    ignored=_OTHER_PARTS,
    cache_windows=(),
    other_prefixes=("model.language_model.",),
)
QWEN3_5_WITH_IMAGES = replace(QWEN3_5, other_parts=_OTHER_PARTS, text_config=_text_config)
