"""The files of a classification adapter's audit into models, tokens and labels. It needs the extra `torch`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxpriv.adapters.assumptions import check_base_name, check_fields
from jaxpriv.adapters.inputs import token_limit
from jaxpriv.errors import listing, require
from jaxpriv.inputs.texts.labelled import LabelledRecord
from jaxpriv.inputs.texts.records import fields_with_text
from jaxpriv.inputs.texts.split import Split
from jaxpriv.language.hf.hub import find_folder, read_settings
from jaxpriv.language.hf.own_code import check_own_code
from jaxpriv.language.hf.revision import base_revision, check_revision
from jaxpriv.language.hf.tokenizer import Tokenizer, load_tokenizer
from jaxpriv.language.pytorch.classifier import encode_labelled, load_classifier
from jaxpriv.language.pytorch.model import TorchModel
from jaxpriv.storage import PathLike
from jaxpriv.text_classifiers.labels import number_labels, parse_class_names, saved_class_names
from jaxpriv.verdict.checks import Check


@dataclass(frozen=True)
class ClassifierInputs:
    """The models and records of an audit.

    Attributes:
        base: With a fresh head. Shadows start from it.
        target: The base with the adapter and its head.
        tokenizer: Theirs.
        split: The N records, each a `LabelledRecord`.
        labels: [N], each record's output.
        class_names: One for each output.
        max_tokens: The most tokens that are read of a record.
        assumptions: What the scores cannot show to be wrong.
    """

    base: TorchModel
    target: TorchModel
    tokenizer: Tokenizer
    split: Split
    labels: np.ndarray
    class_names: Sequence[str]
    max_tokens: int
    assumptions: list[Check]

    def encoded(self, max_tokens: int | None) -> list[np.ndarray]:
        """The records as the models take them, cut at so many tokens."""
        pairs = [(record.text, record.text_pair) for record in _labelled(self.split)]
        records = encode_labelled(self.tokenizer, pairs, self.labels.tolist(), max_tokens)
        unfit = [
            name
            for name, ids in zip(self.split.ids, records, strict=True)
            if len(ids) <= 2 or ids[1:-1].max() >= self.base.vocabulary
        ]
        require(
            not unfit,
            f"these records have no token, or one beyond the base's {self.base.vocabulary:,} embeddings: "
            f"{listing(unfit)}. Remove the empty ones, and give the base and tokenizer of the tuning.",
        )
        return records


def load_inputs(
    base: PathLike, adapter: Path, split: Split, *, labels: str | Sequence[str], max_tokens: int | None
) -> ClassifierInputs:
    """Loads the models, and gives each record its output. The arguments are those of `audit_adapter`."""
    revision = base_revision(adapter)
    base_folder = find_folder(base, revision=revision)
    tokenizer = load_tokenizer([adapter, base_folder])
    untuned, target = load_classifier(base_folder, adapter, tokenizer)
    classes = target.inner.config.num_labels
    names = parse_class_names(labels, classes) or saved_class_names([adapter, base_folder], classes)
    numbers = number_labels([record.label for record in _labelled(split)], split.ids.tolist(), names, classes)
    require(len(set(numbers[split.member])) > 1, "every member has the same label. Check the labels' field.")
    # RoBERTa has two positions that no token may take, which only its tokenizer allows for.
    longest = token_limit(max_tokens, min(target.context, tokenizer.inner.model_max_length), "--max-tokens")
    assumptions = [*_check_base(base, base_folder, adapter, revision), *check_fields(fields_with_text(split.records))]
    names = names or [str(number) for number in range(classes)]
    return ClassifierInputs(untuned, target, tokenizer, split, numbers, names, longest, assumptions)


def _labelled(split: Split) -> list[LabelledRecord]:
    return [record for record in split.records if isinstance(record, LabelledRecord)]


def _check_base(given: PathLike, folder: Path, adapter: Path, revision: str | None) -> Iterator[Check]:
    named = read_settings(adapter / "adapter_config.json").get("base_model_name_or_path")
    yield from check_base_name(f"{given}/{folder.resolve()}", str(named or ""))
    yield from check_revision(given, folder, revision)
    yield from check_own_code(folder)
