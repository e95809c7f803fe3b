"""Each refusal of an adapter or a base, on both engines. Following its advice must give the right scores."""

import json
import shutil
import subprocess
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import jaxpriv
from tests.language import copy_of, made_up_texts

pytestmark = pytest.mark.filterwarnings("ignore")

TEXTS = [text[:24] for text in made_up_texts(8)]
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


class Case:
    """A base, a tuned model in memory, and the folder in which that is saved."""

    def __init__(self, folder, engine):
        self.folder, self.engine, self.base, self.adapter = folder, engine, folder / "base", folder / "adapter"
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.LlamaConfig(vocab_size=330, initializer_range=0.2, tie_word_embeddings=True, **sizes)
        transformers.LlamaForCausalLM(config).save_pretrained(self.base)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(copy_of("gpt2", folder))
        self.tokenizer.save_pretrained(self.base)
        self.tune()

    def load(self):
        return transformers.AutoModelForCausalLM.from_pretrained(self.base)

    def tune(self, config=None, **lora):
        self.tuned = peft.get_peft_model(self.load(), config or peft.LoraConfig(task_type="CAUSAL_LM", r=2, **lora))
        self.tuned.save_pretrained(self.folder / "untuned")
        with torch.no_grad():
            for weight in self.tuned.eval().parameters():
                weight += 0.1 * torch.randn_like(weight) * weight.requires_grad
        self.tuned.save_pretrained(self.adapter)

    def audit(self, **changes):
        """The members' and non-members' mean log-probabilities."""
        options = {"base": self.base, "adapter": self.adapter, "engine": self.engine, "out": self.folder / "run"}
        jaxpriv.audit_adapter(members=TEXTS[:4], non_members=TEXTS[4:], attacks="loss", **options | changes)
        return np.genfromtxt(self.folder / "run/scores.csv", delimiter=",", names=True)["loss"]

    def is_refused(self, advice, **changes):
        with pytest.raises(jaxpriv.InputError, match=advice):
            self.audit(**changes)

    def scores_rightly(self, **changes):
        expected = []
        for text in TEXTS:
            ids = self.tokenizer(text, return_tensors="pt").input_ids
            with torch.no_grad():
                log_probs = self.tuned(input_ids=ids).logits[0, -ids.shape[1] : -1].log_softmax(-1)
            expected.append(float(log_probs.gather(1, ids[0, 1:, None]).mean()))
        np.testing.assert_allclose(self.audit(**changes), expected, atol=1e-3)


@pytest.fixture(params=["jax", "transformers"])
def case(request, tmp_path):
    return Case(tmp_path, request.param)


def set_keys(path, **values):
    """A value of None removes its key."""
    content = json.loads(path.read_text()) | values
    path.write_text(json.dumps({key: value for key, value in content.items() if value or key not in values}))


def change_tensors(path, change):
    save_file(change({key: values.clone() for key, values in load_file(path).items()}), path, {"format": "pt"})


@pytest.mark.parametrize(
    "config",
    [
        peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
        peft.IA3Config(task_type="CAUSAL_LM"),
        peft.LoraConfig(r=2, init_lora_weights="pissa"),
        peft.LoraConfig(r=2, use_dora=True, target_modules=["embed_tokens"]),
        peft.LoraConfig(r=2, layer_replication=[(0, 2), (1, 2)]),
    ],
    ids=["prefix", "ia3", "pissa", "dora on embeddings", "replicated layers"],
)
def test_what_jax_hands_on_runs_in_transformers(config, tmp_path):
    case = Case(tmp_path, "jax")
    case.tune(config)
    case.is_refused("--engine transformers")
    case.scores_rightly(engine="transformers")


def test_a_start_that_changed_the_base_by_chance_is_converted_or_merged(case):
    case.tune(init_lora_weights="pissa_niter_1")
    case.is_refused("merge_and_unload.*--model.*path_initial_model_for_weight_conversion")
    start, plain, merged = (case.folder / name for name in ("untuned", "plain", "merged"))
    set_keys(start / CONFIG, init_lora_weights=True)
    case.tuned.save_pretrained(plain, path_initial_model_for_weight_conversion=str(start))
    case.scores_rightly(adapter=plain)
    case.tuned = case.tuned.merge_and_unload()
    case.tuned.save_pretrained(merged)
    case.scores_rightly(adapter=None, model=merged)


def test_unsloths_notes_are_ignored_and_an_unknown_one_can_be_removed(case):
    set_keys(case.adapter / CONFIG, unsloth_training_method="qlora", unsloth_load_in_4bit=True, saved_by="a tool")
    case.is_refused("sets saved_by, which.*remove it", engine="auto")
    set_keys(case.adapter / CONFIG, saved_by=None)
    case.scores_rightly()


@pytest.mark.parametrize(
    "left",
    [
        lambda tensors: {},
        lambda tensors: {key: torch.zeros(0) for key in tensors},
        lambda tensors: {key: values.flatten()[:5] for key, values in tensors.items()},
    ],
    ids=["nothing", "empty tensors", "flat pieces"],
)
def test_a_save_without_gathering_is_not_blamed_on_the_base(case, left):
    change_tensors(case.adapter / WEIGHTS, left)
    case.is_refused(r"ZeRO-3 and FSDP.*trainer\.save_model")
    arguments = transformers.TrainingArguments(str(case.folder / "work"), use_cpu=True, report_to=[])
    transformers.Trainer(case.tuned, arguments).save_model(case.adapter)
    case.scores_rightly()


def test_a_wrappers_name_is_removed_from_the_tensors(case):
    path = case.adapter / WEIGHTS
    change_tensors(path, lambda tensors: {f"_orig_mod.{key}": values for key, values in tensors.items()})
    case.is_refused(r"torch\.compile.*Remove '_orig_mod\.'")
    change_tensors(path, lambda tensors: {key.replace("_orig_mod.", ""): values for key, values in tensors.items()})
    case.scores_rightly()


def test_pickled_weights_are_saved_again(case):
    for folder, name, pickled in ((case.adapter, WEIGHTS, "adapter"), (case.base, "model.safetensors", "pytorch")):
        torch.save(load_file(folder / name), folder / f"{pickled}_model.bin")
        (folder / name).unlink()
    case.is_refused("never opened: load the (model in transformers|adapter in PEFT), and save it with save_pretrained")
    case.load().save_pretrained(case.base)
    case.is_refused("never opened: load the adapter in PEFT, and save it with save_pretrained")
    peft.PeftModel.from_pretrained(case.load(), case.adapter).save_pretrained(case.adapter)
    case.scores_rightly()


def test_folders_that_were_mixed_up_are_given_as_told(case):
    case.is_refused(f"Give one of the folders in it: {case.adapter}", adapter=case.folder)
    case.is_refused(f"Give one of the folders in it: {case.base}", base=case.folder)
    case.is_refused("Give the folder that holds it", adapter=case.adapter / WEIGHTS)
    case.is_refused("It is an adapter: give it as --adapter", adapter=None, model=case.adapter)
    case.is_refused("It is a whole model: give it as --model", adapter=case.base)
    case.is_refused("Give the weights from after tuning|Audit the weights from after", adapter=case.folder / "untuned")
    both = shutil.copytree(case.adapter, shutil.copytree(case.base, case.folder / "both"), dirs_exist_ok=True)
    case.is_refused("give this folder as both --base and --adapter", base=both)
    case.scores_rightly(base=both, adapter=both)


def test_a_missing_tokenizer_is_saved_beside_the_base(case):
    (case.base / "tokenizer.json").unlink()
    case.is_refused("Save the tokenizer there with save_pretrained")
    case.tokenizer.save_pretrained(case.base)
    case.scores_rightly()


def test_a_base_that_names_other_weights_is_saved_into_a_new_folder(case):
    (case.base / "model.safetensors").rename(case.base / "other.safetensors")
    set_keys(case.base / "config.json", transformers_weights="other.safetensors")
    case.is_refused("Load the model in transformers, and save it into a new folder")
    for part in (case.load(), case.tokenizer):
        part.save_pretrained(case.folder / "again")
    case.scores_rightly(base=case.folder / "again")


def test_a_base_that_picks_another_config_gets_that_one(case):
    shutil.copy(case.base / "config.json", case.base / "config.4.0.0.json")
    set_keys(case.base / "config.json", configuration_files=["config.4.0.0.json"], rms_norm_eps=0.5)
    case.is_refused("Copy the file that your transformers picks")
    shutil.copy(case.base / "config.4.0.0.json", case.base / "config.json")
    case.scores_rightly()


def test_a_module_that_the_config_does_not_target_is_added_to_it(case):
    set_keys(case.adapter / CONFIG, target_modules=["q_proj"])
    case.is_refused("v_proj.*restore the files? that PEFT saved")
    set_keys(case.adapter / CONFIG, target_modules=["q_proj", "v_proj"])
    case.scores_rightly()


def test_embeddings_and_a_head_that_were_tuned_apart_get_an_untied_base(tmp_path):
    case = Case(tmp_path, "jax")
    embeddings = "model.embed_tokens.weight"
    set_keys(case.base / "config.json", tie_word_embeddings=None)
    change_tensors(case.base / "model.safetensors", lambda all: all | {"lm_head.weight": all[embeddings].clone()})
    case.tune(modules_to_save=["embed_tokens", "lm_head"])
    set_keys(case.adapter / CONFIG, ensure_weight_tying=True)
    set_keys(case.base / "config.json", tie_word_embeddings=True)
    case.is_refused("give a base whose head is not tied")
    set_keys(case.base / "config.json", tie_word_embeddings=None)
    case.scores_rightly()


def mlx_lm(*arguments):
    pytest.importorskip("mlx_lm", reason="it needs mlx-lm, which no extra holds")
    subprocess.run([sys.executable, "-m", "mlx_lm", *map(str, arguments)], check=True)


def test_an_adapter_from_mlx_is_fused(tmp_path):
    case, folder = Case(tmp_path, "auto"), tmp_path / "adapters"
    folder.mkdir()
    lora = {"rank": 2, "dropout": 0.0, "scale": 4.0, "keys": ["self_attn.q_proj", "self_attn.v_proj"]}
    (folder / CONFIG).write_text(json.dumps({"fine_tune_type": "lora", "lora_parameters": lora, "num_layers": 2}))
    tensors = {
        key.removeprefix("base_model.model.").removesuffix(".weight").lower(): values.T.contiguous()
        for key, values in load_file(case.adapter / WEIGHTS).items()
    }
    save_file(tensors, folder / "adapters.safetensors")
    case.is_refused("mlx_lm.fuse --model BASE --adapter-path ADAPTER --save-path fused --dequantize", adapter=folder)
    mlx_lm("fuse", "--model", case.base, "--adapter-path", folder, "--save-path", tmp_path / "fused", "--dequantize")
    case.scores_rightly(adapter=None, model=tmp_path / "fused")


def test_a_base_that_mlx_quantised_is_unpacked(tmp_path):
    case, packed, unpacked = Case(tmp_path, "auto"), tmp_path / "packed", tmp_path / "unpacked"
    mlx_lm("convert", "--hf-path", case.base, "--mlx-path", packed, "-q", "--q-group-size", 32)
    case.is_refused("mlx_lm.convert --hf-path MODEL --mlx-path unpacked --dequantize", base=packed)
    mlx_lm("convert", "--hf-path", packed, "--mlx-path", unpacked, "--dequantize")
    case.base = unpacked
    case.tuned = peft.PeftModel.from_pretrained(case.load().float(), case.adapter).eval()
    case.scores_rightly()
