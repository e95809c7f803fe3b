"""A record that is already tokenized: `input_ids`, and the masks that say which of them were learnt."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpriv.errors import require
from jaxpriv.inputs.texts.values import as_list

_LEARNT_MASKS = ("completion_mask", "assistant_masks")
# The fields that may stand beside `input_ids`, each with a number for every token.
PER_TOKEN_ROLES = ("labels", "attention_mask", *_LEARNT_MASKS, "position_ids")
# The label of a token that PyTorch's loss leaves out.
_IGNORED = -100
_PACKED = "it packs several records into one row. Give the dataset from before packing."


@dataclass(frozen=True)
class TokenIds:
    """The tokens that a model read, without padding.

    Attributes:
        learnt: For each token, whether its loss counted. None if the record does not say.
    """

    ids: tuple[int, ...]
    learnt: tuple[bool, ...] | None = None


def read_token_ids(values: Mapping[str, Any]) -> TokenIds:
    """Checks a record's `input_ids` and the fields beside it. As in TRL, `labels` win over the masks.

    >>> read_token_ids({"input_ids": [7, 8, 0], "labels": [-100, 8, -100], "attention_mask": [1, 1, 0]})
    TokenIds(ids=(7, 8), learnt=(False, True))
    """
    ids = _whole_numbers(values["input_ids"], "input_ids")
    require(((ids >= 0) & (ids < 2**31)).all(), "'input_ids' holds a number that is no token. Tokenize it again.")
    beside = {role: _whole_numbers(values[role], role) for role in PER_TOKEN_ROLES if role in values}
    for role, numbers in beside.items():
        require(
            len(numbers) == len(ids),
            f"'{role}' has {len(numbers):,} numbers for {len(ids):,} tokens. If the model has an encoder, give the "
            "texts as prompt and completion. Otherwise tokenize it again.",
        )
    if "attention_mask" in beside:
        read = beside["attention_mask"] != 0
        ids, beside = ids[read], {role: numbers[read] for role, numbers in beside.items()}
        require(len(set(beside["attention_mask"].tolist())) <= 1, _PACKED)
    require("position_ids" not in beside or (np.diff(beside["position_ids"]) > 0).all(), _PACKED)
    require("seq_lengths" not in values or len(as_list(values["seq_lengths"], "seq_lengths")) == 1, _PACKED)

    masks = [beside[role] != 0 for role in _LEARNT_MASKS if role in beside]
    if "labels" in beside:
        masks = [beside["labels"] != _IGNORED]
        require(
            (beside["labels"] == ids)[masks[0]].all(),
            f"its 'labels' are not its 'input_ids'. Give each token its own id as its label, unshifted, or {_IGNORED}.",
        )
    return TokenIds(tuple(ids.tolist()), tuple(np.all(masks, axis=0).tolist()) if masks else None)


def _whole_numbers(value: Any, role: str) -> np.ndarray:
    numbers = as_list(value, role)
    require(
        all(isinstance(number, int | np.integer) and -(2**63) <= number < 2**63 for number in numbers),
        f"'{role}' must be a flat list of whole numbers, one for each token.",
    )
    return np.array(numbers, np.int64)
