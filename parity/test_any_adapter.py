"""The transformers engine on PEFT's kinds of adapter and on unusual bases, and what it refuses."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import jaxpriv
from jaxpriv.adapters.shadows.pytorch_tuner import TorchShadowTuner
from jaxpriv.adapters.shadows.tuner import ShadowTask
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.scoring.scorer import mean_losses
from jaxpriv.tuning.settings import TuneSettings
from parity.test_engine import EXAMPLES, SETTINGS
from parity.test_every_model import TEXTS, check_audit, with_lora
from parity.test_scorer import load
from parity.tiny_models import tiny_model
from tests.language import FIXTURES, copy_of
from tests.scoring.contract import ignore

pytestmark = pytest.mark.filterwarnings("ignore")

TARGETS = {"target_modules": ["q_proj", "v_proj"]}
PROMPT = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3}
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
# By name: the base's type, and PEFT's config.
KINDS = {
    "pissa": ("llama", peft.LoraConfig(init_lora_weights="pissa", **TARGETS)),
    "olora": ("llama", peft.LoraConfig(init_lora_weights="olora", **TARGETS)),
    "ia3": ("llama", peft.IA3Config(task_type="CAUSAL_LM")),
    "prefix": ("llama", peft.PrefixTuningConfig(**PROMPT)),
    "p-tuning": ("llama", peft.PromptEncoderConfig(encoder_hidden_size=8, **PROMPT)),
    "loha": ("llama", peft.LoHaConfig(**TARGETS)),
    "vera": ("llama", peft.VeraConfig(r=4, **TARGETS)),
    "norms": ("llama", peft.LNTuningConfig(task_type="CAUSAL_LM")),
    "experts": ("mixtral", peft.LoraConfig(r=2, target_modules=[], target_parameters=EXPERTS)),
}


def adapted_by(config):
    def adapt(model):
        tuned = peft.get_peft_model(model, config).eval()
        with torch.no_grad():
            for weight in tuned.parameters():
                if weight.requires_grad:
                    weight += 0.1 * torch.randn_like(weight)
        return tuned

    return adapt


def check_a_shadow_learns(folder):
    scorer = load(folder / "base", folder / "adapter")
    texts, counted = [each.ids for each in EXAMPLES], [each.counted[None] for each in EXAMPLES]
    before = mean_losses(scorer.of_base(), texts, counted, ignore)
    tuner = TorchShadowTuner(scorer)
    losses = [
        mean_losses(tuner.tune(ShadowTask(EXAMPLES, settings, 0), None, None), texts, counted, ignore).mean()
        for settings in (TuneSettings(epochs=0.1, learning_rate=1e-9), SETTINGS)
    ]
    assert losses[1] < losses[0]
    assert (mean_losses(scorer.of_base(), texts, counted, ignore) == before).all()


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_is_audited_against_the_base_from_its_own_files_and_gets_shadows(name, tmp_path):
    kind, config = KINDS[name]
    report = check_audit(tiny_model(kind, num_hidden_layers=2), tmp_path, adapted_by(config), engine="auto")
    assert report.provenance["engine"] == "transformers"
    check_a_shadow_learns(tmp_path)


def test_the_text_of_a_multimodal_model_is_audited_and_the_rest_is_named(tmp_path):
    report = check_audit(tiny_model("llava", transformers.AutoModelForImageTextToText), tmp_path, engine="auto")
    assert [check.limits_a_pass for check in report.checks if check.name == "text_alone"] == [True]


def test_longrope_pads_no_short_text_past_its_switch(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    model = tiny_model("phi3", original_max_position_embeddings=64, rope_parameters=rope)
    model.save_pretrained(tmp_path)
    assert load(tmp_path).base.longest_padded == 64


def test_a_base_in_four_bits_is_audited(tmp_path):
    pytest.importorskip("bitsandbytes")
    tiny_model("llama", intermediate_size=64).save_pretrained(tmp_path / "plain")
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=four_bits)
    check_audit(model, tmp_path, adapted_by(peft.LoraConfig(**TARGETS)), engine="auto")
    check_a_shadow_learns(tmp_path)
    with pytest.raises(jaxpriv.InputError, match="mope and mope_ref cannot run"):
        audit(tmp_path / "base", tmp_path / "adapter", attacks="mope")


def test_a_model_that_sees_ahead_is_refused(tmp_path):
    with pytest.raises(jaxpriv.InputError, match="BertLMHeadModel is not causal"):
        check_audit(tiny_model("bert", is_decoder=False), tmp_path, with_lora)


def audit(base, adapter, **options):
    return jaxpriv.audit_adapter(base, adapter, TEXTS[:2], TEXTS[2:], engine="transformers", progress=False, **options)


def with_keys(**values):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | values))


def with_tensors(change):
    return lambda path: save_file(change({key: each.clone() for key, each in load_file(path).items()}), path)


def pickled(path):
    torch.save(load_file(path), path.with_name("adapter_model.bin" if "adapter" in path.name else "pytorch_model.bin"))
    path.unlink()


ONE_MORE = "base_model.model.model.layers.9.mlp.up_proj.lora_A.weight"
FAULTS = [
    ("adapter_model.safetensors", with_tensors(lambda old: old | {ONE_MORE: torch.ones(2, 2)}), "layers.9"),
    ("adapter_model.safetensors", with_tensors(lambda old: dict(list(old.items())[1:])), "missing.*lora_A"),
    ("adapter_model.safetensors", with_tensors(lambda old: {k: each / 0 for k, each in old.items()}), "NaN"),
    ("adapter_model.safetensors", pickled, "Pickled"),
    ("adapter_config.json", with_keys(target_modules=["q_proj"]), "unexpected.*lora_A"),
    ("adapter_config.json", with_keys(r=7), "size mismatch for .*lora_A"),
    ("adapter_config.json", with_keys(from_the_future=True), "from_the_future"),
    ("adapter_config.json", with_keys(peft_type="XLORA"), "XLORA mixes"),
    ("model.safetensors", with_tensors(lambda old: dict(list(old.items())[1:])), "are missing"),
    ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole safetensors"),
    ("model.safetensors", pickled, "Pickled"),
    ("config.json", with_keys(num_hidden_layers=1), "no place"),
    ("config.json", with_keys(intermediate_size=5), "another shape"),
    ("config.json", with_keys(model_type="my_own"), "'my_own'.* never run"),
    ("config.json", with_keys(quantization_config={"quant_method": "my_own"}), "my_own"),
]


@pytest.mark.parametrize(("file", "spoil", "cause"), FAULTS, ids=[cause for *_, cause in FAULTS])
def test_what_would_be_half_loaded_is_refused(file, spoil, cause, tmp_path):
    base, adapter = copy_of("llama", tmp_path), copy_of("llama-lora", tmp_path)
    spoil((adapter if file.startswith("adapter") else base) / file)
    with pytest.raises(jaxpriv.InputError, match=cause):
        audit(base, adapter)


def test_nothing_in_the_folder_but_the_weights_reaches_the_base(tmp_path):
    base = copy_of("llama", tmp_path)
    expected = audit(base, FIXTURES / "llama-lora").findings
    shutil.copytree(FIXTURES / "llama-lora", base, dirs_exist_ok=True)
    (base / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (base / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    with_keys(auto_map=own, attn_implementation="someone/kernel")(base / "config.json")
    report = audit(base, base)
    assert report.findings == expected
    assert "own_code" in [check.name for check in report.checks]
    assert not (tmp_path / "ran").exists()


def test_no_kernel_is_fetched():
    pytest.importorskip("kernels")
    with contained(), pytest.raises(ImportError, match="runs no code from the hub"):
        transformers.integrations.hub_kernels.get_kernel("someone/kernel")
