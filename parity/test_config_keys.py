"""Every key of a config that transformers reads, found by watching it load and run a tiny model of each family.

Each key is changed in several ways. If transformers still runs, jaxpriv must give its scores or refuse. A key that a
newer transformers begins to read fails `test_every_key_that_is_read_is_classed` until it is listed here.
"""

import functools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from jaxpriv import InputError
from jaxpriv.language.hf.checkpoint import load_checkpoint, read_architecture
from jaxpriv.language.hf.families.catalog import DECODERS, MASKED_MODELS
from parity import watching
from tests import language

pytestmark = pytest.mark.filterwarnings("ignore")

# Between them: every family, each type of rotary positions, and a window.
MODELS = ("gpt2", "opt", "llama", "llama-3", "qwen2", "qwen3", "neox", *language.TRACKED, *language.MASKED)
TEXT = language.MASKED_TEXT * 2
ABSENT = object()

_LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 2.0}
_ROPES = [{}, {"type": "linear", "factor": 3.0}, _LLAMA3, {"rope_type": "dynamic", "factor": 2.0}]
_ROPES += [{"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 20}]
_ROPES += [{"full_attention": {"rope_theta": 9.0}, "sliding_attention": {"rope_theta": 9.0}}]
_FULL, _SLIDING = "full_attention", "sliding_attention"
# Keys that decide the model in some family, with values to try in all. Each is also left out, and made null.
DECISIVE = {
    key: values
    for keys, values in {
        "vocab_size hidden_size n_embd dim intermediate_size n_inner ffn_dim hidden_dim word_embed_proj_dim": [8],
        "num_hidden_layers n_layer n_layers type_vocab_size num_kv_shared_layers": [1],
        "num_attention_heads n_head n_heads num_key_value_heads": [1, 4],
        "max_position_embeddings n_positions original_max_position_embeddings": [12],
        "head_dim sliding_window attention_chunk_size pad_token_id": [4, 5],
        "max_window_layers": [0, 2],
        "no_rope_layer_interval sliding_window_pattern full_attention_interval": [1, 2, 3],
        "no_rope_layers": [[0, 1], [1]],
        "query_pre_attn_scalar linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim linear_num_key_heads "
        "linear_num_value_heads": [1],
        "attn_logit_softcapping final_logit_softcapping": [1.5],
        "hidden_act hidden_activation activation_function activation": [
            "gelu",
            "gelu_fast",
            "relu",
            "swish",
            "quick_gelu",
        ],
        "layer_norm_epsilon layer_norm_eps rms_norm_eps partial_rotary_factor rotary_pct": [0.75],
        "rope_theta rotary_emb_base rope_local_base_freq default_theta": [9.0],
        "tie_word_embeddings attention_bias mlp_bias enable_bias layer_norm_elementwise_affine use_sliding_window "
        "scale_attn_weights scale_attn_by_inverse_layer_idx do_layer_norm_before _remove_final_layer_norm "
        "use_parallel_residual is_causal is_decoder is_encoder_decoder use_bidirectional_attention": [False, True],
        "rope_parameters rope_scaling": _ROPES,
        "layer_types": [[_SLIDING, _FULL], ["attention"] * 2, ["chunked_attention"] * 2, ["linear_attention"] * 2],
        "_rope_type_labels": [["factor"]],
        "default_rope_type": ["linear"],
        "kv_sharing_modes": [["store", "reuse"]],
        "attribute_map": [{"num_hidden_layers": "num_labels"}],
        "text_config text_encoder decoder generator sub_configs_defaults _heterogeneity_spec": [{"hidden_size": 8}],
        "per_layer_config": [{"0": {"rms_norm_eps": 0.5}}],
        "fusion_config": [{"patch_embeddings": True}],
        "quantization_config": [{"quant_method": "bitsandbytes"}],
        "dtype torch_dtype": ["bfloat16", "int8"],
        "attn_implementation": ["eager", "sdpa", "lab/kernel"],
        "transformers_weights": ["model.safetensors", "other.safetensors"],
        "configuration_files": [["config.4.0.0.json"]],
        "auto_map": [{"AutoConfig": "own.Config"}, {"AutoModelForSequenceClassification": "own.Model"}],
        "model_type": ["llama", "qwen2", "bert", "mistral"],
        "__dict__ __dataclass_fields__ __deepcopy__ __setstate__ __validators__": [{}],
    }.items()
    for key in keys.split()
}
# The same, for keys inside the settings of rotary positions.
IN_ROPE = {
    "rope_type": ["default", "linear", "yarn", "su"],
    "type": ["linear"],
    "rope_theta": [9.0],
    "factor": [3.0],
    "low_freq_factor": [0.25, 8.0],
    "high_freq_factor": [2.0],
    "partial_rotary_factor": [0.25, 0.75, 2.0],
    "original_max_position_embeddings": [12],
    "attention_factor": [1.5],
    "beta_fast": [4.0],
    "beta_slow": [0.25],
    "truncate": [False],
    "mscale": [0.5],
    "mscale_all_dim": [0.5],
    "short_factor": [[2.0, 1.0, 1.0]],
    "long_factor": [[2.0, 1.0, 1.0]],
    "mrope_section": [[1, 1, 0]],
    "mrope_interleaved": [False],
}
# Keys that no value may make jaxpriv refuse, and none may change a score.
HARMLESS = {
    key
    for keys in {
        "training": "attn_pdrop embd_pdrop resid_pdrop dropout attention_dropout hidden_dropout layerdrop "
        "attention_probs_dropout_prob hidden_dropout_prob initializer_range init_std sinusoidal_pos_embds "
        "gradient_checkpointing",
        "other heads and layers": "id2label label2id num_labels problem_type classifier_dropout qa_dropout "
        "seq_classif_dropout summary_activation summary_first_dropout summary_proj_to_labels summary_type "
        "summary_use_proj add_cross_attention mtp_layer_types mlp_layer_types vision_aspect_ratio vision_feature_layer "
        "vision_feature_select_strategy backbone_config experts_implementation _experts_implementation "
        "_experts_implementation_internal",
        "images": "vision_config boi_token_id eoi_token_id image_token_id image_size initializer_factor "
        "mm_tokens_per_image num_channels patch_size vision_use_head",
        "the same sums, arranged otherwise": "number_of_conv_states "
        "use_cache chunk_size_feed_forward reorder_and_upcast_attn pretraining_tp "
        "base_model_ep_plan base_model_fsdp_plan base_model_pp_plan base_model_tp_plan distributed_config "
        "_attn_implementation _attn_implementation_internal",
        "what a call returns": "return_dict output_attentions _output_attentions output_cross_attentions "
        "output_hidden_states output_scores return_dict_in_generate",
        "decoding, which jaxpriv sets itself": "bos_token_id eos_token_id assistant_confidence_threshold "
        "assistant_lookbehind bad_words_ids begin_suppress_tokens diversity_penalty do_sample early_stopping "
        "encoder_no_repeat_ngram_size encoder_repetition_penalty epsilon_cutoff eta_cutoff "
        "exponential_decay_length_penalty forced_bos_token_id forced_eos_token_id length_penalty max_length min_length "
        "no_repeat_ngram_size num_assistant_tokens num_assistant_tokens_schedule num_beam_groups num_beams "
        "num_return_sequences remove_invalid_values repetition_penalty suppress_tokens target_lookbehind temperature "
        "top_k top_p typical_p",
        "bookkeeping": "architectures transformers_version name_or_path _name_or_path _commit_hash _auto_class "
        "_is_quantized _post_init_done is_heterogeneous sub_configs ignore_keys_at_rope_validation embed_dim num_heads "
        "allow_global_per_layer_attribute_access",
        "words in the code that are no keys": "_attention_heads _configuration_file _from_auto _from_pipeline _layers "
        "_rope_parameters _token_id _validate_ auto cache_dir code_revision config config_obj default device dynamic "
        "eager encoder encoding file_type force_download from_auto_class full_attention get_gguf_config gguf_file "
        "ignore_keys indent inf kwargs layer_type llama3 load_gguf_checkpoint local_files_only longrope ministral "
        "mistral optional_keys proxies read_gguf_metadata return_tensors return_unused_kwargs revision "
        "single_label_classification sort_keys subfolder timm_wrapper token transformers trust_remote_code user_agent "
        "using_pipeline vocab_file yarn _original_inv_freq inv_freq long_inv_freq seq_len su global local "
        "sliding_attention linear_attention _sliding_window_pattern default_config_kwargs default_config_type qwen3_5 "
        "qwen3_5_vision",
    }.values()
    for key in keys.split()
}


def their_scores(folder, *, masked, context=None):
    """Log-probabilities from one pass; for a decoder also from two, of which the second reads the first's cache."""
    kind = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    model, ids = (
        kind.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False),
        torch.tensor([TEXT[:context]]),
    )
    with torch.no_grad():
        passes = [model(ids, return_dict=True).logits]
        if not masked:
            cache = transformers.DynamicCache(config=model.config)
            parts = [model(part, cache=cache, use_cache=True, return_dict=True).logits for part in ids.split(9, 1)]
            passes.append(torch.cat(parts, 1))
    return [each[0].log_softmax(-1).numpy() for each in passes]


@functools.cache
def keys_read(name):
    run = functools.partial(their_scores, language.FIXTURES / name, masked=name in language.MASKED)
    run()  # So that no import is watched.
    with (
        watching.attributes_read(transformers.PreTrainedConfig) as attributes,
        watching.words_in_code(r"(transformers|models/\w+)/(configuration_\w+|modeling_rope_utils)\.py") as words,
    ):
        run()
    return attributes | words | set(transformers.AutoConfig.from_pretrained(language.FIXTURES / name).attribute_map)


def edited(values, key, value):
    return {each: values[each] for each in values if each != key} | ({} if value is ABSENT else {key: value})


def changes(name, config):
    """A key, its new value, and the config with that change. A nested config is changed inside, and in its tying."""
    if "text_config" in config:
        for key, value, text in changes(name, config["text_config"]):
            yield key, value, config | {"text_config": text}
        for value in (False, True, ABSENT):
            yield "tie_word_embeddings", value, edited(config, "tie_word_embeddings", value)
        return
    for key, values in DECISIVE.items():
        yield from ((key, value, edited(config, key, value)) for value in (*values, None, ABSENT))
    if rope := config.get("rope_parameters"):
        for key, values in IN_ROPE.items():
            for value in (*values, None, ABSENT):
                yield f"rope {key}", value, config | {"rope_parameters": edited(rope, key, value)}
                if _FULL in rope:
                    by_kind = rope | {_FULL: edited(rope[_FULL], key, value)}
                    yield f"rope {key} in full attention", value, config | {"rope_parameters": by_kind}
        for key in sorted(IN_ROPE.keys() | {"rotary_pct", "rotary_emb_base", "default_theta"}):
            older = edited(config, "rope_parameters", ABSENT) | {"rope_scaling": edited(rope, key, ABSENT)}
            for value in DECISIVE.get(key) or IN_ROPE[key]:
                yield f"{key} beside rope_scaling", value, older | {key: value}
    for key in sorted(keys_read(name) - DECISIVE.keys()):
        usual = config.get(key)
        other = not usual if isinstance(usual, bool) else 0.5 if isinstance(usual, float) else 1
        yield key, other, config | {key: other}


@pytest.mark.parametrize("name", MODELS)
def test_every_key_that_is_read_is_classed(name):
    assert keys_read(name) >= {"transformers_weights", "configuration_files", "is_causal", "tie_word_embeddings"}
    assert keys_read(name) - DECISIVE.keys() - IN_ROPE.keys() - HARMLESS == set()


def test_every_family_is_watched():
    kinds = {language.BASES[name][0] if name in language.BASES else name for name in MODELS}
    assert kinds == {*DECODERS, *MASKED_MODELS}


@pytest.mark.parametrize("name", MODELS)
def test_each_change_gives_the_same_scores_or_a_refusal(name, tmp_path):
    transformers.logging.disable_progress_bar()
    masked, folder = name in language.MASKED, shutil.copytree(language.FIXTURES / name, tmp_path / name)
    families, config = MASKED_MODELS if masked else DECODERS, json.loads((folder / "config.json").read_text())
    ours, tried, compared, faults = {}, set(), set(), []
    for key, value, changed in changes(name, config):
        if (text := json.dumps(changed, sort_keys=True)) in tried:
            continue
        tried.add(text)
        (folder / "config.json").write_text(text)
        try:
            family, shape = read_architecture(folder, families)
            if (family.prefix, shape) not in ours:
                ours[family.prefix, shape] = language.log_probs(
                    load_checkpoint(folder, families), TEXT[: shape.context]
                )
        except InputError as error:
            faults += [f"{key} = {value} is refused: {error}"] if key in HARMLESS else []
            continue
        try:
            theirs = their_scores(folder, masked=masked, context=shape.context)
        except Exception:  # transformers has no model to agree with.
            continue
        found = ours[family.prefix, shape]
        # Such a window acts only through the cache. Tuning and scoring take one pass.
        theirs = theirs[:1] if any(map(changed.get, family.cache_windows)) else theirs
        gap = max(np.abs(each[: len(found)] - found).max() for each in theirs)
        faults += [] if gap < 1e-4 else [f"{key} = {'absent' if value is ABSENT else value} is off by {gap:.2g}"]
        compared.add(shape)
    assert faults == []
    assert len(compared) >= 4
