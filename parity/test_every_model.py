"""A tiny model of every causal type in the installed transformers is audited rightly, or refused by name."""

import re
import shutil
from collections import Counter

import numpy as np
import peft
import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

import jaxpriv
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.texts.passages import plain_passage
from parity.tiny_models import tiny_model
from tests.cases import ROOT, scores
from tests.language import FIXTURES, made_up_texts

pytestmark = pytest.mark.filterwarnings("ignore")

# Their lengths are near enough to share a batch, with padding.
TEXTS = [text[:length] for text, length in zip(made_up_texts(4, seed=4), (44, 40, 42, 12), strict=True)]
IDS = [each.ids for each in load_tokenizer([FIXTURES / "tokenizer"]).encode(list(map(plain_passage, TEXTS)), None)]
OUTCOMES = {}


@torch.no_grad()
def log_probs(model, ids):
    """Of each token of one text but its first, by the model's plain forward pass."""
    ids = torch.tensor(ids).long()
    logits = model(input_ids=ids[None], use_cache=False).logits[0, -len(ids) : -1]
    return logits.double().log_softmax(-1).gather(1, ids[1:, None])[:, 0].numpy()


def losses(model):
    return np.array([-log_probs(model, ids).mean() for ids in IDS])


def with_lora(model):
    """On its first few linear layers. PEFT refuses the `out_proj` of a Mamba layer, and half of an expert."""
    layers = [path for path, each in model.named_modules() if type(each) in (torch.nn.Linear, Conv1D)]
    left_out = "vision|visual|audio|image|multi_modal|mixer.out_proj|shared_expert"
    chosen = [path for path in layers if not re.search(left_out, path)]
    config = peft.LoraConfig(r=2, target_modules="|".join(map(re.escape, chosen[:4])), init_lora_weights=False)
    return peft.get_peft_model(model, config).eval()


def check_audit(model, folder, adapt=with_lora, **options):
    """Saves the model and an adapter, audits them, and holds the losses against their own."""
    model.save_pretrained(folder / "base")
    of_base = losses(model)
    tuned = adapt(model)
    tuned.save_pretrained(folder / "adapter", save_embedding_layers=False)
    shutil.copytree(FIXTURES / "tokenizer", folder / "adapter", dirs_exist_ok=True)
    options = {"attacks": "loss,ref", "engine": "transformers", "progress": False} | options
    report = jaxpriv.audit_adapter(folder / "base", folder / "adapter", TEXTS[:2], TEXTS[2:], **options)
    of_tuned = losses(tuned)
    np.testing.assert_allclose(-scores(report)["loss"][0], of_tuned, atol=1e-3, rtol=0)
    np.testing.assert_allclose(scores(report)["ref"][0], of_base - of_tuned, atol=1e-3, rtol=0)
    return report


def sees_ahead(model):
    other_end = np.r_[IDS[0][:8], IDS[1][8:]]
    return np.abs(log_probs(model, IDS[0])[:7] - log_probs(model, other_end)[:7]).max() > 1e-3


@pytest.mark.parametrize("kind", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_a_type_is_audited_or_refused_by_name(kind, tmp_path):
    try:
        model = tiny_model(kind)
        causal = not sees_ahead(model)
    except Exception as error:
        pytest.skip(f"no tiny {kind} was built ({type(error).__name__}: {' '.join(str(error).split())[:200]})")
    OUTCOMES[kind] = "wrong"
    try:
        check_audit(model, tmp_path)
    except jaxpriv.InputError as refusal:
        OUTCOMES[kind] = "refused"
        message = str(refusal)
    else:
        assert causal
        OUTCOMES[kind] = "audited"
        return
    finally:
        shutil.rmtree(tmp_path)
    print(f"{kind} is refused: {message}")
    assert kind in message or type(model).__name__ in message


def test_nine_in_ten_are_audited_and_the_manual_gives_the_count():
    counts = Counter(OUTCOMES.values())
    assert counts["audited"] >= 0.9 * len(OUTCOMES) > 0.75 * len(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    manual = " ".join((ROOT / "docs/engines.md").read_text().split())
    if f"transformers {transformers.__version__} " in manual:
        assert f"{counts['audited']} of the {len(OUTCOMES)} " in manual
