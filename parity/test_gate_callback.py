"""`GateCallback` under real trainers, on the tiny GPT-2."""

import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers
import trl

import jaxpriv
from jaxpriv.commands import gate_callback
from tests.cases import ROOT
from tests.language import copy_of, made_up_texts

MEMBERS, HELD_OUT = made_up_texts(200, 1), made_up_texts(200, 2)
LOOSE = {"max_auc": 0.75, "max_tpr": "50%@10%", "progress": False}
QUIET = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "per_device_train_batch_size": 20}


class Listener(transformers.TrainerCallback):
    def __init__(self):
        self.heard = []

    def on_log(self, args, state, control, logs, **_):
        if "privacy/leaks" in logs:
            self.heard.append(logs | {"step": state.global_step})


def make_trainer(base, work, callbacks, members=MEMBERS, *, whole=False, **options):
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, pad_token="<s>")
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if not whole:
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_dropout=0.1, target_modules="all-linear")
        model = peft.get_peft_model(model, config)
    settings = {"max_steps": 20, "save_steps": 10, "learning_rate": 0.01} | QUIET | options
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(str(work), **settings),
        train_dataset=[tokenizer(text) for text in members],
        eval_dataset=[tokenizer(text) for text in HELD_OUT[:20]],
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        callbacks=callbacks,
    )


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return copy_of("gpt2", tmp_path_factory.mktemp("base"))


@pytest.fixture
def audits(monkeypatch):
    """The arguments of each audit. They run in this process, which spares the imports."""
    calls = []

    def audit_here(arguments, environment):
        calls.append(arguments)
        return jaxpriv.audit_adapter(**arguments)

    monkeypatch.setattr(gate_callback, "audit_apart", audit_here)
    return calls


def test_it_changes_neither_the_weights_nor_a_random_state(base, tmp_path, monkeypatch):
    # The final audit comes after the last step, and would only cost another process.
    monkeypatch.setattr(jaxpriv.GateCallback, "on_train_end", lambda *_, **__: None)

    def train(callbacks):
        trainer = make_trainer(base, tmp_path / str(len(callbacks)), callbacks, max_steps=4, save_steps=3)
        trainer.train()
        draws = random.random(), np.random.get_state()[1].tolist(), torch.rand(1).item()  # noqa: NPY002
        return trainer.model.state_dict(), draws, trainer.model.training

    records = [{"text": text, "id": np.int64(row)} for row, text in enumerate(MEMBERS)]
    weights, *rest = train([jaxpriv.GateCallback(records, HELD_OUT, tmp_path / "out", shadows=0, **LOOSE)])
    alone, *rest_alone = train([])
    assert rest == rest_alone
    assert all(torch.equal(weights[name], alone[name]) for name in alone)
    assert jaxpriv.gate(tmp_path / "out/checkpoint-3").candidates == 2


def test_only_a_full_audit_passes_and_a_resumed_run_keeps_counting(base, tmp_path, audits):
    out, work, listener = tmp_path / "out", tmp_path / "work", Listener()
    callback = jaxpriv.GateCallback(MEMBERS, HELD_OUT, out, stop=True, **LOOSE)
    make_trainer(base, work, [listener, callback]).train()
    assert [(each["step"], each["privacy/candidates"], each["privacy/leaks"]) for each in listener.heard] == [
        (10, 1, 0),
        (20, 2, 0),
    ]
    screened, final = jaxpriv.gate(out / "checkpoint-10"), jaxpriv.gate(out)
    assert (screened.verdict, screened.candidates, screened.subjects[0].shadows) == ("inconclusive", 2, 0)
    assert listener.heard[0]["privacy/auc"] in [finding.auc.value for finding in screened.findings]
    assert (final.verdict, final.candidates, final.subjects[0].shadows) == ("pass", 2, 2)
    assert final.provenance["shadows"]["train"]["schedule"] == "linear"
    assert final.provenance["adapter"].endswith("checkpoint-20")

    earlier = callback.audit(work / "checkpoint-10")
    command = jaxpriv.audit_adapter(base, work / "checkpoint-10", MEMBERS, HELD_OUT, **LOOSE)
    assert (earlier.verdict, earlier.candidates, earlier.findings) == (command.verdict, 2, command.findings)

    for folder in (out, tmp_path / "elsewhere"):
        callback = jaxpriv.GateCallback(MEMBERS, HELD_OUT, folder, shadows=0, **LOOSE)
        make_trainer(base, work, [callback], max_steps=30).train(str(work / "checkpoint-20"))
        assert jaxpriv.gate(folder).candidates == 3
    assert jaxpriv.gate(out / "checkpoint-10").candidates == 3

    # A new training replaces those weights, even one that is refused.
    assert jaxpriv.gate(out / "checkpoint-10").verdict == "pass"
    with pytest.raises(jaxpriv.InputError, match="save_strategy"):
        make_trainer(base, work, [jaxpriv.GateCallback(MEMBERS, HELD_OUT, out)], save_strategy="no").train()
    for folder in (out, out / "checkpoint-10"):
        with pytest.raises(jaxpriv.InputError, match="Run it again"):
            jaxpriv.gate(folder)


def test_it_stops_a_whole_model_that_leaks(base, tmp_path, audits):
    callback = jaxpriv.GateCallback(MEMBERS[:40], HELD_OUT, tmp_path / "out", stop=True, progress=False)
    trainer = make_trainer(base, tmp_path / "work", [callback], MEMBERS[:40], whole=True, max_steps=900, save_steps=60)
    trainer.train()
    assert trainer.state.global_step == 60
    assert jaxpriv.gate(tmp_path / "out").verdict == "fail"
    again = make_trainer(tmp_path / "work/checkpoint-60", tmp_path / "more", [callback], whole=True)
    with pytest.raises(jaxpriv.InputError, match="loaded from a checkpoint"):
        again.train()


def test_the_verdict_is_on_the_weights_that_the_trainer_ends_with(base, tmp_path, audits):
    callback = jaxpriv.GateCallback(MEMBERS, HELD_OUT, tmp_path / "out", shadows=0, **LOOSE)
    worst = {"eval_strategy": "steps", "eval_steps": 10, "load_best_model_at_end": True, "greater_is_better": True}
    make_trainer(base, tmp_path / "work", [callback], **worst).train()
    assert jaxpriv.gate(tmp_path / "out").provenance["adapter"].endswith("checkpoint-10")

    class Stopper(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 13

    make_trainer(base, tmp_path / "work", [callback, Stopper()]).train()
    with pytest.raises(jaxpriv.InputError, match="did not finish"):
        jaxpriv.gate(tmp_path / "out")


def test_a_refused_checkpoint_does_not_end_the_training(base, tmp_path, audits, capsys):
    callback = jaxpriv.GateCallback(MEMBERS, HELD_OUT, tmp_path / "out", stop=True, shadows=0, **LOOSE)
    trainer = make_trainer(base, tmp_path / "work", [callback], max_steps=2, save_steps=1, warmup_steps=1)
    trainer.train()
    assert trainer.state.global_step == 2
    assert "checkpoint-1 was not audited" in capsys.readouterr().err


def test_it_takes_the_cut_from_trl(base, tmp_path, audits):
    callback = jaxpriv.GateCallback(MEMBERS, HELD_OUT, tmp_path / "out", shadows=0, **LOOSE)
    settings = {"max_length": 12, "max_steps": 4, "learning_rate": 0.01, "bf16": False, "gradient_checkpointing": False}
    trainer = trl.SFTTrainer(
        str(base),
        trl.SFTConfig(str(tmp_path / "work"), **settings | QUIET),
        processing_class=transformers.AutoTokenizer.from_pretrained(base, eos_token="<s>"),
        train_dataset=datasets.Dataset.from_dict({"text": MEMBERS}),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
        callbacks=[callback],
    )
    trainer.train()
    assert jaxpriv.gate(tmp_path / "out").provenance["settings"]["max_tokens"] == 12
    assert any("privacy/auc" in entry for entry in trainer.state.log_history)


def test_mistakes_show_before_the_first_step(base, tmp_path):
    with pytest.raises(jaxpriv.InputError, match="Did you mean 'max_auc'"):
        jaxpriv.GateCallback(MEMBERS, HELD_OUT, tmp_path, maxauc=0.7)
    for members, out, message in (
        (str(tmp_path / "absent.jsonl"), tmp_path / "out", "no such file"),
        (iter(MEMBERS), tmp_path / "out", "members: it is a list_iterator"),
        (MEMBERS, tmp_path / "work", "outside the trainer's output_dir"),
    ):
        trainer = make_trainer(base, tmp_path / "work", [jaxpriv.GateCallback(members, HELD_OUT, out)])
        with pytest.raises(jaxpriv.InputError, match=message):
            trainer.train()
        assert trainer.state.global_step == 0


def train_as_one_of_two(base, folder):
    """Notes how often this process audited, what it logged, and where it stopped."""
    calls, listener = [], Listener()
    gate_callback.audit_apart = lambda arguments, _: calls.append(arguments) or jaxpriv.audit_adapter(**arguments)
    callback = jaxpriv.GateCallback(MEMBERS[:40], HELD_OUT, folder / "out", stop=True, progress=False)
    options = {"max_steps": 900, "save_steps": 60, "ddp_backend": "gloo"}
    trainer = make_trainer(base, folder / "work", [listener, callback], MEMBERS[:40], whole=True, **options)
    trainer.train()
    seen = [len(calls), len(listener.heard), trainer.state.global_step]
    (folder / f"{trainer.args.process_index}.json").write_text(json.dumps(seen))


def test_of_two_processes_one_audits_and_both_stop(base, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1]), "WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "parity.test_gate_callback", base, tmp_path]
    processes = [
        subprocess.Popen(command, cwd=ROOT, env=os.environ | meeting | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)] == [[2, 1, 60], [0, 1, 60]]
    assert jaxpriv.gate(tmp_path / "out").verdict == "fail"


if __name__ == "__main__":
    train_as_one_of_two(*map(Path, sys.argv[1:]))
