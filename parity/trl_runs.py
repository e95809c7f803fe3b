"""Tiny adapters from TRL's SFTTrainer, with a record of each token that it trained on."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import datasets
import peft
import tokenizers
import torch
import transformers
import trl

# Each is one token, and stands in one place in one record. So a token tells which part of which record it is.
WORDS = [f"w{number:03}x" for number in range(400)]
TEMPLATES = {path.stem: path for path in sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))}
QUIETLY = {"report_to": [], "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
QUIETLY |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "max_length": None}


@dataclass(frozen=True)
class Trained:
    """A sequence that the model read, and for each token whether its loss counted."""

    ids: list[int]
    counted: list[bool]


def make_base(folder, width=8):
    raw = tokenizers.Tokenizer(tokenizers.models.BPE())
    raw.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = tokenizers.decoders.ByteLevel()
    learner = tokenizers.trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    raw.train_from_iterator([path.read_text() for path in TEMPLATES.values()], learner)
    raw.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )
    tokenizer.add_tokens(WORDS)
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def phrases(length=3):
    """A function that gives new words at each call."""
    words = iter(WORDS)
    return lambda: " ".join(itertools.islice(words, length))


def chats():
    """A chat for each way in which templates keep or drop a part."""
    say = phrases()

    def turn(role, **parts):
        return {"role": role, "content": say()} | parts

    def thought():
        return turn("assistant", content=f"<think>\n{say()}\n</think>\n\n{say()}")

    def call(**parts):
        function = {"name": "look_up", "arguments": {"query": say()}}
        return {
            "role": "assistant",
            "tool_calls": [{"id": "call00001", "type": "function", "function": function}],
        } | parts

    def reply():
        return turn("tool", name="look_up", tool_call_id="call00001")

    def tools():
        parameters = {"type": "object", "properties": {"query": {"type": "string", "description": say()}}}
        return [{"type": "function", "function": {"name": "look_up", "description": say(), "parameters": parameters}}]

    def reasoned(key):
        return [turn("user"), turn("assistant", **{key: say()}), turn("user"), turn("assistant", **{key: say()})]

    return [
        {"messages": [turn("user"), turn("assistant")]},
        {"messages": [turn("system"), turn("user"), turn("assistant"), turn("user"), turn("assistant")]},
        {"messages": [turn("user"), thought(), turn("user"), thought()]},
        *({"messages": reasoned(key)} for key in ("reasoning_content", "reasoning", "thinking")),
        {"messages": [turn("user"), call(content=None), reply(), turn("assistant")], "tools": tools()},
        {"messages": [turn("user"), call(), reply(), turn("assistant")], "tools": tools()},
        {"messages": [turn("user"), call(content=say()), reply(), turn("assistant")], "tools": tools()},
        *(
            {"messages": reasoned("reasoning_content"), "chat_template_kwargs": {"enable_thinking": thinks}}
            for thinks in (True, False)
        ),
    ]


def train(base, folder, records, *, template=None, **options):
    """Trains for an epoch and saves the adapter. Returns the model, and what it was trained on."""
    seen = []

    class Watched(trl.SFTTrainer):
        def compute_loss(self, model, inputs, *rest, **more):
            seen.extend(_sequences(inputs))
            return super().compute_loss(model, inputs, *rest, **more)

    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = template
    datasets.disable_progress_bars()
    trainer = Watched(
        transformers.AutoModelForCausalLM.from_pretrained(base),
        processing_class=tokenizer,
        train_dataset=datasets.Dataset.from_list(records, on_mixed_types="use_json"),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=2),
        args=trl.SFTConfig(str(folder / "work"), num_train_epochs=1, learning_rate=0.1, **QUIETLY | options),
    )
    trainer.train()
    trainer.save_model(folder / "adapter")
    return trainer.model.eval(), seen


def _sequences(batch):
    """A row holds several sequences if they were packed. Positions then begin at 0 in each."""
    for row, (ids, labels) in enumerate(zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)):
        length = int(batch["attention_mask"][row].sum()) if "attention_mask" in batch else len(ids)
        positions = batch["position_ids"][row].tolist() if "position_ids" in batch else range(length)
        starts = [place for place, position in enumerate(positions) if position == 0]
        for start, end in itertools.pairwise([*starts, length]):
            # A sequence's first token is never predicted.
            yield Trained(ids[start:end], [False, *(label != -100 for label in labels[start + 1 : end])])
