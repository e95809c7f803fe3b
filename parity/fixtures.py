"""Tiny random checkpoints and adapters, with what PyTorch computes on them.

`python -m parity.fixtures tests/hf/fixtures` writes the committed copy, which lets `make test` do without PyTorch.
With the names of some bases or adapters after the folder, it writes only those.
"""

import copy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import peft
import tokenizers
import torch
import transformers

from jaxpriv.language.hf.checkpoint import load_checkpoint
from jaxpriv.language.hf.export import lora_files
from parity import oracle
from tests import tracking
from tests.language import (
    ADAPTERS,
    BASES,
    EDITS,
    MASKED,
    MASKED_TEXT,
    TEXTS,
    TRACKED,
    VOCABULARY,
    edited_copy,
    made_up_texts,
    masked_dropout,
)


def write_fixtures(folder, seed=0):
    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    _write_tokenizers(folder)
    write_models(folder, [*BASES, *ADAPTERS])
    _write_masked_models(folder)
    write_edits(folder)


def write_models(folder, names):
    for name in names:
        (write_base if name in BASES else write_adapter)(folder, name)
    for stray in (*folder.glob("*/README.md"), *folder.glob("*/generation_config.json")):
        stray.unlink()


def write_base(folder, name):
    kind, options, saving = copy.deepcopy(BASES[name])
    if "text_config" in options:
        config = transformers.AutoConfig.for_model(kind, **options | {"text_config": _SMALL | options["text_config"]})
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(kind, **_SMALL | options)
        )
    scrambled(model, 0.3)
    with torch.no_grad():
        for key, rates in model.named_parameters():
            if key.endswith("A_log"):  # As they start, every head forgets a token at once.
                rates.copy_(torch.linspace(-5, 1, len(rates)))
    model.to(getattr(torch, saving.get("dtype", "float32")))
    model.save_pretrained(folder / name, max_shard_size=saving.get("shard", "1GB"))
    model = oracle.load(folder / name)
    _save(folder / name, oracle.expected(model, model, TEXTS) | oracle.gradient_lengths(model, TEXTS))


def write_adapter(folder, name):
    base, options = ADAPTERS[name]
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 3, "task_type": "CAUSAL_LM"} | options)
    model = scrambled(peft.get_peft_model(oracle.load(folder / base), config), 0.15)
    model.peft_config["default"].base_model_name_or_path = None
    model.save_pretrained(folder / name, save_embedding_layers=name.endswith("embedding"))
    saved = peft.LoraConfig.from_pretrained(folder / name)
    saved.base_model_name_or_path = None
    saved.save_pretrained(folder / name)
    model = oracle.load(folder / base, folder / name)
    expected = oracle.expected(model, oracle.load(folder / base), TEXTS) | oracle.gradient_lengths(model, TEXTS)
    if base in TRACKED and name == f"{base}-lora":
        expected["greedy"] = np.array([oracle.greedy(model, each, tracking.NEW_TOKENS) for each in tracking.PROMPTS])
        expected["tuning_losses"] = _tuning_losses(folder / base)
    _save(folder / name, expected)


def _tuning_losses(home):
    """PEFT's, from the very factors that jaxpriv starts with."""
    base = load_checkpoint(home)
    tuning = tracking.lora_tuning(base, tracking.random_examples())
    files = lora_files(tuning.trainable.model(base, tuning.trainable.start, ""), "", **tracking.LORA)
    with tempfile.TemporaryDirectory() as scratch:
        return np.array(oracle.tuning_losses(oracle.load(home, tracking.saved(Path(scratch), files)), tuning))


def write_edits(folder):
    """For each, the log-probabilities at the last token of one text."""
    found = {}
    for name, (kind, *_) in EDITS.items():
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            base, adapter = edited_copy(name, Path(scratch), folder)
            model = oracle.load_masked(base) if kind in MASKED else oracle.load(base, adapter)
            found[name] = model(torch.tensor([MASKED_TEXT])).logits[0, -1].log_softmax(-1).numpy()
    (folder / "edits").mkdir(exist_ok=True)
    _save(folder / "edits", found)


_SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 160,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def scrambled(model, spread):
    """Biases, norms and each B start at values that would hide a mistake. No text reaches an encoder of images."""
    with torch.no_grad():
        for key, weights in model.named_parameters():
            if weights.requires_grad and "vision_tower" not in key and "visual" not in key:
                weights += spread * torch.randn_like(weights)
    return model


def _save(folder, arrays):
    np.savez_compressed(
        folder / "expected.npz",
        **{key: each if each.dtype == bool else each.astype("f4") for key, each in arrays.items()},
    )


def _write_tokenizers(folder):
    corpus = made_up_texts(200)
    causal = tokenizers.ByteLevelBPETokenizer()
    causal.train_from_iterator(
        corpus, VOCABULARY - 4, special_tokens=["<s>", "<|turn|>", "<|end|>"], show_progress=False
    )
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=causal._tokenizer, bos_token="<s>")
    wrapped.save_pretrained(folder / "tokenizer")
    masked = tokenizers.BertWordPieceTokenizer()
    masked.train_from_iterator(corpus, 120, show_progress=False)
    transformers.BertTokenizer(vocab=masked.get_vocab()).save_pretrained(folder / "bert")


def _write_masked_models(folder):
    for kind in MASKED:
        sizes = {"vocab_size": 120, "max_position_embeddings": 40, "intermediate_size": 24, "hidden_dim": 24}
        config = transformers.AutoConfig.for_model(kind, **_SMALL | sizes)
        scrambled(transformers.AutoModelForMaskedLM.from_config(config), 0.3).save_pretrained(folder / kind)
        _save(folder / kind, {"weights": oracle.alternatives(folder / kind, [2, *MASKED_TEXT, 3], masked_dropout())})


if __name__ == "__main__":
    destination, *chosen = sys.argv[1:]
    if chosen:
        torch.manual_seed(0)
        write_models(Path(destination), chosen)
    else:
        write_fixtures(Path(destination))
