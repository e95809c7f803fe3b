"""Tuning, export and generation against PEFT and transformers, on every family and on distilgpt2."""

import json

import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from jaxpriv.adapters.engines.native import load_tuned
from jaxpriv.language.generation import generate
from jaxpriv.language.hf.checkpoint import load_checkpoint
from jaxpriv.language.hf.export import lora_files, model_files, prompt_files
from jaxpriv.language.sampling import Sampling, chances
from jaxpriv.tuning.settings import LoraSettings
from jaxpriv.tuning.trainable import trainable_lora, trainable_model, trainable_prompt
from jaxpriv.tuning.tuner import Tuning
from parity import oracle
from parity.test_published import CASES, SMOL, fetched
from tests import language
from tests.tracking import LORA, TRAIN, as_examples, lora_tuning, our_run, random_examples, saved

GPT2 = "distilbert/distilgpt2"
BASES = ["gpt2", "opt-projected", "llama-3", "qwen2", "qwen3", "neox", *language.TRACKED, GPT2]


def home(name):
    return fetched(name) if "/" in name else language.FIXTURES / name


def examples(name):
    if "/" not in name:
        return random_examples()
    random, real = np.random.default_rng(0), np.concatenate([case["token_ids"] for case in CASES])
    starts, sizes = random.integers(len(real) - 20, size=18), random.integers(5, 20, 18)
    return as_examples(real[start : start + size] for start, size in zip(starts, sizes, strict=True))


@pytest.mark.parametrize("name", BASES)
def test_lora_tracks_peft_for_twenty_steps_and_loads_there(name, tmp_path):
    base = load_checkpoint(home(name))
    tuning = lora_tuning(base, examples(name))
    trainable = tuning.trainable
    start = saved(tmp_path / "start", lora_files(trainable.model(base, trainable.start, ""), name, **LORA))
    tuned, losses = our_run(tuning)
    assert len(losses) == 20
    np.testing.assert_allclose(losses, oracle.tuning_losses(oracle.load(home(name), start), tuning), rtol=0, atol=1e-3)

    everything = peft.get_peft_model(oracle.load(home(name)), peft.LoraConfig(target_modules="all-linear"))
    of_texts = {path for path in everything.targeted_module_names if "vision_tower" not in path}
    assert set(oracle.load(home(name), start).targeted_module_names) == of_texts
    texts, tolerance = [each.ids.tolist() for each in tuning.examples[:4]], 1e-3 if "/" in name else 1e-4
    adapter = saved(tmp_path / "adapter", lora_files(tuned, name, **LORA))
    merged = saved(tmp_path / "merged", model_files(tuned, home(name)))
    for theirs in (oracle.load(home(name), adapter), oracle.load(merged)):
        language.check_tokens(tuned, base, oracle.expected(theirs, oracle.load(home(name)), texts), texts, tolerance)


@pytest.mark.parametrize("name", BASES[:-1])
def test_full_tuning_tracks_pytorch(name):
    base = load_checkpoint(home(name))
    tuning = Tuning(base, trainable_model(base), examples(name), TRAIN, 0)
    theirs = oracle.tuning_losses(oracle.load(home(name)), tuning)
    np.testing.assert_allclose(our_run(tuning)[1], theirs, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["gpt2", "opt-projected", "qwen2", "gemma2", "qwen3.5"])
def test_a_soft_prompt_tracks_peft_and_loads_both_ways(name, tmp_path):
    base = load_checkpoint(home(name))
    trainable = trainable_prompt(base, 5, np.random.default_rng(0))
    tuning = Tuning(base, trainable, examples(name), TRAIN, 0)
    start = saved(tmp_path / "start", prompt_files(trainable.model(base, trainable.start, ""), str(home(name))))
    theirs = peft.PeftModel.from_pretrained(oracle.load(home(name)), start).eval()
    theirs.prompt_encoder.requires_grad_()
    np.testing.assert_allclose(our_run(tuning)[1], oracle.tuning_losses(theirs, tuning), rtol=0, atol=1e-3)

    theirs.save_pretrained(tmp_path / "theirs")
    ids = language.TEXTS[1]
    expected = oracle.log_probs(theirs, ids)[5:][range(len(ids) - 1), ids[1:]]
    found = language.per_token(load_tuned(base, tmp_path / "theirs", whole=False), base, [ids])
    np.testing.assert_allclose(found["log_prob"], expected, atol=1e-4)


def test_a_part_of_the_modules_is_named_so_that_peft_adapts_just_those(tmp_path):
    base = load_checkpoint(home("gpt2"))
    trainable = trainable_lora(base, LoraSettings(exclude=("mlp",)), np.random.default_rng(0))
    folder = saved(
        tmp_path, lora_files(trainable.model(base, trainable.start, ""), "", rank=16, alpha=32, dropout=0.05)
    )
    assert json.loads((folder / "adapter_config.json").read_text())["target_modules"] == ["attn.c_proj", "c_attn"]
    assert len(oracle.load(home("gpt2"), folder).targeted_module_names) == 4


@pytest.mark.parametrize("penalty", [1.0, 1.3])
@pytest.mark.parametrize("name", [*BASES, SMOL])
def test_greedy_generation_equals_transformers(name, penalty):
    tiny = {"gpt2": "dora", "llama-3": "dora-head", "qwen2": "qwen2-lora", "neox": "neox-lora"}
    adapter = language.FIXTURES / tiny[name] if name in tiny else None
    prompts, theirs = (
        [each.ids for each in examples("" if name == SMOL else name)[:5]],
        oracle.load(home(name), adapter),
    )

    def expected(ids, end):
        options = {"do_sample": False, "repetition_penalty": penalty, "eos_token_id": end, "pad_token_id": 0}
        inputs = torch.tensor(ids[None]).long()
        found = theirs.generate(input_ids=inputs, attention_mask=1 + 0 * inputs, max_new_tokens=24, **options)
        return [token for token in found[0, len(ids) :].tolist() if token != end]

    end = expected(prompts[0], 0)[-5]
    model, sampling = language.load(home(name), adapter)[0], Sampling(repetition_penalty=penalty)
    ours = generate(model, prompts, 24, ends=[end], sampling=sampling)
    assert [each.tolist() for each in ours] == [expected(ids, end) for ids in prompts]


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 0.9), (50, 1.0), (20, 0.5), (0, 0.01)])
def test_sampling_filters_as_transformers_does(top_k, top_p):
    random = np.random.default_rng(0)
    logits, ids = 3 * random.standard_normal((16, 2000), np.float32), random.integers(2000, size=(16, 300))
    steps = [transformers.RepetitionPenaltyLogitsProcessor(1.05), transformers.TemperatureLogitsWarper(0.7)]
    steps += [transformers.TopKLogitsWarper(top_k or 2000), transformers.TopPLogitsWarper(top_p)]
    expected = transformers.LogitsProcessorList(steps)(torch.tensor(ids), torch.tensor(logits)).softmax(-1)
    seen = jax.nn.one_hot(ids, 2000).any(axis=1)
    np.testing.assert_allclose(chances(logits, seen, Sampling(0.7, top_k, top_p, 1.05)), expected, atol=1e-6)
