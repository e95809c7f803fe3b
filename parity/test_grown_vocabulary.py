"""Adapters that PEFT saved after a resizing, audited from the base as it was before."""

import numpy as np
import peft
import pytest
import torch
import transformers

import jaxpriv
from parity import oracle
from parity.fixtures import scrambled
from tests import language
from tests.cases import scores

pytestmark = pytest.mark.filterwarnings("ignore")

BOTH = ["embed_tokens", "lm_head"]
# The base, how many tokens are added, and PEFT's options. One token alone shrinks these bases, which have spare rows.
CASES = {
    "saved whole": ("llama", 8, {"modules_to_save": BOTH}),
    "one end of a tie": ("qwen2", 8, {"modules_to_save": ["embed_tokens"]}),
    "shrunk": ("qwen2", 1, {"modules_to_save": BOTH}),
    "saved only for its size": ("qwen2", 8, {}),
    "lora on both": ("llama", 8, {"target_modules": BOTH}),
    "trainable tokens": ("llama", 8, {"trainable_token_indices": [332, 333]}),
    "trainable tokens on a tied head": ("gemma2", 8, {"trainable_token_indices": [332, 333]}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_scores_are_pefts_in_both_engines(name, tmp_path):
    kind, count, options = CASES[name]
    base, adapter = language.copy_of(kind, tmp_path), tmp_path / "adapter"
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(base), oracle.load(base)
    tokenizer.add_tokens([f"<new{number}>" for number in range(count)])
    torch.manual_seed(0)
    model.resize_token_embeddings(len(tokenizer))
    assert len(tokenizer) != language.VOCABULARY
    model = scrambled(peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, **options)), 0.15).eval()
    model.save_pretrained(adapter)
    tokenizer.save_pretrained(adapter)

    texts = [text.replace(" about", f"<new{count - 1}>") for text in language.made_up_texts(8)]
    expected = [oracle.expected(model, model, [tokenizer(text).input_ids])["log_prob"].mean() for text in texts]
    options = {"attacks": ["loss", "ref"], "shadows": 0, "progress": False}

    def audit(engine):
        return scores(jaxpriv.audit_adapter(base, adapter, texts[:4], texts[4:], engine=engine, **options))

    ours = audit("jax")
    np.testing.assert_allclose(ours["loss"][0], expected, atol=1e-4)
    if name == "trainable tokens on a tied head":  # PEFT saves a tensor for that head which it does not load again.
        with pytest.raises(jaxpriv.InputError, match="unexpected adapter keys"):
            audit("transformers")
        return
    theirs = audit("transformers")
    for attack in ours:
        np.testing.assert_allclose(ours[attack], theirs[attack], atol=1e-4)
