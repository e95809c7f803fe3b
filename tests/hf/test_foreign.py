"""Folders from other tools are refused for their true cause. `parity/test_advice.py` follows the advice."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxpriv import InputError
from jaxpriv.language.hf.adapter_config import read_adapter_config
from jaxpriv.language.hf.checkpoint import read_architecture
from jaxpriv.language.hf.tensors import open_adapter
from tests.language import FIXTURES, copy_of


@pytest.fixture
def adapter(tmp_path):
    return shutil.copytree(FIXTURES / "llama-lora", tmp_path / "checkpoint-9")


def test_unsloths_notes_change_nothing(adapter):
    plain, path = read_adapter_config(adapter), adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"unsloth_training_method": "qlora"}))
    assert read_adapter_config(adapter) == plain


def test_mlxs_files_are_named_as_such(adapter, tmp_path):
    (adapter / "adapter_config.json").write_text('{"fine_tune_type": "lora", "lora_parameters": {"rank": 4}}')
    with pytest.raises(InputError, match=r"mlx_lm\.fuse"):
        read_adapter_config(adapter)
    with pytest.raises(InputError, match=r"mlx_lm\.convert"):
        read_architecture(copy_of("llama", tmp_path, config={"quantization": {"group_size": 64, "bits": 4}}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda key, values: {}, "no tensor.*ZeRO-3"),
        (lambda key, values: {key: np.zeros(0, np.float32)}, "are empty.*ZeRO-3"),
        (lambda key, values: {key: values.ravel()}, "flat pieces.*FSDP"),
        (lambda key, values: {key.replace(".layers.", "._orig_mod.layers."): values}, "torch.compile"),
    ],
)
def test_a_faulty_save_is_not_blamed_on_the_base(adapter, change, cause):
    path = adapter / "adapter_model.safetensors"
    save_file({new: each for pair in load_file(path).items() for new, each in change(*pair).items()}, path)
    with pytest.raises(InputError, match=cause):
        open_adapter(adapter)


def test_a_trainers_output_folder_points_to_its_checkpoints(adapter):
    with pytest.raises(InputError, match=f"Give one of the folders in it: {adapter}"):
        read_adapter_config(adapter.parent)
