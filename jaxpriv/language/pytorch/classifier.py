"""A model of transformers that classifies texts, with a PEFT adapter that holds its head.

A record is one array, so that it is batched and tuned on as any text is: the length of its first segment, then its
tokens, and last its label. Only the label is predicted.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers

from jaxpriv.errors import blamed_on, listing, located, require
from jaxpriv.language.hf.adapter_file import WRONG_BASE
from jaxpriv.language.hf.tensors import open_adapter
from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.language.hf.unsupported import check_folder
from jaxpriv.language.pytorch.adapter import apply_adapter
from jaxpriv.language.pytorch.checkpoint import load_leniently, read_config, text_sizes
from jaxpriv.language.pytorch.containment import contained
from jaxpriv.language.pytorch.model import TorchModel, plan_batches
from jaxpriv.progress import Advance

_SAVE_LOGITS = "Save its logits and those of shadows, and give them to `jaxpriv attack`."
# Before the path of each of the base's weights, in an adapter's file.
_IN_PEFT = "base_model.model."
_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class TextClassifier(TorchModel):
    """`has_segments` is whether it reads `token_type_ids`, which tell the two texts of a pair apart."""

    has_segments: bool = False
    task: ClassVar[str] = "SEQ_CLS"

    def dropout_layers(self) -> list[torch.nn.Module]:
        """All, as under a trainer. Without the base's dropout, shadows would memorise more than the target."""
        return [self.module]

    def states(self, texts: Sequence[np.ndarray]) -> torch.Tensor:
        """[texts, classes] logits."""
        lengths = np.array([len(ids) - 2 for ids in texts])
        places = np.arange(lengths.max())
        real = places < lengths[:, None]
        # A decoder classifies at the last token that is not its padding.
        tokens = np.full(real.shape, self.inner.config.pad_token_id or 0)
        tokens[real] = np.concatenate([ids[1:-1] for ids in texts])
        inputs = {"input_ids": tokens, "attention_mask": real}
        if self.has_segments:
            inputs["token_type_ids"] = real & (places >= np.array([ids[0] for ids in texts])[:, None])
        tensors = {name: torch.as_tensor(each, dtype=torch.long, device=self.device) for name, each in inputs.items()}
        remedy = "If they are too many for its positions or for the memory, lower --max-tokens."
        with blamed_on(f"{type(self.inner).__name__} fails on {len(places):,} tokens of text", remedy):
            return self.module(**tensors, return_dict=True).logits.float()

    def loss(self, states: torch.Tensor, texts: Sequence[np.ndarray], shares: np.ndarray) -> torch.Tensor:
        labels = torch.as_tensor([int(ids[-1]) for ids in texts], device=states.device)
        weights = torch.as_tensor(shares[shares != 0], dtype=torch.float32, device=states.device)
        return weights @ torch.nn.functional.cross_entropy(states, labels, reduction="none")


def load_classifier(base: Path, adapter: Path, tokenizer: Tokenizer) -> tuple[TorchModel, TorchModel]:
    """The base with a fresh head, and the base with the adapter and its head.

    Raises:
        InputError: If the adapter lacks a weight that the base lacks too, or its head is not a classifier's.
    """
    config = read_config(base)
    with located(base), contained():
        check_folder(base, adapter)
        mapping = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        require(
            type(config) in mapping,
            f"its model_type is '{config.model_type}', for which transformers has no classifier. {WRONG_BASE}",
        )
        vocabulary, context = text_sizes(config)
    model_class = mapping[type(config)]
    with located(adapter), contained():
        stored = open_adapter(adapter)
        outputs = _IN_PEFT + _output_weight(model_class, config)
        if outputs in stored.names():
            config.num_labels = stored.shape(outputs)[0]
        require(config.num_labels > 1, f"its head has one output, as for regression or rewards. {_SAVE_LOGITS}")
    if getattr(config, "pad_token_id", None) is None:
        choices = (tokenizer.inner.pad_token_id, *tokenizer.ends)
        config.pad_token_id = next((token for token in choices if token is not None and token < vocabulary), None)
    with located(base), contained():
        module, hashes, loading = load_leniently(base, model_class, config)
    fresh = [*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])]
    unsaved = sorted(key for key in fresh if _IN_PEFT + key not in stored.names())
    require(
        not unsaved,
        f"{adapter}: neither it nor the base holds {listing(unsaved)}, so every load would draw those weights at "
        "random. Check --base. If that is right, tune again with their modules in modules_to_save.",
    )
    has_segments = "token_type_ids" in tokenizer.inner.model_input_names and getattr(config, "type_vocab_size", 0) > 1
    untuned = TextClassifier(module, hashes, context, vocabulary, chunks_logits=True, has_segments=has_segments)
    target = apply_adapter(untuned, adapter)
    padded = context + 1 if _ignores_padding(target, tokenizer) else 0
    return replace(untuned, longest_padded=padded), replace(target, longest_padded=padded)


def encode_labelled(
    tokenizer: Tokenizer, pairs: Sequence[tuple[str, str | None]], labels: Sequence[int], max_tokens: int | None
) -> list[np.ndarray]:
    """Each record's array. A long one is cut as the tokenizer's `truncation=True` does, which keeps its last token."""
    records = []
    for (text, pair), label in zip(pairs, labels, strict=True):
        encoded = tokenizer.inner(text, pair, truncation=max_tokens is not None, max_length=max_tokens, verbose=False)
        tokens, segments = encoded["input_ids"], encoded.get("token_type_ids", [])
        require(
            segments == sorted(segments) and max(segments, default=0) <= 1,
            f"its tokenizer marks other segments than a first and a second text. {_SAVE_LOGITS}",
        )
        records.append(np.array([len(tokens) - sum(segments), *tokens, label], np.int32))
    return records


def classify(model: TorchModel, records: Sequence[np.ndarray], advance: Advance) -> np.ndarray:
    """[records, classes] logits. The calls to `advance` add up to 1."""
    logits = np.empty((len(records), model.inner.config.num_labels), np.float32)
    batches = plan_batches([model], records)
    for batch in batches:
        with contained(), torch.no_grad():
            logits[batch] = model.states([records[row] for row in batch]).cpu().numpy()
        advance(1 / len(batches))
    return logits


def _output_weight(model_class: Any, config: Any) -> str:
    """The path of the matrix that has a row for each class. Families name it in many ways."""

    def shapes(classes: int) -> dict[str, torch.Size]:
        other = copy.deepcopy(config)
        other.num_labels = classes
        with torch.device("meta"):
            return {path: weight.shape for path, weight in model_class(other).named_parameters()}

    with blamed_on(f"transformers cannot build {model_class.__name__}", "Check that the base loads there."):
        of_two, of_three = shapes(2), shapes(3)
        return next(path for path in of_two if of_two[path] != of_three[path])


def _ignores_padding(model: TorchModel, tokenizer: Tokenizer) -> bool:
    """Whether a text gets the same logits beside a longer one as it does alone."""
    if model.inner.config.pad_token_id is None:
        return False
    short, long = encode_labelled(tokenizer, [("one", None), ("one two three four", None)], [0, 0], model.context)
    with contained(), torch.no_grad():
        return torch.allclose(model.states([short, long])[0], model.states([short])[0], rtol=0, atol=_ROUNDING)
