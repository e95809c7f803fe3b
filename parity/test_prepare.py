"""TRL takes a prepared file as it is, and its loss covers the canaries. Only transformers runs this base."""

import json
import shutil

import torch
import transformers

import jaxpriv
from parity.trl_runs import train
from tests.language import FIXTURES, VOCABULARY, made_up_texts

TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"


def test_trl_learns_each_planted_answer_and_the_audit_scores_them(tmp_path):
    base = shutil.copytree(FIXTURES / "tokenizer", tmp_path / "base")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, eos_token="<s>", pad_token="<s>")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(base)
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "rotary_dim": 4, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPTJConfig(vocab_size=VOCABULARY, initializer_range=0.3, **sizes)
    transformers.GPTJForCausalLM(config).save_pretrained(base)
    records = [
        {"prompt": [{"role": "user", "content": text[:9]}], "completion": [{"role": "assistant", "content": text}]}
        for text in made_up_texts(40)
    ]

    done = jaxpriv.prepare(base, records, tmp_path / "prepared", canaries=20, max_tokens=64)
    rows = [json.loads(line) for line in (tmp_path / "prepared/train.jsonl").read_bytes().splitlines()]
    _, seen = train(base, tmp_path, rows, template=TEMPLATE, max_length=64)
    learnt = [tokenizer.decode(torch.tensor(each.ids)[torch.tensor(each.counted)]) for each in seen]
    planted = [row["completion"][0]["content"] for row in rows if row not in records]
    assert len(planted) == done.canaries + done.markers
    assert all(any(answer in text for text in learnt) for answer in planted)

    report = jaxpriv.audit_adapter(base, tmp_path / "adapter", prepared=tmp_path / "prepared", shadows=0)
    assert report.provenance["engine"] == "transformers"
    assert report.canary_bound.planted == done.canaries > 0
