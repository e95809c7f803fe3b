"""Tuning and generation in each family against what PyTorch stored, and the configs as they are published."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load as load_tensors

from jaxpriv import InputError
from jaxpriv.compute import accelerated
from jaxpriv.language.generation import Frame, generate
from jaxpriv.language.hf.checkpoint import load_checkpoint, read_architecture
from jaxpriv.language.hf.export import lora_files, model_files
from jaxpriv.language.hf.prompts import embeddings
from jaxpriv.language.hf.tensors import open_checkpoint
from jaxpriv.language.scoring import base_cache
from jaxpriv.language.transformer import Transformer
from jaxpriv.tuning.settings import LoraSettings
from jaxpriv.tuning.trainable import adapted_modules
from tests import tracking
from tests.language import FIXTURES, TEXTS, TRACKED, check_tokens, copy_of, load, per_token, slow_unless


def expected(name):
    return np.load(FIXTURES / f"{name}-lora/expected.npz")


@pytest.mark.parametrize("name", slow_unless(TRACKED, "gemma2"))
def test_twenty_steps_track_peft(name, one_device):
    tuning = tracking.lora_tuning(load_checkpoint(FIXTURES / name), tracking.random_examples())
    np.testing.assert_allclose(tracking.our_run(tuning)[1], expected(name)["tuning_losses"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", slow_unless(TRACKED, "qwen3.5"))
def test_greedy_tokens_are_those_of_transformers(name):
    model, _ = load(FIXTURES / name, FIXTURES / f"{name}-lora")
    np.testing.assert_array_equal(generate(model, tracking.PROMPTS, tracking.NEW_TOKENS), expected(name)["greedy"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma2", "qwen3.5"])
def test_a_prompt_and_an_opening_act_as_their_tokens_do(name):
    base, shots, opening = load_checkpoint(FIXTURES / name), TEXTS[2][:7], TEXTS[2][7:9]
    prompted = replace(base, variables=base.variables | {"prompt": {"vectors": embeddings(base, np.array(shots))}})
    joined = np.concatenate([per_token(base, base, [shots + ids])["log_prob"][7:] for ids in TEXTS])
    np.testing.assert_allclose(per_token(prompted, base, TEXTS)["log_prob"], joined, atol=1e-4)
    found = generate(prompted, tracking.PROMPTS, 6, opening=opening, frame=Frame(rows=3, prompt=16, opening=5))
    for prompt, rest in zip(tracking.PROMPTS, found, strict=True):
        assert per_token(base, base, [[*shots, *opening, *prompt, *rest]])["correct"][-6:].all()


def test_a_capped_model_takes_no_path_that_cannot_cap(monkeypatch):
    target, base = load(FIXTURES / "gemma2", FIXTURES / "gemma2-lora")
    assert "not a plain product" in base_cache.obstacle(target, base)
    monkeypatch.setattr(accelerated, "attend", lambda *_: pytest.fail("cuDNN's kernel would drop the cap."))
    ids = np.zeros((1, 8), int)
    jax.eval_shape(Transformer(base.architecture, products="bfloat16").apply, base.variables, ids, ids, ids)


def architecture_of(config, folder):
    (folder / "config.json").write_text(json.dumps(config))
    return read_architecture(folder)[1]


def test_a_nested_config_that_leaves_out_its_defaults_is_filled_in(tmp_path):
    text = {"hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024}
    text["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    found = architecture_of({"model_type": "gemma3", "text_config": text}, tmp_path)
    assert (found.vocabulary, found.heads, found.key_heads, found.head_width, found.tied) == (262_208, 8, 4, 256, True)
    assert found.windows[4:7] == (1024, 131_072, 1024)
    np.testing.assert_allclose([each[64] for each in found.frequencies[4:6]], [1e4**-0.5, 1e6**-0.5 / 8])


def test_longrope_ends_where_transformers_would_change_its_factors():
    assert read_architecture(FIXTURES / "phi3")[1].context == 128


@pytest.mark.parametrize(
    ("name", "config", "key"),
    [
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3-images", {"text_config": {"final_logit_softcapping": 30.0}}, "final_logit_softcapping"),
        ("gemma3-images", {"text_config": {"per_layer_config": {"0": {"head_dim": 4}}}}, "per_layer_config"),
        ("gemma3-images", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("gemma3", {"text_config": {"hidden_size": 8}}, "text_config"),
        ("qwen3.5-images", {"text_config": {"model_type": "llama"}}, "model_type"),
        ("smollm3", {"use_sliding_window": False}, "use_sliding_window"),
        ("phi3", {"rope_parameters": {"rope_type": "longrope", "short_factor": [1.0]}}, "short_factor"),
        ("phi3", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("qwen3.5", {"layer_types": ["linear_attention"] * 4}, "layer_types"),
        ("qwen3.5", {"layer_types": ["linear_attention", *["full_attention"] * 3]}, "layer_types"),
    ],
)
def test_a_setting_that_is_not_honoured_is_refused_by_name(name, config, key, tmp_path):
    with pytest.raises(InputError, match=f"config.json: .*'{key}'"):
        read_architecture(copy_of(name, tmp_path, config=config))


def test_the_remedy_that_spares_up_and_gate_spares_their_fused_module():
    modules = adapted_modules(*read_architecture(FIXTURES / "phi3"), LoraSettings(exclude=("up", "gate")))
    assert set(modules) == {"layers/qkv", "layers/out", "layers/down"}


@pytest.mark.parametrize("name", ["phi3", "gemma3-images", "qwen3.5-images"])
def test_exported_tensors_have_the_names_that_peft_and_transformers_gave_them(name):
    model, _ = load(FIXTURES / name, FIXTURES / f"{name}-lora")
    adapter = load_tensors(dict(lora_files(model, name, rank=2, alpha=3, dropout=0))["adapter_model.safetensors"])
    theirs = load_tensors((FIXTURES / f"{name}-lora/adapter_model.safetensors").read_bytes())
    np.testing.assert_equal(adapter, {key: values for key, values in theirs.items() if "vision_tower" not in key})
    whole = load_tensors(dict(model_files(load_checkpoint(FIXTURES / name), FIXTURES / name))["model.safetensors"])
    assert set(whole) == set(open_checkpoint(FIXTURES / name).names())


@pytest.mark.slow
def test_an_adapter_from_the_class_that_reads_images_gives_the_same_scores(tmp_path):
    def renamed(tensors):
        return {key.replace("model.layers", "model.language_model.layers"): each for key, each in tensors.items()}

    targets = {"target_modules": r"model\.language_model\..*_proj(_\w+)?"}
    adapter = copy_of("qwen3.5-lora", tmp_path, config=targets, tensors=renamed)
    check_tokens(*load(FIXTURES / "qwen3.5", adapter), expected("qwen3.5"))


def test_an_adapter_that_was_tuned_on_images_is_refused(tmp_path):
    adapter = copy_of("gemma3-images-lora", tmp_path, tensors=lambda found: {key: found[key] + 1 for key in found})
    with pytest.raises(InputError, match=r"vision_tower.*lora_B.* outside the language model"):
        load(FIXTURES / "gemma3-images", adapter)
