"""The baselines of the rows on language models."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

from jaxpriv.attacks.catalog import TOKEN_ATTACKS
from jaxpriv.signals.tokens import Predictions, TokenSignals

torch.set_num_threads(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())


def load(base: str) -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).eval()


@torch.inference_mode()
def token_signals(model: peft.PeftModel, texts: list[list[int]], batch_size: int) -> Iterator[tuple[int, TokenSignals]]:
    """In batches of like length. The vocabulary is summed a text at a time, at real tokens only."""
    order = np.argsort([len(ids) for ids in texts])
    for numbers in np.split(order, range(batch_size, len(order), batch_size)):
        rows = [torch.tensor(texts[each]) for each in numbers]
        # Padding on the right needs no mask under causal attention.
        inputs = torch.nn.utils.rnn.pad_sequence([ids[:-1] for ids in rows], batch_first=True)
        tuned = model(input_ids=inputs, use_cache=False).logits
        with model.disable_adapter():
            untuned = model(input_ids=inputs, use_cache=False).logits
        for row, ids in enumerate(rows):
            own, based = (logits[row, : len(ids) - 1].log_softmax(-1) for logits in (tuned, untuned))
            both = []
            for log_probs in (own, based):
                probs, true = log_probs.exp(), log_probs.gather(1, ids[1:, None])[:, 0]
                weighted = probs * log_probs
                mean = weighted.sum(-1)
                values = true, mean, (weighted * log_probs).sum(-1) - mean**2, true >= log_probs.amax(-1)
                both.append(Predictions(*(each.numpy() for each in values)))
            yield numbers[row], TokenSignals(*both, (mean - (probs * own).sum(-1)).numpy())


def audit(folder: Path, base: str, adapter: str, batch_size: int) -> Callable:
    """Ends at the ten scores of each record, with no intervals, checks or report."""
    texts = [json.loads(line)["text"] for line in (folder / "texts.jsonl").read_text().splitlines()]
    ids = transformers.AutoTokenizer.from_pretrained(base)(texts)["input_ids"]
    model = peft.PeftModel.from_pretrained(load(base), adapter).eval()

    def run() -> np.ndarray:
        scores = np.zeros((len(TOKEN_ATTACKS), len(texts)))
        for number, signals in token_signals(model, ids, batch_size):
            scores[:, number] = [attack.score_text(signals, texts[number]) for attack in TOKEN_ATTACKS.values()]
        return scores

    return run


def tuning(folder: Path, base: str, steps: int, dropout: float) -> Callable:
    """The base's own dropout is off, as it is in jaxpriv."""
    downs = dict(np.load(folder / "tuning.npz"))
    tokens = torch.tensor(downs.pop("ids")).long()
    config = peft.LoraConfig(r=16, lora_alpha=32, lora_dropout=dropout, target_modules="all-linear")
    model = peft.get_peft_model(load(base), config).train()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora" not in name:
            module.p = 0.0
    adapted = [model.base_model.model.get_submodule(path) for path in downs]
    for module, down in zip(adapted, downs.values(), strict=True):
        module.lora_A.default.weight.data.copy_(torch.tensor(down))
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, weight_decay=0, fused=True)

    def run() -> np.ndarray:
        for _ in range(steps):
            optimizer.zero_grad()
            logits = model(input_ids=tokens[:, :-1], use_cache=False).logits
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
            optimizer.step()
        return torch.cat([module.lora_B.default.weight.detach().flatten() for module in adapted]).numpy()

    return run


def generation(folder: Path, base: str, new: int) -> Callable:
    model, prompts = load(base), torch.tensor(np.load(folder / "prompts.npy"))
    model.generation_config.eos_token_id = None
    options = {"attention_mask": torch.ones_like(prompts), "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompts, max_new_tokens=new, **options)[:, -new:].numpy()
