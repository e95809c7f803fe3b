"""Every option of PEFT's configs, and every way to tune a head and its embeddings: PEFT's scores, or a refusal."""

import dataclasses
import itertools
import json
import shutil

import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load_file, save_file

from jaxpriv import InputError
from jaxpriv.adapters.engines.native import load_tuned
from jaxpriv.language.hf.checkpoint import load_checkpoint
from parity import oracle
from parity.fixtures import scrambled
from tests import language

pytestmark = pytest.mark.filterwarnings("ignore")

TEXT = language.TEXTS[1]
SOME, OTHERS = TEXT[:3], TEXT[2:6]
_STARTS = ["gaussian", "eva", "orthogonal", "mica", "nora", "pissa", "olora", "OLoRA", False]
# For each option of a LoRA, the values to try. Each is also left out, and made null.
VALUES = {
    key: values
    for keys, values in {
        "r lora_alpha qalora_group_size": [1],
        "lora_dropout": [0.5],
        "fan_in_fan_out use_rslora use_dora lora_bias use_qalora ensure_weight_tying inference_mode": [False, True],
        "target_modules": ["all-linear", "ALL-LINEAR", ["q_proj"], r".*\.[qv]_proj", ["q_proj", "v_proj", "lm_head"]],
        "exclude_modules": [["v_proj"], r".*\.1\..*", ["self_attn"]],
        "modules_to_save": [[], ["norm"], ["lm_head"], ["v_pro."], ["mlp"]],
        "layers_to_transform": [[], 0, [1], [0, 1]],
        "layers_pattern": ["layers", ["h"], ["h", "layers"]],
        "rank_pattern alpha_pattern": [{"v_proj": 1}, {r"1\..*": 2}],
        "bias": ["none", "all", "lora_only"],
        "init_lora_weights": _STARTS,
        "trainable_token_indices": [SOME, SOME[::-1], [SOME[0]] * 3, {"embed_tokens": SOME}, {"tokens": SOME}],
        "layer_replication": [[], [[1, 2], [0, 1]]],
        "alora_invocation_tokens": [[], TEXT[4:6]],
        "target_parameters": [[], ["mlp.up_proj.weight"]],
        "megatron_config loftq_config eva_config corda_config astra_config lora_ga_config runtime_config "
        "velora_config monteclora_config use_bdlora arrow_config kasa_config": [{}],
        "auto_mapping": [{"base_model_class": "LlamaForCausalLM", "parent_library": "transformers"}],
        "task_type": ["FEATURE_EXTRACTION"],
        "peft_type": ["ADALORA", "LOHA"],
        "base_model_name_or_path revision peft_version megatron_core": ["0.1.0"],
    }.items()
    for key in keys.split()
}
PROMPT_VALUES = {
    "num_virtual_tokens": [2],
    "num_transformer_submodules": [2],
    "token_dim": [8],
    "num_attention_heads": [1],
    "num_layers": [1],
    "prompt_tuning_init": ["SAMPLE_VOCAB"],
    "prompt_tuning_init_text": ["words"],
    "tokenizer_name_or_path": ["elsewhere"],
    "tokenizer_kwargs": [{}],
    "peft_type": ["PREFIX_TUNING"],
    "modules_to_save": [["norm"]],
} | {
    key: VALUES[key]
    for key in ("task_type", "auto_mapping", "base_model_name_or_path", "revision", "peft_version", "inference_mode")
}


def outcome(base, adapter):
    """`refused`, `same`, `fails in PEFT`, or how far the scores are apart."""
    try:
        ours = language.log_probs(load_tuned(load_checkpoint(base), adapter, whole=False), TEXT)
    except InputError:
        return "refused"
    try:
        model = peft.PeftModel.from_pretrained(oracle.load(base), adapter).eval()
        theirs = oracle.log_probs(model, TEXT)[1 - len(TEXT) :].numpy()
    except Exception:
        return "fails in PEFT"
    gap = np.abs(ours[:-1] - theirs).max()
    return "same" if gap < 1e-4 else f"off by {gap:.2g}"


def faults(outcomes):
    return {name: each for name, each in outcomes.items() if each.startswith("off")}


def outcomes_of_changes(base, adapter, values):
    path = adapter / "adapter_config.json"
    config = json.loads(path.read_text())
    changed = {f"no {key}": {each: config[each] for each in config if each != key} for key in values}
    changed |= {f"{key} = {each}": config | {key: each} for key in values for each in (*values[key], None)}
    outcomes = {"unchanged": outcome(base, adapter)}
    for name, content in changed.items():
        if content != config:
            path.write_text(json.dumps(content))
            outcomes[name] = outcome(base, adapter)
    return outcomes


@pytest.mark.parametrize(("kind", "values"), [(peft.LoraConfig, VALUES), (peft.PromptTuningConfig, PROMPT_VALUES)])
def test_every_option_is_classed(kind, values):
    """PEFT drops any key that is no field of its config."""
    assert {field.name for field in dataclasses.fields(kind)} - values.keys() == set()


@pytest.mark.parametrize("name", ["llama-lora", "tokens", "dora", "all-biases", "saved-tied", "tied-embedding"])
def test_each_change_to_a_lora_gives_the_same_scores_or_a_refusal(name, tmp_path):
    adapter = shutil.copytree(language.FIXTURES / name, tmp_path / name)
    outcomes = outcomes_of_changes(language.FIXTURES / language.ADAPTERS[name][0], adapter, VALUES)
    assert (faults(outcomes), outcomes["unchanged"], outcomes["lora_alpha = 1"]) == ({}, "same", "same")


def test_each_change_to_a_soft_prompt_gives_the_same_scores_or_a_refusal(tmp_path):
    base, config = language.FIXTURES / "llama", peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)
    peft.get_peft_model(oracle.load(base), config).save_pretrained(tmp_path)
    outcomes = outcomes_of_changes(base, tmp_path, PROMPT_VALUES)
    assert (faults(outcomes), outcomes["unchanged"]) == ({}, "same")


@pytest.mark.parametrize(
    ("name", "tied", "embed", "inner"),
    [
        ("qwen2", True, "embed_tokens", "q_proj"),
        ("gpt2", True, "wte", "c_attn"),
        ("llama", False, "embed_tokens", "q_proj"),
        pytest.param("llama", True, "embed_tokens", "q_proj", id="tied in the config alone"),
    ],
)
def test_every_way_to_tune_a_head_and_its_embeddings(name, tied, embed, inner, tmp_path):
    base, outcomes = language.copy_of(name, tmp_path, config={"tie_word_embeddings": tied}), {}
    ways = ("frozen", "lora", "saved", "some tokens", "other tokens")
    for of_embed, of_head, ensured, whole in itertools.product(ways[:-1], ways, (False, True), (False, True)):
        chosen = {embed: of_embed, "lm_head": of_head}
        tokens = {key: SOME if way == "some tokens" else OTHERS for key, way in chosen.items() if "tokens" in way}
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=2,
            target_modules=[inner, *(key for key in chosen if chosen[key] == "lora")],
            modules_to_save=[key for key in chosen if chosen[key] == "saved"] or None,
            trainable_token_indices=tokens or None,
            ensure_weight_tying=ensured,
        )
        case = f"{of_embed} embeddings, {of_head} head, ensured {ensured}, saved whole {whole}"
        torch.manual_seed(0)
        try:
            model = scrambled(peft.get_peft_model(oracle.load(base), config), 0.15)
            oracle.log_probs(model, TEXT)
            model.save_pretrained(tmp_path / case, save_embedding_layers=whole)
        except Exception:  # PEFT cannot tune this.
            continue
        outcomes[case] = outcome(base, tmp_path / case)
    assert faults(outcomes) == {}
    for of_embed, of_head in itertools.product(("frozen", "some tokens"), ("frozen", "some tokens", "other tokens")):
        assert outcomes[f"{of_embed} embeddings, {of_head} head, ensured False, saved whole False"] == "same"


@pytest.mark.parametrize("name", ["qwen2-lora", "tokens", "saved-table", "saved-tied", "tied-embedding"])
def test_a_stray_tensor_under_any_name_gives_the_same_scores_or_a_refusal(name, tmp_path):
    base, adapter = language.FIXTURES / "qwen2", shutil.copytree(language.FIXTURES / name, tmp_path / name)
    path, random, outcomes = adapter / "adapter_model.safetensors", np.random.default_rng(0), {}
    tensors = load_file(path)
    table = (language.VOCABULARY, 16)
    shapes = {"lm_head": table, "model.lm_head": table, "model.embed_tokens": table, "model.norm": (16,)}
    shapes["model.layers.0.self_attn.q_proj"] = (16, 16)
    strays = {key: values.shape for key, values in tensors.items() if "layers" not in key}
    for module, wrapper in itertools.product(shapes, ("", "base_layer.", "token_adapter.base_layer.")):
        strays[f"base_model.model.{module}.{wrapper}weight"] = shapes[module]
    strays["base_model.model.lm_head.token_adapter.trainable_tokens_delta"] = (3, 16)
    for key, shape in strays.items():
        save_file(tensors | {key: random.normal(0, 0.3, shape).astype("f4")}, path)
        outcomes[key] = outcome(base, adapter)
    assert (faults(outcomes), outcomes["base_model.model.model.norm.weight"]) == ({}, "same")
