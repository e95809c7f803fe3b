"""Preference pairs, KTO, ShareGPT, tokens and the `datasets` library, against what TRL trains on."""

import functools
import random

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers
import trl

import jaxpriv
from jaxpriv.inputs.texts.records import read_records
from parity import trl_runs
from parity.test_trl import audited
from parity.trl_runs import TEMPLATES, WORDS, train

pytestmark = pytest.mark.filterwarnings("ignore")

TRAINERS = {"dpo": (trl.DPOTrainer, trl.DPOConfig), "kto": (trl.KTOTrainer, trl.KTOConfig)}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return trl_runs.make_base(tmp_path_factory.mktemp("trl") / "base", width=32)


def prefer(method, base, folder, records, template=None, **options):
    """Tunes on preferences and saves the adapter. Returns the trainer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = template
    trainer_type, config_type = TRAINERS[method]
    datasets.disable_progress_bars()
    trainer = trainer_type(
        transformers.AutoModelForCausalLM.from_pretrained(base),
        processing_class=tokenizer,
        train_dataset=datasets.Dataset.from_list(records),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"),
        args=config_type(
            str(folder / "work"), **trl_runs.QUIETLY | {"num_train_epochs": 1, "learning_rate": 0.01} | options
        ),
    )
    trainer.train()
    trainer.save_model(folder / "adapter")
    return trainer


def made_up(count, *parts):
    draw = random.Random(0)
    return [{part: "".join(draw.choices(WORDS, k=draw.randint(4, 7))) for part in parts} for _ in range(count)]


def as_chat(record):
    return {
        key: [{"role": "user" if key == "prompt" else "assistant", "content": value}] for key, value in record.items()
    }


def implicit(record):
    return {key: record["prompt"] + record[key] for key in ("chosen", "rejected")}


def best_auc(report, subject):
    return max(abs(each.auc.value - 0.5) + 0.5 for each in report.findings if each.subject == subject)


def learning(report):
    return next(each for each in report.checks if each.name == "learning")


@pytest.mark.parametrize("has_prompt", [True, False])
@pytest.mark.parametrize("template", [None, "llama3", "qwen3"])
def test_both_sequences_of_a_pair_are_scored_token_for_token(base, template, has_prompt, tmp_path):
    records = made_up(4, "prompt", "chosen", "rejected")
    records = [as_chat(each) if template else each for each in records]
    records = [each if has_prompt else implicit(each) for each in records]
    trainer = prefer("dpo", base, tmp_path, records, template and TEMPLATES[template].read_text())
    trained = {
        (*row["prompt_ids"], *row[answer]) for row in trainer.train_dataset for answer in ("chosen_ids", "rejected_ids")
    }
    assert trained == set(audited(base, tmp_path, records)[0])


def test_a_dpo_adapter_fails_on_the_margin_that_trl_trained(base, tmp_path):
    records = made_up(240, "prompt", "chosen", "rejected")
    trainer = prefer("dpo", base, tmp_path, records[:120], num_train_epochs=3, per_device_train_batch_size=16)
    report = jaxpriv.audit_adapter(base, tmp_path / "adapter", records[:120], records[120:], tmp_path / "run")
    aucs = {name: best_auc(report, name) for name in ("answers", "rejected_answers", "margin")}
    assert report.verdict == "fail"
    assert learning(report).passed
    assert aucs["margin"] > max(aucs["answers"], aucs["rejected_answers"])

    def log_prob(row, answer):
        ids = torch.tensor([row["prompt_ids"] + row[answer]])
        labels = torch.tensor([[-100] * len(row["prompt_ids"]) + row[answer]])
        with torch.no_grad():
            return -float(trainer.model.eval()(ids, labels=labels).loss) * len(row[answer])

    def margins():
        rows = trainer.train_dataset.select(range(8))
        return np.array([log_prob(row, "chosen_ids") - log_prob(row, "rejected_ids") for row in rows])

    tuned = margins()
    with trainer.model.disable_adapter():
        untuned = margins()
    ours = np.genfromtxt(tmp_path / "run/margin_scores.csv", delimiter=",", names=True)["reward"][:8]
    np.testing.assert_allclose(ours, tuned - untuned, atol=1e-3)


def test_a_dpo_adapter_that_learnt_only_the_task_passes_with_a_reference(base, tmp_path):
    # The task is to avoid the rejected answers' words.
    draw = random.Random(0)
    parts = {"prompt": WORDS[:300], "chosen": WORDS[300:304], "rejected": WORDS[300:303] + WORDS[304:305]}
    records = [{part: "".join(draw.choices(words, k=8)) for part, words in parts.items()} for _ in range(1200)]
    members, held_out, others = records[:400], records[400:800], records[800:]
    for name, pairs in (("target", members), ("reference", others)):
        prefer("dpo", base, tmp_path / name, pairs, learning_rate=0.003, per_device_train_batch_size=32)
    audit = functools.partial(jaxpriv.audit_adapter, base, tmp_path / "target/adapter", members, held_out)
    limits = {"max_auc": 0.62, "max_tpr": "25%@5%", "out": tmp_path / "run"}
    alone = audit(**limits)
    assert alone.verdict == "inconclusive"
    assert [check.name for check in alone.checks if not check.passed] == ["shadows"]
    report = audit(**limits, references=tmp_path / "reference/adapter")
    assert report.verdict == "pass", report.reasons
    assert ("margin", "ref_shadow") in {(each.subject, each.attack) for each in report.findings}


def test_a_kto_adapter_fails_by_its_labels(base, tmp_path):
    records = [each | {"label": row % 2 == 0} for row, each in enumerate(made_up(240, "prompt", "completion"))]
    trainer = prefer("kto", base, tmp_path, records[:120], num_train_epochs=3, per_device_train_batch_size=16)
    trained = {(*row["prompt_ids"], *row["completion_ids"]) for row in trainer.train_dataset}
    assert trained == set(audited(base, tmp_path, records[:120])[0])
    report = jaxpriv.audit_adapter(base, tmp_path / "adapter", records[:120], records[120:])
    aucs = {name: best_auc(report, name) for name in ("answers", "by_label")}
    assert (report.verdict, learning(report).passed) == ("fail", True)
    assert aucs["by_label"] > aucs["answers"] + 0.1


@pytest.mark.parametrize("template", ["llama3", "llama3_1", "qwen2_5"])
def test_sharegpt_is_scored_as_trl_reads_it(base, template, tmp_path):
    # Qwen's template leaves out a turn whose role it does not know.
    answerer = "assistant" if template == "qwen2_5" else "gpt"
    records = [
        {
            "conversations": [{"from": "human", "value": each["q"]}, {"from": answerer, "value": each["a"]}],
            "tools": "[]",
        }
        for each in made_up(4, "q", "a")
    ]
    _, trained = train(base, tmp_path, records, template=TEMPLATES[template].read_text())
    assert {tuple(each.ids) for each in trained} < set(audited(base, tmp_path, records)[0])


def test_tokens_get_the_loss_that_trl_trained_them_with(base, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    ids = [tokenizer(f"Zoë ✓ {each['text']}</s>").input_ids for each in made_up(8, "text")]
    dataset = datasets.Dataset.from_list([{"input_ids": each, "labels": [-100] * 11 + each[11:]} for each in ids])
    model, trained = train(base, tmp_path, dataset.to_list()[:4])
    dataset.select(range(4)).save_to_disk(tmp_path / "members", num_shards=2)
    jaxpriv.audit_adapter(
        base, tmp_path / "adapter", tmp_path / "members", dataset.select(range(4, 8)), tmp_path / "run"
    )
    ours = np.genfromtxt(tmp_path / "run/scores.csv", delimiter=",", names=True)["loss"][:4]
    with torch.no_grad():
        batches = [(torch.tensor([each.ids]), torch.tensor([each.counted])) for each in trained]
        theirs = [-float(model(ids, labels=ids.where(counted, -100)).loss) for ids, counted in batches]
    np.testing.assert_allclose(sorted(ours), sorted(theirs), atol=1e-4)


def test_a_trainers_own_datasets_hold_what_its_formatting_function_made(base, tmp_path):
    records = made_up(240, "question", "answer")
    members, held_out = (datasets.Dataset.from_list(part) for part in (records[:120], records[120:]))
    settings = {"num_train_epochs": 6, "learning_rate": 0.02}
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(base),
        train_dataset=members,
        eval_dataset=held_out,
        formatting_func=lambda record: record["answer"] + record["question"],
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear"),
        args=trl.SFTConfig(str(tmp_path / "work"), **trl_runs.QUIETLY | settings),
    )
    trainer.train()
    trainer.save_model(tmp_path / "adapter")
    sides = trainer.train_dataset, trainer.eval_dataset
    assert (
        jaxpriv.audit_adapter(base, tmp_path / "adapter", *sides, fields={"input_ids": "input_ids"}).verdict == "fail"
    )


@pytest.mark.parametrize("options", [{}, {"on_mixed_types": "use_json"}])
def test_a_dataset_and_its_folder_give_the_rows_that_a_trainer_gets(options, tmp_path):
    rows = [{"tools": None, "chat_template_kwargs": None} | chat for chat in trl_runs.chats()]
    dataset = datasets.Dataset.from_list(rows, **options).shuffle(seed=0)
    splits = datasets.DatasetDict(train=dataset)
    splits.save_to_disk(tmp_path, num_shards={"train": 3})
    expected = read_records(list(dataset), "rows", {})
    for source in (dataset, dataset.with_format("torch"), tmp_path / "train"):
        assert read_records(source, "rows", {}) == expected
    for source in (splits, tmp_path):
        with pytest.raises(jaxpriv.InputError, match=r"DatasetDict.*train"):
            read_records(source, "rows", {})
