from dataclasses import replace

import numpy as np
import pytest

from jaxpriv import InputError
from jaxpriv.language import lora
from tests.language import ADAPTERS, FIXTURES, check_gradients, check_tokens, copy_of, load, slow_unless

QUERY = "base_model.model.model.layers.1.self_attn.q_proj"
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
SLOW = {"gemma3-lora", "qwen3.5-images-lora", "scaled-embedding", "one-delta-layer"}


def fixture(name):
    return *load(FIXTURES / ADAPTERS[name][0], FIXTURES / name), np.load(FIXTURES / name / "expected.npz")


@pytest.mark.parametrize("name", slow_unless(ADAPTERS, *ADAPTERS.keys() - SLOW))
def test_predictions_match_peft(name):
    check_tokens(*fixture(name))


@pytest.mark.parametrize(
    "name", ["patterns", "dora", "shifts", "saved-head", "saved-tied", "embedding", "tokens", "tokens-head"]
)
def test_gradients_match_peft(name):
    check_gradients(*fixture(name))


@pytest.mark.parametrize("name", ["dora", "shifts", "embedding"])
def test_merging_changes_no_prediction(name):
    target, base, expected = fixture(name)
    merged = lora.merge(target.variables)
    shape = replace(target.architecture, tied="head" not in merged["params"])
    check_tokens(replace(target, variables=merged, architecture=shape), base, expected)


def test_the_base_is_held_once():
    target, base, _ = fixture("llama-lora")
    assert target.variables["params"]["layers"]["up"]["weight"] is base.variables["params"]["layers"]["up"]["weight"]


def test_a_neox_head_goes_by_either_name(tmp_path):
    older = copy_of(
        "own-biases",
        tmp_path,
        config={"target_modules": ["query_key_value", "embed_out"]},
        tensors=lambda found: {key.replace("lm_head", "embed_out"): value for key, value in found.items()},
    )
    check_tokens(*load(FIXTURES / "neox", older), fixture("own-biases")[2])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *(({"init_lora_weights": start}, f"'{start}'") for start in ("pissa", "pissa_niter_4", "olora", "loftq")),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"target_parameters": ["mlp.experts"]}, "target_parameters"),
        ({"kasa_config": {}}, "kasa_config"),
        ({"target_modules": None}, r"PEFT would ignore the tensor .*lora_A.* to target_modules"),
        ({"exclude_modules": ["q_proj"]}, "PEFT would ignore the tensor .*q_proj"),
        ({"modules_to_save": ["q_pro."]}, "PEFT would ignore the tensor .*q_proj"),
        ({"layers_to_transform": [0], "target_modules": LINEAR}, r"PEFT would ignore the tensor .*layers\.1"),
        ({"layers_to_transform": [0, 1], "layers_pattern": "h", "target_modules": LINEAR}, "PEFT would ignore"),
        ({"layers_to_transform": [0], "target_modules": "all-linear"}, "all-linear.*--engine transformers"),
        ({"layers_pattern": "("}, "no regular expression"),
        ({"use_qalora": True}, "use_qalora"),
        ({"option_of_next_year": 1}, "option_of_next_year"),
        ({"peft_type": "IA3"}, "peft_type is IA3"),
        ({"task_type": "SEQ_CLS"}, "task_type is SEQ_CLS"),
        ({"r": 4}, r"has the shape \(2, \d+\)"),
        ({"peft_type": None}, "no peft_type"),
        ({"r": 10**400}, "every rank"),
        ({"bias": "\ud800"}, "damaged text"),
        ({"r": "2"}, "'r' cannot be '2'"),
        ({"use_rslora": "false"}, "'use_rslora' cannot be"),
        ({"lora_alpha": 0}, "changes nothing"),
        ({"lora_alpha": float("nan")}, "alpha"),
        ({"rank_pattern": {"(": 2}}, "no regular expression"),
        ({"use_dora": True}, "missing: .*lora_magnitude_vector"),
        ({"lora_bias": True}, "missing: .*lora_B.bias"),
        ({"modules_to_save": ["lm_head"]}, "missing: .*lm_head.weight"),
        ({"trainable_token_indices": [4]}, "missing: .*trainable_tokens_delta"),
    ],
)
def test_an_option_that_is_not_honoured_is_refused_by_name(config, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(FIXTURES / "llama", copy_of("llama-lora", tmp_path, config=config))


def without(part):
    return lambda found: {key: value for key, value in found.items() if part not in key}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (without(f"{QUERY}.lora_B"), f"missing: {QUERY}.lora_B.weight"),
        (without(QUERY), f"missing: {QUERY}.lora_A.weight"),
        (without("layers.1."), r"missing: .*layers\.1\."),
        (
            lambda found: {key.removeprefix("base_model."): value for key, value in found.items()},
            "fit no module: model",
        ),
        (lambda found: found | {f"{QUERY}.lora_magnitude_vector": np.ones(16, "f4")}, "fit no module: .*magnitude"),
        (lambda found: {key: value * ("lora_B" not in key) for key, value in found.items()}, "changes nothing"),
        (lambda found: found | {f"{QUERY}.lora_B.weight": np.full((16, 2), np.inf, "f4")}, "diverged"),
        (lambda found: found | {"base_model.model.lm_head.weight": np.ones((340, 16), "f4")}, "vocabulary has grown"),
        (lambda found: found | {f"{QUERY}.weight": np.ones((16, 16), "f4")}, "implies the name .*q_proj.base_layer"),
    ],
)
def test_an_adapter_that_would_be_half_applied_is_refused(edit, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(FIXTURES / "llama", copy_of("llama-lora", tmp_path, tensors=edit))


@pytest.mark.parametrize(
    ("name", "config", "base", "message"),
    [
        ("llama-lora", {}, "gpt2", "does not fit the base"),
        ("llama-lora", {}, "qwen3", "has the shape"),
        ("embedding", {"use_dora": True}, "gpt2", "use_dora on an embedding"),
    ],
)
def test_an_adapter_for_another_base_is_refused(name, config, base, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(FIXTURES / base, copy_of(name, tmp_path, config=config))


@pytest.mark.parametrize(
    ("name", "added", "message"),
    [
        ("saved-tied", {"lm_head.weight": (330, 16)}, "tie the head to the embeddings"),
        ("tied-embedding", {"lm_head.lora_A.weight": (2, 16)}, "tie the head's LoRA"),
        ("tokens", {"lm_head.token_adapter.trainable_tokens_delta": (3, 16)}, "its own differ"),
        ("qwen2-lora", {"lm_head.weight": (330, 16), "model.embed_tokens.weight": (330, 16)}, "two that differ"),
    ],
)
def test_two_tensors_that_peft_would_load_into_one_must_be_equal(name, added, message, tmp_path):
    random = np.random.default_rng(0)
    more = {f"base_model.model.{key}": random.random(shape, "f4") for key, shape in added.items()}
    with pytest.raises(InputError, match=message):
        load(FIXTURES / "qwen2", copy_of(name, tmp_path, tensors=lambda found: found | more))


def test_a_tied_head_that_is_saved_but_not_copied_replaces_the_embeddings_too(tmp_path):
    head = np.random.default_rng(0).random((330, 16), "f4")
    adapter = copy_of("qwen2-lora", tmp_path, tensors=lambda found: found | {"base_model.model.lm_head.weight": head})
    target, _ = load(FIXTURES / "qwen2", adapter)
    assert target.architecture.tied
    np.testing.assert_array_equal(target.variables["params"]["embed"]["weight"], head)


def test_all_linear_targets_every_layer(tmp_path):
    config = {"target_modules": "all-linear"}
    load(FIXTURES / "llama", copy_of("llama-lora", tmp_path / "whole", config=config))
    with pytest.raises(InputError, match=r"missing: .*layers\.1\."):
        load(FIXTURES / "llama", copy_of("llama-lora", tmp_path, config=config, tensors=without("layers.1.")))
