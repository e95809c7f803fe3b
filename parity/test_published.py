"""Published models, from the hub. A model that cannot be fetched is skipped."""

import numpy as np
import peft
import pytest
import torch
import transformers

import jaxpriv
from jaxpriv.attacks.catalog import TOKEN_ATTACKS
from jaxpriv.attacks.tokens import min_k_plus_plus
from jaxpriv.inputs.texts.records import Chat
from jaxpriv.language.hf.checkpoint import load_checkpoint
from jaxpriv.language.hf.families.catalog import MASKED_MODELS
from jaxpriv.language.hf.hub import find_folder
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.measurements.substitutes import Proposer
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.texts.passages import plain_passage, render
from parity import oracle
from tests import language
from tests.cases import public_data, reference

CASES = reference("distilgpt2")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetched(name):
    try:
        return find_folder(name)
    except jaxpriv.InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2", SMOL])
def test_predictions_under_an_adapter_match_peft(name, tmp_path):
    base = fetched(name)
    torch.manual_seed(0)
    tuned = peft.get_peft_model(oracle.load(base), peft.LoraConfig(target_modules="all-linear", use_rslora=True)).eval()
    for key, weights in tuned.named_parameters():
        if "lora_B" in key:
            torch.nn.init.normal_(weights, std=0.01)
    tuned.save_pretrained(tmp_path, save_embedding_layers=False)
    texts = transformers.AutoTokenizer.from_pretrained(base)([case["text"] for case in CASES])["input_ids"]
    encoded = load_tokenizer([base]).encode([plain_passage(case["text"]) for case in CASES], 1024)
    assert [text.ids.tolist() for text in encoded] == texts
    expected = oracle.expected(tuned, oracle.load(base), texts)
    language.check_tokens(*language.load(base, tmp_path), expected, texts, tolerance=1e-3)


def test_scores_match_those_of_the_attacks_authors():
    model = load_checkpoint(fetched("distilbert/distilgpt2"))
    for number, found in JaxScorer.of(model).token_signals(
        [np.array(case["token_ids"]) for case in CASES], lambda _: None
    ):
        case, peer = CASES[number], CASES[number]["mink_plus_plus"]
        np.testing.assert_allclose(found.target.log_prob, case["token_logprobs"], atol=1e-3)
        for ours, theirs, tolerance in (("loss", "loss", 1e-4), ("zlib", "zlib", 1e-5), ("mink", "mink_0.2", 1e-3)):
            assert TOKEN_ATTACKS[ours].score_text(found, case["text"]) == pytest.approx(peer[theirs], abs=tolerance)
        for share in (0.1, 0.2, 0.5, 1.0):
            assert min_k_plus_plus(found.target, share) == pytest.approx(peer[f"mink++_{share}"], abs=1e-3)


def test_a_chat_has_the_tokens_that_transformers_gives_it():
    tokenizer = load_tokenizer([fetched(SMOL)])
    turns = [{"role": ("user", "assistant")[n % 2], "content": case["text"]} for n, case in enumerate(CASES[:4])]
    (text,) = tokenizer.encode([render(Chat(tuple(turns)), tokenizer.chat, instructions_as_chat=False)], 1024)
    assert text.ids.tolist() == tokenizer.inner.apply_chat_template(turns, return_dict=True)["input_ids"]
    assert tokenizer.inner.decode(text.ids[1:][text.scored("answers")]) == CASES[1]["text"] + CASES[3]["text"]


@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"]
)
def test_a_masked_models_proposals_match_transformers(name):
    folder = fetched(name)
    proposer = Proposer(load_checkpoint(folder, MASKED_MODELS), load_tokenizer([folder]), 0)
    framed = proposer.tokenizer.inner(CASES[0]["text"])["input_ids"]
    dropout = (np.random.default_rng(0).random((len(framed) - 2, 768)) >= 0.7) / np.float32(0.3)
    weights, tokens = proposer.alternatives(framed[1:-1], dropout)
    expected = oracle.alternatives(folder, framed, dropout)
    np.testing.assert_allclose(weights, np.take_along_axis(expected, tokens, axis=1), atol=1e-3)


def test_an_adapter_that_peft_trained_has_the_aucs_that_pytorch_found():
    adapter, data = public_data("adapter"), public_data("text/ag_news_test.jsonl")
    report = jaxpriv.audit_adapter(fetched("distilbert/distilgpt2"), adapter, data=data, split=adapter / "split.json")
    expected = {"loss": 0.938, "mink": 0.917, "minkpp": 0.959, "ref": 0.9622, "mink_ref": 0.9187, "minkpp_ref": 0.8747}
    found = {each.attack: each.auc.value for each in report.findings if each.attack in expected}
    assert (report.verdict, found) == ("fail", pytest.approx(expected, abs=1e-3))
