"""Scoring records under an adapter and its base, beside PyTorch and PEFT. Every side computes the same signals."""

import argparse
import statistics
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

from benchmarks.timing import interleave, ratio
from jaxpriv.core.devices import core_count
from jaxpriv.hf.adapter_config import read_adapter_config
from jaxpriv.hf.hub import find_folder
from jaxpriv.measure.language.scoring import token_signals
from jaxpriv.measure.language.setting import ProbeSettings
from jaxpriv.texts.split import split_from_ids
from jaxpriv.workflows.adapter_inputs import load_models


@torch.inference_mode()
def torch_signals(model: peft.PeftModel, texts: list[np.ndarray], batch_size: int) -> list[np.ndarray]:
    """[9, n] for each text. The vocabulary is summed a text at a time, at real tokens only."""
    order, found = np.argsort([len(ids) for ids in texts]), {}
    for start in range(0, len(texts), batch_size):
        rows = [torch.tensor(texts[each]).long() for each in order[start : start + batch_size]]
        # Padding on the right needs no mask under causal attention.
        inputs = torch.nn.utils.rnn.pad_sequence([ids[:-1] for ids in rows], batch_first=True)
        tuned = model(input_ids=inputs, use_cache=False).logits
        with model.disable_adapter():
            untuned = model(input_ids=inputs, use_cache=False).logits
        for row, ids in enumerate(rows):
            own, based = (logits[row, : len(ids) - 1].log_softmax(-1) for logits in (tuned, untuned))
            values = []
            for log_probs in (own, based):
                probs, true = log_probs.exp(), log_probs.gather(1, ids[1:, None])[:, 0]
                weighted = probs * log_probs
                mean = weighted.sum(-1)
                values += [true, mean, (weighted * log_probs).sum(-1) - mean**2, (true >= log_probs.amax(-1)).float()]
            found[order[start + row]] = torch.stack([*values, mean - (probs * own).sum(-1)]).numpy()
    return [found[each] for each in range(len(texts))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", help="a PEFT adapter that names its base")
    parser.add_argument("data", help="its records; docs/results.md says where to get those of the figures there")
    parser.add_argument("split", help="JSON with the ids of members and non_members")
    parser.add_argument("--every", type=int, default=6, help="score every n-th record; 1 scores all")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    base = find_folder(read_adapter_config(Path(arguments.adapter)).base_model_name_or_path)
    split = split_from_ids(arguments.data, arguments.split, {})
    loaded = load_models(
        base, arguments.adapter, None, split, chat_template=None, max_tokens=None, probes=ProbeSettings()
    )
    texts = [text.ids for text in loaded.texts[:: arguments.every]]
    torch.set_num_threads(core_count())
    untuned = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(untuned, arguments.adapter).eval()

    def ours(texts: list[np.ndarray]) -> list[np.ndarray]:
        found = sorted(token_signals(loaded.setting.target, loaded.setting.base, texts, lambda _: None))
        return [
            np.stack([*vars(each.target).values(), *vars(each.base).values(), each.divergence]) for _, each in found
        ]

    sides = {
        "PyTorch, one at a time": lambda texts: torch_signals(model, texts, 1),
        "PyTorch, sorted batches of 4": lambda texts: torch_signals(model, texts, 4),
        "PyTorch, sorted batches of 16": lambda texts: torch_signals(model, texts, 16),
        "jaxpriv": ours,
    }
    *theirs, own = (np.concatenate(side(texts[:16]), axis=1) for side in sides.values())
    for each in theirs:
        np.testing.assert_allclose(own, each, atol=5e-3)
    seconds = interleave({name: lambda side=side: side(texts) for name, side in sides.items()}, arguments.rounds)
    tokens = sum(len(ids) - 1 for ids in texts)
    print(f"{len(texts):,} records, {tokens:,} tokens, both models, once compiled")
    for name, taken in seconds.items():
        print(f"{name}: {tokens / statistics.median(taken):.0f} tokens a second")
    own_seconds = seconds.pop("jaxpriv")
    fastest = min(seconds, key=lambda name: statistics.median(seconds[name]))
    print(f"Against {fastest}: {ratio(seconds[fastest], own_seconds)}; the target is 1.5x")


if __name__ == "__main__":
    main()
