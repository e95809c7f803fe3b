"""A tiny random model of any type in transformers, by shrinking the type's default config."""

import copy
import dataclasses

import torch
import transformers

VOCABULARY = 330
_MOST_WEIGHTS = 30_000_000
_DEPTH = 4
_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers", "encoder_layers", "depth")
_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    64: "hidden_size n_embd d_model dim emb_dim embed_dim embedding_size word_embed_proj_dim embedding_dim "
    "attention_hidden_size lru_width input_embedding_size output_embedding_size out_hidden_size hidden_dim",
    48: "intermediate_size ffn_dim n_inner d_inner dff ffn_hidden_size decoder_ffn_dim encoder_ffn_dim d_ff "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp "
    "expert_ffn_hidden_size dense_intermediate_size dim_ff moe_shared_expert_intermediate_size feed_forward_size",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads attention_heads "
    "num_key_value_heads num_kv_heads linear_num_key_heads linear_num_value_heads index_n_heads",
    16: "head_dim d_head dim_head kv_channels v_head_dim kv_lora_rank q_lora_rank linear_key_head_dim "
    "linear_value_head_dim index_head_dim hidden_size_per_layer_input global_head_dim mamba_d_state state_size "
    "ssm_state_size chunk_size mamba_chunk_size sliding_window",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim num_experts n_routed_experts num_local_experts moe_num_experts",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups",
}
_SMALL = {key: size for size, keys in _SIZES.items() for key in keys.split()} | dict.fromkeys(_DEPTHS, _DEPTH)
# What the rules above do not shrink, or shrink out of step.
_OWN = {
    "deepseek_v2": {"num_experts_per_tok": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 8},
    "mamba2": {"num_heads": 8},
    "ministral": {"head_dim": 16},
}


def tiny_model(kind, loader=transformers.AutoModelForCausalLM, **options):
    """Its weights are large enough for any token that it attends to to show in its logits."""
    config_class = transformers.CONFIG_MAPPING[kind]
    config = config_class(**_shrunk(config_class()) | copy.deepcopy(_OWN.get(kind, {})) | options)
    with torch.device("meta"):
        weights = loader.from_config(config).num_parameters()
    if weights > _MOST_WEIGHTS:
        raise MemoryError(f"it has {weights:,} weights")
    torch.manual_seed(0)
    model = loader.from_config(config, dtype=torch.float32, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(0, 0.1)
    return model


def _shrunk(config):
    """The arguments that differ from a config's own."""
    values = {}
    for field in dataclasses.fields(config):
        key, value = field.name, vars(config).get(field.name)
        if isinstance(value, transformers.PreTrainedConfig):
            named = {"model_type": value.model_type} if value.model_type else {}
            values[key] = named | _shrunk(value)
        elif key == "is_decoder":
            values[key] = True
        elif type(value) is int and key in _SMALL and (field.default is not None or key == "num_key_value_heads"):
            values[key] = _SMALL[key]
        elif type(value) is int and key.endswith(("_token_id", "_token_index")) and value >= VOCABULARY:
            values[key] = VOCABULARY - 1 - len(values)
    return values
