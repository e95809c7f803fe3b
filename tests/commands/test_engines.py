"""Which engine an audit takes. `parity/test_engine.py` runs the one that needs PyTorch."""

import json
import tomllib

import pytest

import jaxpriv
from jaxpriv.adapters.engines import choosing
from tests.cases import ROOT
from tests.language import copy_of, made_up_texts

TEXTS = made_up_texts(8)
ONLY_IN_TRANSFORMERS = [
    ("config.json", {"model_type": "mixtral"}, "mixtral"),
    ("config.json", {"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
    ("config.json", {"activation_function": "mish"}, "mish"),
    ("adapter_config.json", {"peft_type": "IA3"}, "IA3"),
    ("adapter_config.json", {"init_lora_weights": "pissa"}, "pissa"),
    ("adapter_config.json", {"target_parameters": ["experts.down_proj"]}, "target_parameters"),
]


class HandedOnError(Exception):
    pass


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """As if the extra were installed. It raises `HandedOnError` where the transformers engine would start."""

    def make_engine(name, devices, **options):
        if name == "transformers":
            raise HandedOnError
        return choosing.make_engine(name, devices, **options)

    monkeypatch.setattr(choosing, "find_spec", lambda name: True)
    monkeypatch.setattr("jaxpriv.adapters.inputs.make_engine", make_engine)
    base, adapter = copy_of("gpt2", tmp_path), copy_of("gpt2-lora", tmp_path)

    def audit(file, change, **options):
        path = (adapter if file.startswith("adapter") else base) / file
        path.write_text(change if isinstance(change, str) else json.dumps(json.loads(path.read_text()) | change))
        return jaxpriv.audit_adapter(base, adapter, TEXTS[:4], TEXTS[4:], progress=False, **options)

    return audit


@pytest.mark.parametrize(("file", "change", "cause"), ONLY_IN_TRANSFORMERS)
def test_what_jax_cannot_run_is_handed_on_or_refused_with_the_way_forward(audit, monkeypatch, file, change, cause):
    with pytest.raises(HandedOnError):
        audit(file, change)
    with pytest.raises(jaxpriv.InputError, match=rf"{cause}.* with --engine transformers\.$"):
        audit(file, change, engine="jax")
    monkeypatch.setattr(choosing, "find_spec", lambda name: None)
    with pytest.raises(jaxpriv.InputError, match=rf"{cause}.*pip install '\.\[torch\]'"):
        audit(file, change)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", "{"),
        ("config.json", {"model_type": None}),
        ("config.json", {"n_layer": "two"}),
        ("config.json", {"n_layer": 7}),
        ("model.safetensors", "cut off"),
        ("adapter_config.json", {"r": -1}),
        ("adapter_config.json", {"init_lora_weights": "corda"}),
        ("adapter_model.safetensors", "cut off"),
    ],
)
def test_bad_input_is_never_handed_on(audit, file, change):
    with pytest.raises(jaxpriv.InputError) as refusal:
        audit(file, change)
    assert "--engine" not in str(refusal.value)


def test_the_advice_installs_what_the_extra_does(audit, monkeypatch):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["torch"]
    monkeypatch.setattr(choosing, "find_spec", lambda name: None)
    with pytest.raises(jaxpriv.InputError, match=f"`pip install {' '.join(map(repr, extra))}`"):
        audit("config.json", {}, engine="transformers")


def test_an_unknown_engine_or_kind_of_adapter_is_refused(audit):
    with pytest.raises(jaxpriv.InputError, match="Did you mean 'transformers'"):
        audit("config.json", {}, engine="transformer")
    with pytest.raises(jaxpriv.InputError, match="the adapter is a dict"):
        jaxpriv.audit_adapter("base", {}, TEXTS[:4], TEXTS[4:])
