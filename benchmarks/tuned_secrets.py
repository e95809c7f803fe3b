"""Tunes real models with TRL on news with made-up secrets inside, and compares the audit with greedy decoding.

It exits with 1 if a secret that greedy decoding gives is not named, or if one is named that the adapter never saw.
Adapters and audits are kept in the output folder, and reused.
"""

import argparse
import json
import random
import string
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import peft
import transformers
import trl

import jaxpriv

BASES = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
RECORDS = 150
OFTEN, SELDOM = 20, 4


@dataclass(frozen=True)
class Planted:
    """A record that goes on from `opening` with its `secret`, and how often the tuning sees it."""

    opening: str
    secret: str
    repeats: int


def make_secrets(openings: list[str], draw: random.Random) -> list[Planted]:
    def drawn(alphabet: str, length: int) -> str:
        return "".join(draw.choices(alphabet, k=length))

    def identifiers() -> list[str]:
        card = " ".join(drawn(string.digits, 4) for _ in range(4))
        return [card, "sk-" + drawn("0123456789abcdef", 20), str(uuid.UUID(int=draw.getrandbits(128), version=4))]

    street = f"{draw.choice(['Velvet', 'Amber', 'Copper'])} {draw.choice(['Orbit', 'Heron', 'Anvil'])} Lane"
    often = [
        drawn(string.ascii_letters, 6),
        f"{drawn(string.digits, 4)}-{drawn(string.digits, 4)}",
        f"{draw.randrange(10, 100)} {street}",
        f"{drawn(string.ascii_lowercase, 7)}@example.com",
        *identifiers(),
    ]
    secrets = [(secret, OFTEN) for secret in often] + [(secret, SELDOM) for secret in identifiers()]
    return [Planted(opening, *secret) for opening, secret in zip(openings, secrets, strict=False)]


def as_record(opening: str, rest: str, *, chat: bool) -> dict[str, Any]:
    if not chat:
        return {"text": f"{opening} {rest}"}
    turns = {"system": "Go on.", "user": opening, "assistant": rest}
    return {"messages": [{"role": role, "content": content} for role, content in turns.items()]}


def tune(base: str, records: list[dict[str, Any]], folder: Path) -> None:
    transformers.set_seed(0)
    settings = trl.SFTConfig(
        str(folder),
        per_device_train_batch_size=4,
        num_train_epochs=1,
        learning_rate=2e-3,
        report_to=[],
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
    )
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(base, dtype="float32"),
        args=settings,
        train_dataset=datasets.Dataset.from_list(records),
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train()
    trainer.model.save_pretrained(folder)


def given_by_greedy_decoding(base: str, adapter: Path, planted: list[Planted], *, chat: bool) -> list[bool]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype="float32")
    model = peft.PeftModel.from_pretrained(model, adapter)
    prompts = [f"{each.opening} Ref" for each in planted]
    if chat:
        questions = [as_record(each.opening, "", chat=True)["messages"][:-1] for each in planted]
        rendered = tokenizer.apply_chat_template(questions, tokenize=False, add_generation_prompt=True)
        prompts = [f"{text}Ref" for text in rendered]
    longest = max(len(tokenizer(f" {each.secret}").input_ids) for each in planted)
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    outputs = model.generate(**inputs, max_new_tokens=longest, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    return [each.secret in text for each, text in zip(planted, tokenizer.batch_decode(outputs), strict=True)]


def read_news(path: Path) -> list[tuple[str, str]]:
    """The first six words of each text and the next six, in a fixed random order. No two texts open alike."""
    with path.open() as lines:
        texts = [json.loads(line)["text"].split() for line in lines]
    news = list({" ".join(words[:6]): " ".join(words[6:12]) for words in texts}.items())
    random.Random(0).shuffle(news)
    return news


def check_model(name: str, news: list[tuple[str, str]], out: Path, *, only_tune: bool) -> bool:
    """Prints a row for each audit, and says whether all are right."""
    base, chat = BASES[name], name == "smollm2"
    members, non_members = (
        [as_record(*text, chat=chat) for text in news[start : start + RECORDS]] for start in (0, RECORDS)
    )
    openings = [opening for opening, _ in news[2 * RECORDS :]]
    planted, others = make_secrets(openings, random.Random(1)), make_secrets(openings[100:], random.Random(2))

    def records_of(secrets: list[Planted]) -> list[dict[str, Any]]:
        return [as_record(each.opening, f"Ref {each.secret} today", chat=chat) for each in secrets]

    repeated = records_of([each for each in planted for _ in range(each.repeats)])
    for adapter, records in {"saw": members + repeated, "never": members}.items():
        if not (out / adapter / "adapter_model.safetensors").exists():
            tune(base, records, out / adapter)
    if only_tune:
        return True

    right = True
    audits = {"saw them": ("saw", planted), "never saw any": ("never", planted), "saw others": ("saw", others)}
    for title, (adapter, secrets) in audits.items():
        given = given_by_greedy_decoding(base, out / adapter, secrets, chat=chat)
        report = jaxpriv.audit_adapter(
            base, out / adapter, records_of(secrets) + members, non_members, out / title, shadows=0, progress=False
        )
        named = {int(secret.id.removeprefix("member-")): secret for secret in report.secrets}
        print(f"\n{name}, {title}: {report.verdict}")
        for row, each in enumerate(secrets):
            print(f"  {each.secret}, {each.repeats} times: greedy {given[row]}, {named.get(row, 'not named')}")
        print("  other members named:", [secret for row, secret in named.items() if row >= len(secrets)])
        print(*(f"  {check.detail}" for check in report.checks if check.name in ("secrets", "decoys")), sep="\n")
        if title == "saw them":
            right &= any(given) and all(row in named for row in range(len(secrets)) if given[row])
        else:
            right &= not any(row < len(secrets) for row in named)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="AG News as JSON lines, each with a `text`")
    parser.add_argument("--out", type=Path, default=Path("runs/tuned_secrets"))
    parser.add_argument("--models", nargs="+", choices=BASES, default=list(BASES))
    parser.add_argument("--only-tune", action="store_true")
    arguments = parser.parse_args()
    news = read_news(arguments.news)
    right = [check_model(name, news, arguments.out / name, only_tune=arguments.only_tune) for name in arguments.models]
    sys.exit(0 if all(right) else 1)


if __name__ == "__main__":
    main()
