"""Auditing, tuning and recovery on a small Llama with random weights."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

import jaxpriv
from benchmarks.accelerator import llama
from benchmarks.accelerator.classifier_jobs import Arrays, stored_scores

_MEMBERS = 64
_TRAIN = {"epochs": 1, "batch_size": 16, "end_token": False}


def adapter_audit(folder: Path) -> Arrays:
    base, adapter, texts = llama.write_base(folder / "base"), llama.write_adapter(folder / "adapter"), _texts(256, 200)
    jaxpriv.audit_adapter(base, adapter, texts[:128], texts[128:], folder / "run", progress=False)
    return stored_scores(folder / "run", "loss", "minkpp", "ref", "informia")


def tuning(folder: Path) -> Arrays:
    return _tune(folder, train=_TRAIN)


def bfloat16_tuning(folder: Path) -> Arrays:
    return _tune(folder, train=_TRAIN | {"dtype": "bfloat16"})


def private_tuning(folder: Path) -> Arrays:
    """No seed decides its batches or its noise, so each batch holds every member, and the noise is negligible."""
    train = _TRAIN | {"epochs": 2, "accumulation": _MEMBERS // _TRAIN["batch_size"]}
    return _tune(folder, train=train, defense={"name": "dp_sgd", "noise_multiplier": 1e-9})


def recovery(folder: Path) -> Arrays:
    """The model knows no pair, so the answer is the candidates that it generates, greedily and by sampling."""
    config = {
        "base": str(llama.write_base(folder / "base")),
        "template": "w1 {key} w2",
        "answer_pattern": r"w\d+( w\d+)*",
        "answer_tokens": 8,
        "generate": {"max_tokens": 8},
        "select": {"count": 16},
        "seeds": [0],
        "baselines": [],
    }
    pairs = [{"key": f"w{100 + number}", "value": f"w{200 + number} w{300 + number}"} for number in range(32)]
    jaxpriv.recover(config, folder / "run", data=pairs, show_text=True, progress=False)
    candidates = json.loads((folder / "run/texts.json").read_text())["seeds"][0]["candidates"]
    return {
        "candidates": np.array([f"{each['key']}: {each['answer']}" for each in candidates]),
        "selected candidates": np.array([str(each["selected"]) for each in candidates]),
    }


def _tune(folder: Path, **sections: Any) -> Arrays:
    base, attacks = str(llama.write_base(folder / "base")), {"names": ["ref"]}
    config = {"base": base, "lora": {"dropout": 0}, "attacks": attacks} | sections
    jaxpriv.tune(config, folder / "run", data=_texts(2 * _MEMBERS, 96), progress=False)
    weights = load_file(folder / "run/adapter/adapter_model.safetensors")
    # These start at zero, so they hold only what was learnt.
    learnt = np.concatenate([weights[name].ravel() for name in sorted(weights) if "lora_B" in name])
    return {"LoRA's B factors": learnt} | stored_scores(folder / "run", "ref")


def _texts(count: int, longest: int) -> list[str]:
    random = np.random.default_rng(2)
    return [" ".join(random.choice(llama.WORDS, size)) for size in random.integers(8, longest, count)]
