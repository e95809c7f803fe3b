import json

import jax
import numpy as np
import pytest

from jaxpriv import InputError
from jaxpriv.language.hf import tensors
from jaxpriv.language.hf.checkpoint import load_checkpoint
from jaxpriv.language.hf.families.catalog import DECODERS
from tests.language import BASES, FIXTURES, TRACKED, check_gradients, check_tokens, copy_of, load, slow_unless


def expected(name):
    return np.load(FIXTURES / name / "expected.npz")


# The tests of adapters score the tracked bases too.
@pytest.mark.parametrize("name", slow_unless(BASES, *BASES.keys() - TRACKED))
@pytest.mark.optimised
def test_predictions_match_transformers(name):
    check_tokens(*load(FIXTURES / name), expected(name))


def test_every_family_has_a_fixture():
    assert {kind for kind, _, _ in BASES.values()} == set(DECODERS)


@pytest.mark.parametrize("name", ["gpt2", "llama-3", *slow_unless(["gemma2", "qwen3.5"])])
def test_a_whole_models_gradients_match_pytorch(name):
    check_gradients(*load(FIXTURES / name), expected(name))


def test_weights_keep_their_stored_type_when_read_in_blocks(monkeypatch):
    whole = load_checkpoint(FIXTURES / "llama-3")
    monkeypatch.setattr(tensors, "_BLOCK_ENTRIES", 50)
    assert len(whole.hashes) > 2
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(whole.variables)} == {"bfloat16"}
    jax.tree.map(np.testing.assert_array_equal, whole.variables, load_checkpoint(FIXTURES / "llama-3").variables)
    check_tokens(*load(FIXTURES / "gpt2"), expected("gpt2"))


@pytest.mark.parametrize(
    "edit",
    [
        lambda found: {key.removeprefix("transformer."): value for key, value in found.items()},
        lambda found: found | {"transformer.h.0.attn.bias": np.ones((1, 1, 4, 4), bool)},
        lambda found: found | {"lm_head.weight": found["transformer.wte.weight"].copy()},
        lambda found: {key.replace("transformer.wte", "lm_head"): value for key, value in found.items()},
    ],
    ids=["no prefix", "a stored mask", "both tied tensors", "only the head"],
)
def test_other_layouts_give_the_same_model(edit, tmp_path):
    model, _ = load(copy_of("gpt2", tmp_path, tensors=edit))
    assert model.architecture.tied
    check_tokens(model, model, expected("gpt2"))


def test_a_stored_head_that_differs_is_not_tied(tmp_path):
    check_tokens(*load(copy_of("llama", tmp_path, config={"tie_word_embeddings": True})), expected("llama"))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("qwen3", {"rope_parameters": None, "rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 2}}),
        ("neox", {"rope_parameters": None, "rotary_pct": 0.5, "rotary_emb_base": 10000}),
        ("qwen2", {"layer_types": None}),
    ],
)
def test_older_spellings_of_a_config_give_the_same_model(name, config, tmp_path):
    check_tokens(*load(copy_of(name, tmp_path, config=config)), expected(name))


@pytest.mark.parametrize(
    ("config", "edit", "message"),
    [
        ({"model_type": "mamba"}, None, "model_type is 'mamba'"),
        ({"quantization_config": {"bits": 4}}, None, "quantization_config"),
        ({"rope_scaling": {"rope_type": "proportional"}}, None, "'proportional'"),
        ({"hidden_act": "xielu"}, None, "'hidden_act' is 'xielu'"),
        ({"hidden_size": "16"}, None, "'hidden_size' must be a whole number"),
        ({"intermediate_size": 32}, None, r"has the shape \(\d+, \d+\), and config.json implies"),
        ({"num_hidden_layers": 3}, None, r"missing: model\.layers\.2"),
        ({"num_hidden_layers": 1}, None, r"no place in the model: model\.layers\.1"),
        ({}, lambda found: {key: found[key] for key in found if "lm_head" not in key}, "missing: lm_head.weight"),
        ({}, lambda found: found | {"model.norm.weight": np.full(16, np.nan, "f4")}, "model.norm.weight holds NaN"),
        ({}, lambda found: found | {"model.norm.weight": np.ones(16, "i1")}, "has the type I8"),
    ],
)
def test_what_cannot_be_loaded_exactly_is_refused_by_name(config, edit, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_checkpoint(copy_of("llama", tmp_path, config=config, tensors=edit))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole safetensors file"),
        (lambda path: path.write_text("version https://git-lfs.example/spec/v1\n"), "git lfs pull"),
        (lambda path: path.rename(path.with_name("pytorch_model.bin")), "never opened"),
    ],
)
def test_a_damaged_or_pickled_file_is_refused(spoil, message, tmp_path):
    spoil(copy_of("gpt2", tmp_path) / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "gpt2")


@pytest.mark.parametrize(("shard", "message"), [("../a.safetensors", "plain file names"), ("a", "a is missing")])
def test_an_index_names_files_beside_it(shard, message, tmp_path):
    folder = copy_of("llama-3", tmp_path)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": shard}}))
    with pytest.raises(InputError, match=message):
        load_checkpoint(folder)
