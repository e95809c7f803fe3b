import json
import shutil

import jax.numpy as jnp
import jsonschema
import numpy as np
import pytest

import jaxpriv
from tests.cases import command
from tests.commands.test_tune import SCHEMA
from tests.language import FIXTURES, copy_of, made_up_texts

SCALED = [f"transformer.h.{layer}.attn.c_proj.weight" for layer in (0, 1)]


def rounded(dtype):
    return lambda tensors: {key: values.astype(dtype) for key, values in tensors.items()}


def scaled(factor, then=lambda tensors: tensors):
    return lambda tensors: then(tensors | {key: np.float32(factor) * tensors[key] for key in SCALED})


def check(folder, base=None, trusted=None, config=None, **options):
    copies = copy_of("gpt2", folder / "a", tensors=base, config=config), copy_of("gpt2", folder / "b", tensors=trusted)
    report = jaxpriv.check_base(*copies, folder / "out", **options)
    jsonschema.validate(report.to_dict(), SCHEMA)
    assert jaxpriv.gate(folder / "out") == report
    return report


@pytest.mark.parametrize(
    ("base", "trusted"), [(jnp.bfloat16, "f4"), ("f2", "f4"), ("f4", jnp.bfloat16), (jnp.bfloat16, "f2"), ("f4", "f4")]
)
def test_rounding_to_16_bits_is_no_change(tmp_path, base, trusted):
    report = check(tmp_path, rounded(base), rounded(trusted))
    assert (report.verdict, report.changed_tensors) == ("pass", [])


@pytest.mark.parametrize(
    "change", [scaled(0.1), scaled(0.1, rounded(jnp.bfloat16)), scaled(1.0005, rounded("f2")), scaled(0)]
)
def test_exactly_the_scaled_tensors_are_named_even_below_the_size_of_rounding(tmp_path, change):
    report = check(tmp_path, change)
    assert (report.verdict, report.changed_tensors) == ("fail", SCALED)


def test_a_scale_and_the_losses_are_measured(tmp_path):
    report = check(tmp_path, scaled(0.1), data=made_up_texts(9))
    own = report.base_check.changed[0]
    assert (own.distance, own.cosine, own.scale) == pytest.approx((0.9, 1, 0.1))
    assert "'out weight' were scaled by about 0.1" in report.reasons[1]
    (loss,) = report.base_check.losses
    assert 0 < abs(loss.base - loss.trusted) < 1


def test_a_changed_setting_fails_and_other_key_names_do_not(tmp_path):
    def bare(tensors):
        return {key.removeprefix("transformer."): values for key, values in tensors.items()}

    assert check(tmp_path / "names", bare).verdict == "pass"
    report = check(tmp_path, config={"scale_attn_weights": False})
    assert (report.verdict, report.base_check.settings) == ("fail", ["attention_scales"])


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"num_attention_heads": 4}, "heads"),
        ({"tie_word_embeddings": False}, "tied"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "auto_map"),
        ({"sliding_window": 4}, "sliding_window"),
    ],
)
def test_equal_tensors_that_transformers_would_load_as_another_model_fail(tmp_path, config, key):
    def with_a_head(tensors):
        return tensors | {"lm_head.weight": tensors["transformer.wte.weight"].copy()}

    report = check(tmp_path, with_a_head, config=config)
    assert (report.verdict, report.changed_tensors, report.base_check.settings[0]) == ("fail", [], key)


@pytest.mark.parametrize("side", [0, 1])
def test_a_copy_that_transformers_would_load_from_other_files_is_refused(tmp_path, side):
    copies = [copy_of("gpt2", tmp_path / name) for name in "ab"]
    shutil.copytree(FIXTURES / "gpt2-lora", copies[side], dirs_exist_ok=True)
    with pytest.raises(jaxpriv.InputError, match="would load the adapter too"):
        jaxpriv.check_base(*copies)
    copies[side] = copy_of("gpt2", tmp_path / "c", config={"transformers_weights": "other.safetensors"})
    with pytest.raises(jaxpriv.InputError, match="transformers_weights"):
        jaxpriv.check_base(*copies)


@pytest.mark.parametrize(
    "change",
    [
        lambda rules: rules["model"].update(ignore_merges=True),
        lambda rules: rules["added_tokens"][1].update(lstrip=True),
    ],
)
def test_a_tokenizer_with_the_same_vocabulary_that_splits_otherwise_fails(tmp_path, change):
    copies = [copy_of("llama", tmp_path / name) for name in "ab"]
    rules = json.loads((copies[0] / "tokenizer.json").read_text())
    change(rules)
    (copies[0] / "tokenizer.json").write_text(json.dumps(rules))
    assert jaxpriv.check_base(*copies).base_check.settings == ["tokenizer"]


def test_the_command_refuses_two_different_models(tmp_path):
    done = command(
        "check-base",
        "--base",
        copy_of("gpt2", tmp_path),
        "--trusted",
        copy_of("opt", tmp_path),
        "--out",
        tmp_path / "out",
    )
    assert (done.returncode, "different families" in done.stderr, (tmp_path / "out").exists()) == (2, True, False)
