"""Which files and which names of tensors transformers loads, and that the remedies of our refusals work."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxpriv import InputError
from jaxpriv.language.hf.checkpoint import load_checkpoint
from parity import oracle
from tests import language

TEXT = language.TEXTS[1]


def gap(folder, model=None):
    ours = language.log_probs(load_checkpoint(folder), TEXT)[:-1]
    return np.abs(ours - oracle.log_probs(model or oracle.load(folder), TEXT).numpy()).max()


def halved(tensors):
    return {key: values / 2 for key, values in tensors.items()}


@pytest.mark.parametrize("name", ["gpt2", "opt", "llama", "qwen2", "neox"])
def test_a_tensor_under_another_name_is_found_as_transformers_finds_it_or_refused(name, tmp_path):
    folder = language.copy_of(name, tmp_path)
    tensors, prefix = load_file(folder / "model.safetensors"), load_checkpoint(folder).family.prefix
    layouts = {}
    for key in (key for key in tensors if ".1." not in key):
        spellings = {key.removeprefix(prefix), prefix + key, key.replace(".weight", ".gamma")}
        spellings |= {key.replace(".bias", ".beta"), key.replace("embed_out", "lm_head")}
        rest = {each: tensors[each] for each in tensors if each != key}
        layouts |= {f"{key} as {new}": rest | {new: tensors[key]} for new in spellings - {key}}
    table = next(values for values in tensors.values() if len(values) == language.VOCABULARY)
    for key in ("lm_head.weight", f"{prefix}lm_head.weight", "embed_out.weight"):
        layouts[f"with {key}"] = tensors | {key: table / 2}
    for key in ("rotary_emb.inv_freq", "layers.0.self_attn.rotary_emb.inv_freq", "h.0.attn.bias"):
        layouts[f"with {key}"] = tensors | {prefix + key: np.zeros(2, "f4")}
    gaps = {}
    for case, layout in layouts.items():
        save_file(layout, folder / "model.safetensors")
        try:
            gaps[case] = gap(folder)
        except InputError:
            continue
    assert len(gaps) > 10
    assert {case: each for case, each in gaps.items() if each > 1e-4} == {}


def test_one_file_wins_over_an_index_a_variant_and_a_pickle(tmp_path):
    folder = language.copy_of("llama", tmp_path)
    other = oracle.load(language.copy_of("llama", tmp_path / "other", tensors=halved))
    other.save_pretrained(tmp_path / "sharded", max_shard_size="8KB")
    shutil.copytree(tmp_path / "sharded", folder, dirs_exist_ok=True)
    shutil.copy(tmp_path / "other/llama/model.safetensors", folder / "model.fp16.safetensors")
    (folder / "pytorch_model.bin").write_text("other weights")
    assert gap(folder) < 1e-4 < gap(folder, other)
    (folder / "model.safetensors").unlink()
    assert max(gap(folder), gap(folder, other)) < 1e-4


def test_saving_again_gives_the_weights_that_a_config_redirects_to(tmp_path):
    folder = language.copy_of("llama", tmp_path, config={"transformers_weights": "other.safetensors"})
    save_file(halved(load_file(folder / "model.safetensors")), folder / "other.safetensors")
    with pytest.raises(InputError, match="save_pretrained"):
        load_checkpoint(folder)
    model = oracle.load(folder)
    model.save_pretrained(tmp_path / "again")
    assert gap(tmp_path / "again", model) < 1e-4 < gap(language.FIXTURES / "llama", model)


def test_an_adapter_beside_the_weights_is_loaded_by_transformers(tmp_path):
    folder = shutil.copytree(language.FIXTURES / "llama-lora", language.copy_of("llama", tmp_path), dirs_exist_ok=True)
    assert gap(language.FIXTURES / "llama", oracle.load(folder)) > 0.01
    with pytest.raises(InputError, match="the adapter too"):
        load_checkpoint(folder)
