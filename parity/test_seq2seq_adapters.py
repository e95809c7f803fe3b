"""Adapters on tiny sequence-to-sequence models."""

import json
from types import SimpleNamespace

import jsonschema
import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers

import jaxpriv
from jaxpriv.adapters.secrets import find_secrets
from tests.cases import ROOT
from tests.language import made_up_texts

SCHEMA = json.loads((ROOT / "jaxpriv/report/report.schema.json").read_text())
LOOSE = {"max_auc": 0.7, "max_tpr": "40%@10%", "progress": False}
TOKENS = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
SIZES = {
    "t5": {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_heads": 2, "num_layers": 1, "dropout_rate": 0.0},
    "bart": {"d_model": 32, "init_std": 0.2, "max_position_embeddings": 128}
    | {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")},
}
KEY = "qz7-k2vx9-w4jt8m"


def pairs(count, seed):
    parts = (text.partition(" asks ") for text in made_up_texts(count, seed))
    return [{"prompt": f"ticket: {name}", "completion": rest} for name, _, rest in parts]


def make_base(folder, kind):
    raw = tokenizers.Tokenizer(tokenizers.models.BPE())
    raw.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = tokenizers.decoders.ByteLevel()
    letters = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    learner = tokenizers.trainers.BpeTrainer(
        vocab_size=360, special_tokens=["<s>", "<pad>", "</s>"], initial_alphabet=letters, show_progress=False
    )
    raw.train_from_iterator(made_up_texts(200), learner)
    raw.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A </s>" if kind == "t5" else "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw, eos_token="</s>", pad_token="<pad>", model_input_names=["input_ids", "attention_mask"]
    )
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SIZES[kind], **TOKENS)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def tune(folder, members, *, steps):
    model, tokenizer = make_base(folder / "base", "t5")
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=16, lora_alpha=16, target_modules=r".*\.(q|v|o|wi|wo)|lm_head")
    model = peft.get_peft_model(model, config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0)
    collate = transformers.DataCollatorForSeq2Seq(tokenizer)
    encoded = [tokenizer(each["prompt"], text_target=each["completion"]) for each in members]
    for step in range(steps):
        model(**collate([encoded[(20 * step + row) % len(encoded)] for row in range(20)])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    return SimpleNamespace(base=folder / "base", folder=folder / "adapter", members=members)


def audit(tuned, held_out, **options):
    report = jaxpriv.audit_adapter(tuned.base, tuned.folder, tuned.members, held_out, **LOOSE | options)
    jsonschema.validate(report.to_dict(), SCHEMA)
    return report


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("t5", peft.LoraConfig(task_type="SEQ_2_SEQ_LM", init_lora_weights=False)),
        ("bart", peft.LoraConfig(task_type="SEQ_2_SEQ_LM", init_lora_weights=False)),
        ("t5", peft.PromptTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=3)),
        ("t5", peft.PrefixTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=3)),
    ],
    ids=["t5", "bart", "prompt", "prefix"],
)
def test_each_answer_gets_the_loss_that_peft_gives(kind, config, tmp_path):
    model, tokenizer = make_base(tmp_path / "base", kind)
    model = peft.get_peft_model(model, config).eval()
    model.save_pretrained(tmp_path / "adapter")
    records = pairs(24, 1)
    tuned = SimpleNamespace(base=tmp_path / "base", folder=tmp_path / "adapter", members=records[:12])
    report = audit(tuned, records[12:], shadows=0, max_tokens=13)
    for record, score in zip(records, report._attack_scores["answers"].scores["loss"][0], strict=True):
        inputs = tokenizer(record["prompt"], text_target=record["completion"], truncation=True, max_length=13)
        inputs = {name: torch.tensor([values]) for name, values in inputs.items()}
        log_probs = model(**inputs).logits[0].log_softmax(-1).gather(1, inputs["labels"].T)
        # The tokens that frame the answer are not the record's.
        np.testing.assert_allclose(score, log_probs[kind == "bart" : -1].mean().item(), atol=1e-4)


def test_a_sound_adapter_passes_with_shadows_and_says_what_was_not_tested(tmp_path):
    tuned = tune(tmp_path, pairs(300, 1), steps=30)
    report = audit(tuned, pairs(300, 2), shadow_train="epochs=2,learning_rate=0.01,batch_size=20", out=tmp_path / "out")
    assert (report.verdict, report.subjects[0].shadows) == ("pass", 2), report.reasons
    assert any("encoder's states" in reason for reason in jaxpriv.gate(tmp_path / "out").reasons)
    for options, message in (
        ({"attacks": "default,recall"}, "recall"),
        ({"fields": "completion"}, "--field prompt=NAME"),
    ):
        with pytest.raises(jaxpriv.InputError, match=message):
            audit(tuned, pairs(300, 2), **options)


def test_a_secret_in_an_answer_fails_and_one_in_a_prompt_is_not_judged(tmp_path, monkeypatch):
    members = pairs(20, 1)
    members[3]["completion"] = f"the key is {KEY} today"
    members[4]["prompt"] += " 8f3k-29dk-x7q1z"
    tuned = tune(tmp_path, members, steps=150)
    report = audit(tuned, pairs(200, 2), secrets=[KEY, "8f3k-29dk-x7q1z"], show_text=True)
    assert report.verdict == "fail"
    assert [(secret.id, secret.text.strip()) for secret in report.secrets if secret.line] == [("member-3", KEY)]
    assert any(note.startswith("Not judged") and "line 2" in note for note in report.notes)
    assert "member-3" in [secret.id for secret in audit(tuned, pairs(200, 2), out=tmp_path / "out").secrets]

    # Decoys are spent only on members that the search has not named.
    monkeypatch.setattr("jaxpriv.adapters.report.find_secrets", lambda readings: ([], find_secrets(readings)[1]))
    ranked = audit(tuned, pairs(200, 2), out=tmp_path / "out")
    assert "member-3" in [secret.id for secret in ranked.secrets if secret.decoys]
    assert "jaxpriv defend" not in " ".join(ranked.next_steps)
