"""Keys and files that change what transformers loads. `parity/test_config_keys.py` tries all that it reads."""

import json
import shutil

import numpy as np
import pytest

from jaxpriv import InputError, audit_adapter
from jaxpriv.language.hf.adapter import apply_adapter
from jaxpriv.language.hf.adapter_config import read_adapter_config
from jaxpriv.language.hf.checkpoint import load_checkpoint, read_architecture
from jaxpriv.language.hf.export import model_files
from jaxpriv.language.hf.families.catalog import DECODERS, MASKED_MODELS
from tests.language import EDITS, FIXTURES, MASKED_TEXT, copy_of, edited_copy, log_probs, made_up_texts

FAMILIES = DECODERS | MASKED_MODELS
TEXTS = made_up_texts(8)


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_folder_gives_the_scores_that_transformers_gives(name, tmp_path):
    base, adapter = edited_copy(name, tmp_path)
    model = load_checkpoint(base, FAMILIES)
    model = apply_adapter(model, adapter, read_adapter_config(adapter)) if adapter else model
    expected = np.load(FIXTURES / "edits/expected.npz")[name]
    np.testing.assert_allclose(log_probs(model, MASKED_TEXT)[-1], expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("llama", "is_causal", False),
        ("gpt2", "is_causal", None),
        ("bert", "is_causal", True),
        ("bert", "is_decoder", True),
        ("roberta", "hidden_act", "relu"),
        ("opt", "layer_norm_elementwise_affine", False),
        ("llama", "layer_types", ["sliding_attention", "full_attention"]),
        ("qwen2", "layer_types", ["chunked_attention", "full_attention"]),
        ("qwen2", "rope_parameters", {"full_attention": {"rope_theta": 9}}),
        ("qwen3", "partial_rotary_factor", 0.5),
        ("neox", "head_dim", 64),
        ("llama", "head_dim", 5),
        ("llama", "transformers_weights", "other.safetensors"),
        ("llama-3", "transformers_weights", "model.safetensors"),
        ("llama", "configuration_files", ["config.4.0.0.json"]),
        ("llama", "attn_implementation", "lab/kernel"),
        ("llama", "attribute_map", {"rms_norm_eps": "initializer_range"}),
        ("llama", "per_layer_config", {"0": {"rms_norm_eps": 0.5}}),
        ("llama", "dtype", "float8_e4m3fn"),
        ("llama", "__dict__", {}),
    ],
)
def test_a_key_that_makes_another_model_is_refused_by_name(name, key, value, tmp_path):
    with pytest.raises(InputError, match=f"config.json: .*'{key}'"):
        read_architecture(copy_of(name, tmp_path, config={key: value}), FAMILIES)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("gpt2", {"_num_labels": 1, "n_ctx": 1024, "task_specific_params": {"text-generation": {"max_length": 50}}}),
        ("llama", {"is_llama_config": True, "rope_interleaved": False, "rope_scaling": None, "pretraining_tp": 2}),
        ("llama", {"is_causal": True, "sliding_window": None, "partial_rotary_factor": 1.0, "torch_dtype": "float16"}),
        ("llama", {"transformers_weights": "model.safetensors", "auto_map": {"AutoModel": "own.Embedder"}}),
        ("llama", {"sliding_window": 4, "auto_map": {"AutoModelForCausalLM": "own.Model"}}),
        ("qwen3", {"sliding_window": 4, "use_sliding_window": False, "max_window_layers": 0, "layer_types": None}),
        ("neox", {"_attn_implementation_autoset": True, "is_encoder_decoder": False, "rope_theta": 9}),
    ],
)
def test_harmless_keys_change_nothing(name, config, tmp_path):
    assert read_architecture(copy_of(name, tmp_path, config=config)) == read_architecture(FIXTURES / name)


def test_qwen_has_the_usual_window_if_the_key_is_missing_and_none_if_it_is_null(tmp_path):
    path = copy_of("qwen2", tmp_path, config={"sliding_window": None, "layer_types": None}) / "config.json"
    assert read_architecture(path.parent)[1].windows == ()
    path.write_text(
        json.dumps({key: value for key, value in json.loads(path.read_text()).items() if value is not None})
    )
    assert read_architecture(path.parent)[1].windows == (160, 4096)


@pytest.mark.parametrize(
    ("file", "message"),
    [("adapter_config.json", "the adapter too"), ("shard-00001-model-00001-of-00001.safetensors", "distributed")],
)
def test_a_file_that_transformers_would_prefer_is_refused(file, message, tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / file).write_text("{}")
    with pytest.raises(InputError, match=message):
        load_checkpoint(folder)


def test_an_adapter_beside_its_base_is_audited_only_when_it_is_the_one_given(tmp_path, one_device):
    def audit(base, adapter=None, **given):
        return audit_adapter(base, adapter, TEXTS[:4], TEXTS[4:], attacks=["loss"], progress=False, **given)

    alone, adapter = copy_of("gpt2", tmp_path / "alone"), FIXTURES / "gpt2-lora"
    both = shutil.copytree(adapter, copy_of("gpt2", tmp_path / "both"), dirs_exist_ok=True)
    assert audit(both, both).subjects[0].utility == audit(alone, adapter).subjects[0].utility
    for base, given in ((both, {"adapter": adapter}), (alone, {"model": both}), (both, {"model": both})):
        with pytest.raises(InputError, match="the adapter too"):
            audit(base, **given)


@pytest.mark.parametrize(("loader", "limits"), [("AutoModelForCausalLM", [(True, True)]), ("AutoModel", [])])
def test_code_that_would_replace_the_model_limits_a_pass(loader, limits, tmp_path, one_device):
    base = copy_of("gpt2", tmp_path, config={"auto_map": {loader: "own.Model"}})
    report = audit_adapter(base, FIXTURES / "gpt2-lora", TEXTS[:4], TEXTS[4:], attacks=["loss"], progress=False)
    assert [(each.passed, each.limits_a_pass) for each in report.checks if each.name == "own_code"] == limits


def test_one_file_wins_over_an_index_a_variant_and_a_pickle_as_in_transformers(tmp_path):
    folder = copy_of("llama", tmp_path)
    for path in (FIXTURES / "llama-3").glob("model*"):
        shutil.copy(path, folder)
    for name in ("pytorch_model.bin", "model.fp16.safetensors"):
        (folder / name).write_text("other weights")
    assert list(load_checkpoint(folder).hashes) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("llama", "model.norm.weight", "model.norm.gamma"), ("neox", "embed_out.weight", "gpt_neox.embed_out.weight")],
)
def test_a_tensor_under_a_name_that_transformers_would_not_find_is_missing(name, old, new, tmp_path):
    folder = copy_of(name, tmp_path, tensors=lambda found: {key.replace(old, new): found[key] for key in found})
    with pytest.raises(InputError, match=f"missing: .*no place in the model: {new}"):
        load_checkpoint(folder)


def test_an_exported_config_does_not_name_the_bases_file(tmp_path):
    folder = copy_of("llama-3", tmp_path, config={"transformers_weights": "model.safetensors.index.json"})
    files = dict(model_files(load_checkpoint(folder), folder))
    assert ("model.safetensors" in files, b"transformers_weights" in files["config.json"]) == (True, False)
